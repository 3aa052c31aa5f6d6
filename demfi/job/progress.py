"""How a job reports on itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Status:
    stage: Literal["scanning", "restoring", "joining"]
    done: int = 0  # Input frames while scanning, then output frames, those of an earlier run included.
    total: int | None = None  # Unknown for a pipe, and only a guess while scanning.


Progress = Callable[[Status], None]


@dataclass(frozen=True, kw_only=True)
class Result:
    frames: int  # In the output.
    resumed_frames: int  # Of those, how many an earlier run had finished.
    seconds: float
    first_frame_s: float | None  # From the call to the first restored frame; None if there was none to restore.
    backend: str
