"""Which part of a sharp video is scored and how it is blurred, from options or from a TOML list."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from demfi import records
from demfi.errors import DemfiError

LONGEST_EXPOSURE = 2


@dataclass(frozen=True, kw_only=True)
class ClipSettings:
    """The blur's defaults are the published ones."""

    start: Annotated[int, Meta(ge=0)] = 0
    count: Annotated[int, Meta(ge=1)] | None = None
    long_side: Annotated[int, Meta(ge=8)] | None = None
    stride: Annotated[int, Meta(ge=2)] = 8
    exposure: float = 11 / 8
    """In intervals between blurry frames: 0 is no blur, and 0.5 a 180-degree shutter."""

    def __post_init__(self) -> None:
        if not 0 <= self.exposure <= LONGEST_EXPOSURE:
            raise DemfiError(
                f"exposure is {self.exposure!r}; use 0 to {LONGEST_EXPOSURE} intervals between blurry frames "
                "(11 frames at stride 8 are 1.375)"
            )


@dataclass(frozen=True, kw_only=True)
class ListedClip(ClipSettings):
    path: str


def read_clip_list(path: Path, overrides: Mapping[str, Any]) -> list[tuple[str, ClipSettings]]:
    """Each [[clips]] table has a `path`. Its settings go before those at the top, and `overrides` before both."""
    shared = records.read_toml(path)
    tables = records.parse(list[dict[str, Any]], shared.pop("clips", []), what=f"`clips` in {path}")
    if not tables:
        raise DemfiError(f"{path} lists no clips; add a [[clips]] table with a path for each")
    clips = []
    for number, table in enumerate(tables, start=1):
        values = records.parse(ListedClip, shared | table | dict(overrides), what=f"clip {number} of {path}").__dict__
        clips.append((values.pop("path"), ClipSettings(**values)))
    return clips
