"""Engines on disk, by their spec's key."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from demfi.files import atomic_path, cache_dir
from demfi.runtime.tensorrt.library import TensorRTError

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")
_SEAL_BYTES = 32


def entry_path(name: str) -> Path:
    return cache_dir() / "engines" / name


def read_entry(name: str) -> bytes | None:
    """None if the entry is missing, cut short, changed, or another entry under this one's name."""
    try:
        stored = entry_path(name).read_bytes()
    except FileNotFoundError:
        return None
    data = stored[_SEAL_BYTES:]
    if stored[:_SEAL_BYTES] == _seal(name, data):
        return data
    log.info("the cached file %s is damaged, and will be made again", entry_path(name))
    return None


def write_entry(name: str, data: bytes) -> None:
    with atomic_path(entry_path(name)) as scratch:
        scratch.write_bytes(_seal(name, data) + data)


def load_or_build(key: str, *, load: Callable[[bytes], Loaded], build: Callable[[], bytes]) -> Loaded:
    """Load the cached plan, or build and cache it if there is none or `load` raises `TensorRTError`.

    Processes that want the same engine wait for the one that is building it.
    """
    name = f"{key}.plan"
    entry_path(name).parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry_path(f"{key}.lock")):
        if (plan := read_entry(name)) is not None:
            try:
                return load(plan)
            except TensorRTError as error:
                log.info("the cached engine %s does not load, and will be built again", entry_path(name))
                log.debug("%s", error)
        plan = build()
        write_entry(name, plan)
        return load(plan)


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()
