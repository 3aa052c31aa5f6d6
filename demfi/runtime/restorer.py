"""The object that `demfi.load` returns."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from demfi.errors import DemfiError
from demfi.limits import MAX_FACTOR
from demfi.runtime.backend import Backend, BackendInfo, Frame, Pass, Sharp, Window
from demfi.runtime.frames import FrameKind, copy
from demfi.runtime.memory import MemoryPlan
from demfi.runtime.parity.verify import Verifier
from demfi.runtime.runner import Runner
from demfi.runtime.windows import Pick, plan_shot

if TYPE_CHECKING:
    from torch import Tensor

Picture = TypeVar("Picture", bound="np.ndarray[Any, Any] | Tensor")


class Restorer:
    """Deblurs and interpolates frames: HxWx3 RGB arrays or tensors, in uint8, uint16, or floats in [0, 1].

    Results are of the kind that went in, on the same device. Use it in a `with` block, or call `close`.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        max_memory: int | None = None,
        tile: tuple[int, int] | None = None,
        verifier: Verifier | None = None,
    ) -> None:
        self.backend = backend
        self.verifier = verifier
        self._plan = MemoryPlan(backend, max_memory=max_memory, tile=tile)
        self._runner = Runner(backend, self._plan)

    @property
    def info(self) -> BackendInfo:
        return self.backend.info

    def tile_for(self, width: int, height: int) -> tuple[int, int] | None:
        """The tile in which frames of this size are done; None if whole. It shrinks when memory runs out."""
        return self._plan.tile_for(width, height)

    def memory_for(self, width: int, height: int) -> int:
        """An estimate of the bytes that the network needs on its device for frames of this size."""
        return self._plan.memory_for(width, height)

    def prepare(self, width: int, height: int) -> None:
        """Build and check any engines for this size now, not at the first frame, which settles `info` and the tile."""
        self._runner.prepare(width, height)

    def window(self, frames: Iterable[Picture], t: float | Fraction = 0.5) -> tuple[Picture, Picture, Picture]:
        """Sharp frames at the second of four frames, at `t` towards the third, and at the third: float32 in [0, 1]."""
        given = list(frames)
        if len(given) != 4:
            raise DemfiError(f"a window has {len(given)} frames; give four, in time order")
        if not 0 < t < 1:
            raise DemfiError(f"t is {t}; use a time above 0 and below 1 (the frames at 0 and 1 come with every t)")
        kind = FrameKind.of(given[0])
        taken = [kind.take(frame, self.backend.tensor_device) for frame in given]
        window = Window(frames=taken, passes=[Pass(float(t), ends=True)], dtype=np.dtype("float32"))
        (sharp,) = self._runner.run([window])
        self._verify(window, 0, sharp)
        s0, st, s1 = (kind.give(frame, "float32") for frame in sharp)
        return s0, st, s1

    def stream(
        self, frames: Iterable[Picture], factor: int = 2, *, live: bool = False
    ) -> Generator[Picture, None, None]:
        """`factor` sharp frames for each one of a single shot. It is lazy, and holds only a few frames.

        A frame's results follow once the next two frames have come. A GPU reads one more, to work ahead, unless `live`.
        """
        if not isinstance(factor, Integral) or not 1 <= factor <= MAX_FACTOR:
            raise DemfiError(f"factor is {factor!r}; use a whole number from 1 to {MAX_FACTOR}")
        times = [Fraction(step, int(factor)) for step in range(factor)]
        return self.shot(((frame, times) for frame in frames), live=live)

    def shot(
        self, items: Iterable[tuple[Picture, Sequence[Fraction]]], *, live: bool = False
    ) -> Generator[Picture, None, None]:
        """As `stream`, at any times: each item is a frame and the sorted times in [0, 1) wanted from it to the next.

        A frame with no times is only context. The last frame has no next, so it is held for all of its times.
        """
        kind: FrameKind | None = None
        waiting: deque[tuple[FrameKind, Window, list[Pick]]] = deque()

        def taken() -> Iterator[tuple[Frame, Sequence[Fraction]]]:
            nonlocal kind
            for frame, times in items:
                kind = kind or FrameKind.of(frame)
                yield kind.take(frame, self.backend.tensor_device), times

        def windows() -> Iterator[Window]:
            for step in plan_shot(taken()):
                assert kind is not None
                window = Window(frames=step.frames, passes=step.passes, dtype=kind.dtype)
                waiting.append((kind, window, step.picks))
                yield window

        with closing(self._runner.run(windows(), look_ahead=self.info.device != "cpu" and not live)) as results:
            for first in results:
                yield from self._pick(*waiting.popleft(), first, results)

    def _pick(
        self, kind: FrameKind, window: Window, picks: list[Pick], first: Sharp, results: Iterator[Sharp]
    ) -> Iterator[Frame]:
        """One window's frames. Each pass runs when it is first needed, and is dropped after its last use."""
        ready: dict[int, Sharp] = {}
        count = 0
        for position, pick in enumerate(picks):
            if pick.pass_index == count:
                ready[count] = next(results) if count else first
                self._verify(window, count, ready[count])
                count += 1
            later = picks[position + 1 :]
            frame = getattr(ready[pick.pass_index], pick.name)
            if all(other.pass_index != pick.pass_index for other in later):
                del ready[pick.pass_index]
            yield kind.give(copy(frame) if pick in later else frame)

    def _verify(self, window: Window, index: int, sharp: Sharp) -> None:
        if self.verifier:
            height, width = window.frames[0].shape[:2]
            self.verifier.sample(window, index, sharp, info=self.info, tile=self.tile_for(width, height))

    def close(self) -> None:
        """Stop any open stream, and free the backend's threads and buffers."""
        self._runner.close()
        if self.verifier:
            self.verifier.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
