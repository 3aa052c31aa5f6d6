"""The record of which files demfi wrote. In a folder, `--overwrite` replaces these and nothing else."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from demfi.errors import DemfiError
from demfi.files import atomic_path, sha256_file
from demfi.records import check_version, parse, read_json, to_plain

FORMAT_VERSION = 1
FRAMES_RECORD = ".demfi-frames.json"  # In a folder of images.
RECEIPT = "receipt.json"  # In a job's work folder, from just before OUT is put in place.


@dataclass(frozen=True, kw_only=True)
class Written:
    format_version: int = FORMAT_VERSION
    files: dict[str, list[str]] = field(default_factory=dict)
    """The SHA-256 for each name. While a file is being replaced, both the old one and the new one."""

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "Written":
        return cls(files={path.name: [sha256_file(path)] for path in sorted(paths)})

    @classmethod
    def read(cls, path: Path) -> "Written":
        """A missing or damaged record lists no file, so that nothing is replaced on its word."""
        try:
            values = read_json(path.read_bytes(), what=str(path))
            check_version(values.get("format_version"), FORMAT_VERSION, what=str(path))
            return parse(cls, values, what=str(path))
        except (OSError, DemfiError):
            return cls()

    def save(self, path: Path) -> None:
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(to_plain(self)), encoding="utf-8")

    def holds(self, path: Path) -> bool:
        """Whether this is one of the files, and nobody has edited it since."""
        return path.name in self.files and path.is_file() and sha256_file(path) in self.files[path.name]

    def __or__(self, other: "Written") -> "Written":
        names = self.files | other.files
        return Written(files={name: sorted({*self.files.get(name, ()), *other.files.get(name, ())}) for name in names})
