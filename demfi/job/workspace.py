"""The hidden folder that holds a job's plan and finished segments until OUT is complete."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import filelock

from demfi.errors import DemfiError
from demfi.files import atomic_path
from demfi.job.input_stamp import InputStamp
from demfi.job.options import Options
from demfi.job.plan import FORMAT_VERSION, Plan
from demfi.job.written import RECEIPT
from demfi.records import check_version, parse, read_json, to_plain

_LONGEST_NAME_BYTES = 255


class Workspace:
    """Each input and set of options has a folder of its own, so a mistyped rerun destroys nothing."""

    def __init__(self, out: Path, source: InputStamp, options: Options) -> None:
        self.root = _root_for(out)
        self.folder = self.root / _fingerprint(source, options)
        self._out = out

    def segment(self, index: int) -> Path:
        return self.folder / f"{index:06d}.segment"

    def load(self) -> Plan | None:
        path = self.folder / "plan.json"
        if not path.is_file():
            return None
        try:
            values = read_json(path.read_bytes(), what=str(path))
            check_version(values.get("format_version"), FORMAT_VERSION, what=str(path))
            return parse(Plan, values, what=str(path))
        except DemfiError as error:
            raise DemfiError(f"{error}; to start afresh, delete {self.root}") from None

    def save(self, plan: Plan) -> None:
        with atomic_path(self.folder / "plan.json") as scratch:
            scratch.write_text(json.dumps(to_plain(plan)))

    def reset(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def has_other_work(self) -> bool:
        return any(path.parent != self.folder for path in self._finished())

    @contextmanager
    def claimed(self, *, private: bool) -> Iterator[None]:
        """Hold the folder against other runs. It is removed after success, or if it holds no finished work.

        Only its owner can look into a `private` folder.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        if private:
            with suppress(OSError):  # FAT and some shares have no modes.
                self.root.chmod(0o700)
        lock_path = self.root / "lock"
        lock = filelock.FileLock(lock_path)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise DemfiError(f"another demfi is writing {self._out}; wait for it, or give another name") from None
        succeeded = lock_remains = False
        try:
            for scratch in list(self.root.rglob(".*.partial*")):
                scratch.unlink()
            yield
            succeeded = True
        finally:
            try:
                # A receipt outlives the segments, so that a run which is killed here leaves one that can finish.
                for segment in list(self._finished()) if succeeded else ():
                    with suppress(OSError):
                        segment.unlink()
                if succeeded or not any(chain(self._finished(), self.root.glob(f"*/{RECEIPT}"))):
                    shutil.rmtree(self.root, ignore_errors=True)
                    lock_remains = os.name == "nt"  # Windows cannot delete a file that is open.
            finally:
                lock.release()
            if lock_remains:
                with suppress(OSError):  # Another run has opened it since.
                    lock_path.unlink(missing_ok=True)
                    self.root.rmdir()

    def _finished(self) -> Iterator[Path]:
        return self.root.glob("*/[0-9]*.segment")


def _root_for(out: Path) -> Path:
    """Inside a folder that exists, whose parent may be read-only or on another disk. Otherwise beside OUT."""
    name = f".{out.name}.demfi"
    if len(os.fsencode(name)) > _LONGEST_NAME_BYTES:
        name = f".{out.name[:40]}.{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.demfi"
    beside = out.parent / name
    return out / name if out.is_dir() and not beside.exists() else beside


def _fingerprint(source: InputStamp, options: Options) -> str:
    """Of the input, and of every option that changes the output."""
    model = replace(options.model, threads=None, verify=False)
    deciding = to_plain([source.path, source.digest, replace(options, overwrite=False, model=model)])
    return hashlib.sha256(json.dumps(deciding).encode()).hexdigest()[:16]
