"""OUT: what kind it is, whether it may be written, and how finished work takes its place."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from demfi.errors import DemfiError
from demfi.video.container import PIPE
from demfi.video.formats import IMAGES, Y4M, Format, format_of
from demfi.video.images import FRAME_NAME, list_images


class Exists(DemfiError):
    """OUT is already there."""


def names_folder(given: str) -> bool:
    return given != PIPE and (given.endswith(("/", os.sep)) or Path(given).is_dir())


@dataclass(frozen=True)
class Destination:
    name: str
    path: Path | None  # None is standard output.
    format: Format
    overwrite: bool

    @classmethod
    def of(cls, given: str, *, source: str, overwrite: bool) -> "Destination":
        if given == PIPE:
            if sys.stdout.isatty():
                raise DemfiError("OUT is - but standard output is a terminal; pipe it into a player or ffmpeg")
            return cls("standard output", None, Y4M, overwrite)
        path = Path(given).resolve()
        if source != PIPE and path.exists() and Path(source).exists() and path.samefile(source):
            raise DemfiError(f"{given} is the input, which is never overwritten; give another name for OUT")
        destination = cls(given, path, IMAGES if names_folder(given) else format_of(Path(given).suffix), overwrite)
        destination.check()
        return destination

    def check(self) -> None:
        if self.path is None or not self.path.exists():
            return
        if not (self.path.is_dir() if self.format is IMAGES else self.path.is_file()):
            kind = "a folder" if self.format is IMAGES else "an ordinary file"
            raise DemfiError(f"{self.name} exists and is not {kind}; give another name for OUT")
        if not self.overwrite and (self.format is not IMAGES or list_images(self.path)):
            state = "already holds images" if self.format is IMAGES else "exists"
            raise Exists(f"{self.name} {state}; give another name, or pass --overwrite")

    def publish(self, finished: Path, frames: int) -> None:
        """Move the finished file or folder of `frames` images into place."""
        assert self.path is not None
        self.check()  # It may have appeared overnight.
        if not self.path.is_dir():
            finished.replace(self.path)
            return
        # The folder may hold the user's other files, so only frames of an earlier run are replaced.
        for old in self.path.iterdir():
            if FRAME_NAME.fullmatch(old.name) and int(old.stem) > frames:
                old.unlink()
        for new in finished.iterdir():
            shutil.move(new, self.path / new.name)
