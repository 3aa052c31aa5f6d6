"""The hidden folder beside OUT that holds a job's plan and finished segments until OUT is complete."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock

from demfi.errors import DemfiError
from demfi.files import atomic_path
from demfi.job.options import Options
from demfi.job.plan import FORMAT_VERSION, Plan
from demfi.job.records import from_plain, to_json
from demfi.video.container import PIPE
from demfi.video.images import list_images

_SAMPLE_BYTES = 2**20


class Workspace:
    """Each input and set of options has a folder of its own, so a mistyped rerun destroys nothing."""

    def __init__(self, out: Path, source: str, options: Options) -> None:
        self.root = out.with_name(f".{out.name}.demfi")
        self.folder = self.root / _fingerprint(source, options)
        self._out = out

    def segment(self, index: int) -> Path:
        return self.folder / f"{index:06d}.segment"

    def load(self) -> Plan | None:
        path = self.folder / "plan.json"
        if not path.is_file():
            return None
        try:
            plain = json.loads(path.read_bytes())
            if plain["format_version"] > FORMAT_VERSION:
                raise DemfiError(f"{path} was made by a newer demfi; upgrade, or delete {self.root} to start afresh")
            return from_plain(Plan, plain)
        except (ValueError, KeyError, TypeError):
            raise DemfiError(f"{path} is damaged; delete {self.root} to start afresh") from None

    def save(self, plan: Plan) -> None:
        with atomic_path(self.folder / "plan.json") as scratch:
            scratch.write_text(to_json(plan))

    def reset(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def has_other_work(self) -> bool:
        return any(path.parent != self.folder for path in self._finished())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. It is removed after success, or if it holds no finished work."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / "lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise DemfiError(f"another demfi is writing {self._out}; wait for it, or give another name") from None
        succeeded = False
        try:
            for scratch in list(self.root.rglob(".*.partial*")):
                scratch.unlink()
            yield
            succeeded = True
        finally:
            if succeeded or not any(self._finished()):
                shutil.rmtree(self.root, ignore_errors=True)
            lock.release()

    def _finished(self) -> Iterator[Path]:
        return self.root.glob("*/[0-9]*.segment")


def _fingerprint(source: str, options: Options) -> str:
    """Of the input, and of every option that changes the output."""
    model = replace(options.model, threads=None, verify=False)
    digest = hashlib.sha256(to_json([source, replace(options, overwrite=False, model=model)]).encode())
    if source == PIPE:
        return digest.hexdigest()[:16]
    path = Path(source)
    for file in list_images(path) if path.is_dir() else [path]:
        status = file.stat()
        digest.update(to_json([file.name, status.st_size, status.st_mtime_ns]).encode())
    if path.is_file():
        with path.open("rb") as video:
            for offset in (0, max(0, path.stat().st_size - _SAMPLE_BYTES)):
                video.seek(offset)
                digest.update(video.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
