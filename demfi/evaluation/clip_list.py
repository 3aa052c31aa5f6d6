"""Which part of a sharp video is scored and how it is blurred, from options or from a TOML list."""

import dataclasses
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demfi.errors import DemfiError

LONGEST_EXPOSURE = 2


@dataclass(frozen=True, kw_only=True)
class ClipSettings:
    """The blur's defaults are the published ones."""

    start: int = 0
    count: int | None = None
    long_side: int | None = None
    stride: int = 8
    exposure: float = 11 / 8
    """In intervals between blurry frames: 0 is no blur, and 0.5 a 180-degree shutter."""

    def __post_init__(self) -> None:
        for name, least in {"start": 0, "count": 1, "long_side": 8, "stride": 2}.items():
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise DemfiError(f"{name} is {value!r}; use a whole number of at least {least}")
        if type(self.exposure) not in (int, float) or not 0 <= self.exposure <= LONGEST_EXPOSURE:
            raise DemfiError(
                f"exposure is {self.exposure!r}; use 0 to {LONGEST_EXPOSURE} intervals between blurry frames "
                "(11 frames at stride 8 are 1.375)"
            )


def read_clip_list(path: Path, overrides: Mapping[str, Any]) -> list[tuple[str, ClipSettings]]:
    """Each [[clips]] table has a `path`. Its settings go before those at the top, and `overrides` before both."""
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DemfiError(f"{path} is not TOML in UTF-8: {error}") from error
    tables = shared.pop("clips", None)
    if not tables or not isinstance(tables, list):
        raise DemfiError(f"{path} lists no clips; add a [[clips]] table with a path for each")
    known = [field.name for field in dataclasses.fields(ClipSettings)]
    clips = []
    for number, table in enumerate(tables, start=1):
        if not isinstance(table, dict) or not isinstance(name := table.pop("path", None), str):
            raise DemfiError(f'clip {number} of {path} has no path; add one, such as path = "park.mp4"')
        for key in shared | table:
            if key not in known:
                raise DemfiError(f"unknown setting {key} in {path}; the settings are {', '.join(known)}")
        clips.append((name, ClipSettings(**shared | table | dict(overrides))))
    return clips
