"""An engine is checked against a reference once, at the size that it will run, before any frame of it is used."""

import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Protocol, runtime_checkable

import numpy as np
from filelock import FileLock

from demfi.bundle.tensors import Size, round_up
from demfi.errors import DemfiError, OutOfMemory
from demfi.files import atomic_path, cache_dir
from demfi.runtime.backend import Backend, Sharp, StageRun, Window
from demfi.runtime.memory import bytes_per_pixel
from demfi.runtime.parity.card import card_frames
from demfi.runtime.parity.compare import ParityCase, compare
from demfi.runtime.parity.limits import LIMITS
from demfi.runtime.parity.verdict import FORMAT_VERSION, Verdict
from demfi.runtime.parity.verify import ParityError

log = logging.getLogger(__name__)

TIME = 0.375
"""Not 1/2, where mixing up the two frames would go unseen."""


@runtime_checkable
class HasEngines(Protocol):
    def engine_id(self, width: int, height: int) -> str:
        """Changes whenever the engines for this size, the GPU or its driver do."""


def check_once(backend: Backend, engine_id: str, size: Size, open_reference: Callable[[], Backend]) -> None:
    """Raises `ParityError` if the engines fail now, or have failed before."""
    # A profile's engine chooses its kernels by size, and some faults show only on wide frames.
    key = repr((FORMAT_VERSION, engine_id, size, backend.info.model_hash, LIMITS[backend.info.precision]))
    path = cache_dir() / "verdicts" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        failures = None
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            failures = list(json.loads(path.read_bytes())["failures"])
        if failures is None:
            report = _check(backend, size, open_reference)
            failures = report.failures
            with atomic_path(path) as scratch:
                scratch.write_text(json.dumps(report.to_dict(), indent=1), encoding="utf-8")
    if failures:
        raise ParityError(
            f"the {backend.info.precision} engines for {size[0]}x{size[1]} are wrong, and are not used "
            f"({failures[0]}; the report is {path}); use --precision fp32 or another --backend"
        )


def _check(backend: Backend, size: Size, open_reference: Callable[[], Backend]) -> Verdict:
    with closing(open_reference()) as reference:
        # The comparison holds both sides' features, on top of the reference's own needs.
        if 1.5 * size[0] * size[1] * bytes_per_pixel(reference.settings, reference.info) > reference.free_memory():
            raise OutOfMemory(f"the CPU lacks the memory to check engines for {size[0]}x{size[1]}; set --max-memory")
        log.info("checking the new engines for %dx%d against %s on the CPU, once", *size, reference.info.backend)
        return Verdict(compare(backend, reference, [ParityCase("test card", card_frames(*size))], [TIME]))


class CheckedBackend:
    """Runs the first of `candidates` whose engines build and pass. Engines are made for a size, so it may change."""

    tensor_device: str | None = None

    def __init__(self, candidates: Iterator[Backend], *, open_reference: Callable[[], Backend]) -> None:
        self._candidates = candidates
        self._open_reference = open_reference
        self._adopt(next(candidates))

    def _adopt(self, backend: Backend) -> None:
        self.current = backend
        self.info, self.settings, self.max_size = backend.info, backend.settings, backend.max_size
        self.takes_yuv, self.works_ahead = backend.takes_yuv, backend.works_ahead
        self._passed: set[Size] = set()

    def prepare(self, width: int, height: int) -> None:
        size = self.max_size or (round_up(width), round_up(height))
        while size not in self._passed and isinstance(self.current, HasEngines):
            try:
                check_once(self.current, self.current.engine_id(*size), size, self._open_reference)
                self._passed.add(size)
            except OutOfMemory:
                raise
            except DemfiError as error:
                if (successor := next(self._candidates, None)) is None:
                    raise
                again = successor.info == self.info
                log.warning("%s; trying %s", error, "other engines" if again else successor.info)
                self.current.close()
                self._adopt(successor)

    def run(self, windows: Iterable[Window]) -> Generator[Sharp, None, None]:
        for (height, width), group in itertools.groupby(windows, lambda window: window.frames[0].shape[:2]):
            self.prepare(width, height)
            yield from self.current.run(group)

    def run_stage(self, stage: str, inputs: Mapping[str, np.ndarray], *, ends: bool = True) -> StageRun:
        if stage == self.settings.description.stages[0]:
            self.prepare(inputs["frames"].shape[3], inputs["frames"].shape[2])
        return self.current.run_stage(stage, inputs, ends=ends)

    def free_memory(self) -> int:
        return self.current.free_memory()

    def close(self) -> None:
        self.current.close()
