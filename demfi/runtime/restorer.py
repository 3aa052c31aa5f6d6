"""The object that `demfi.load` returns."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import partial
from numbers import Rational, Real
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import numpy as np

from demfi.errors import DemfiError
from demfi.runtime.backend import Backend, BackendInfo, Pass, Sharp, Window
from demfi.runtime.core.core import CoreSettings, FrameCore
from demfi.runtime.core.frame import InputFrame
from demfi.runtime.frames import FrameKind
from demfi.runtime.memory import MemoryPlan
from demfi.runtime.pace import pace_of
from demfi.runtime.parity.verify import Verifier
from demfi.runtime.runner import Runner
from demfi.timing import Moment, Pace

if TYPE_CHECKING:
    from torch import Tensor

    from demfi.runtime.session import Session

Picture = TypeVar("Picture", bound="np.ndarray[Any, Any] | Tensor")


class Restorer:
    """Deblurs and interpolates frames: HxWx3 or 3xHxW RGB arrays or tensors, in uint8, uint16, or floats in [0, 1].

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
        self.memory_plan = MemoryPlan(backend, max_memory=max_memory, tile=tile)
        self._runner = Runner(backend, self.memory_plan)

    @property
    def info(self) -> BackendInfo:
        return self.backend.info

    def tile_for(self, width: int, height: int) -> tuple[int, int] | None:
        """The tile in which frames of this size are done; None if whole. It shrinks when memory runs out."""
        return self.memory_plan.tile_for(width, height)

    def memory_for(self, width: int, height: int) -> int:
        """An estimate of the bytes that the network needs on its device for frames of this size."""
        return self.memory_plan.memory_for(width, height)

    def prepare(self, width: int, height: int) -> None:
        """Build and check any engines for this size now, not at the first frame, which settles `info` and the tile."""
        self._runner.prepare(width, height)

    @overload
    def window(self, frames: Iterable[Picture], t: float | Fraction = 0.5) -> tuple[Picture, Picture, Picture]: ...

    @overload
    def window(
        self, frames: Iterable[Picture], t: Sequence[float | Fraction]
    ) -> tuple[Picture, list[Picture], Picture]: ...

    def window(self, frames: Iterable[Picture], t: Any = 0.5) -> tuple[Picture, Picture | list[Picture], Picture]:
        """Sharp frames at the second of four frames, at `t` towards the third, and at the third: float32 in [0, 1].

        With several times for `t`, the middle result is a list, and the work that does not depend on t is done once.
        """
        given = list(_iterated(frames, "frames"))
        if len(given) != 4:
            raise DemfiError(f"a window has {len(given)} frames; give four, in time order")
        t = t.tolist() if hasattr(t, "tolist") else t
        several = isinstance(t, list | tuple)
        times = list(t) if several else [t]
        if not times or not all(isinstance(time, Real) and 0 < float(time) < 1 for time in times):
            raise DemfiError(f"t is {t}; use a time above 0 and below 1 (the frames at 0 and 1 come with every t)")
        kind = FrameKind.of(given[0])
        taken = [kind.take(frame, self.backend.tensor_device) for frame in given]
        passes = [Pass(float(time), ends=index == 0) for index, time in enumerate(times)]
        window = Window(frames=taken, passes=passes, dtype=np.dtype("float32"))
        results = self._runner.run_one(window)
        for index, sharp in enumerate(results):
            self._verify(window, index, sharp)
        between = [kind.give(sharp.st, "float32") for sharp in results]
        s0, s1 = (kind.give(end, "float32") for end in (results[0].s0, results[0].s1))
        return s0, between if several else between[0], s1

    def stream(
        self, frames: Iterable[Picture], factor: int = 2, *, live: bool = False
    ) -> Generator[Picture, None, None]:
        """`factor` sharp frames for each one of a single shot. It is lazy, and holds only a few frames.

        A frame's results follow once the next two frames have come. One more is read, to work ahead, unless `live`.
        """
        steps = pace_of(factor, None).factor
        times = [Fraction(step, steps) for step in range(steps)]
        return self.shot(((frame, times) for frame in _iterated(frames, "frames")), live=live)

    def shot(
        self, items: Iterable[tuple[Picture, Sequence[Fraction]]], *, live: bool = False
    ) -> Generator[Picture, None, None]:
        """As `stream`, at any times: each item is a frame and the sorted times in [0, 1) wanted from it to the next.

        A frame with no times is only context. The last frame has no next, so it is held for all of its times.
        """

        def taken() -> Iterator[InputFrame]:
            kind = None
            for index, item in enumerate(_iterated(items, "items")):
                frame, times = _checked_item(item)
                kind = kind or FrameKind.of(frame)
                moment = Moment(Fraction(index), Fraction(index + 1))
                pixels = kind.take(frame, self.backend.tensor_device)
                yield InputFrame(pixels, moment, times_s=[index + time for time in times], original=kind)

        with closing(self.frame_core(CoreSettings()).run(taken(), look_ahead=self.works_ahead and not live)) as frames:
            for frame in frames:
                yield frame.source.original.give(frame.pixels)

    def session(
        self,
        factor: int | None = None,
        *,
        fps: float | Fraction | str | None = None,
        cuts: bool = True,
        keep_repeats: bool = False,
        keep_originals: bool = False,
        deblur: float = 1.0,
    ) -> "Session":
        """For a camera or a network stream: push each frame with its time, and draw the restored frames.

        The arguments mean what the options of `demfi run` mean. Without `cuts`, repeated frames are not looked for
        either, so that a frame's results always follow the second frame after it.
        """
        from demfi.runtime.session import Session

        pace = pace_of(factor, fps)
        if not isinstance(deblur, Real) or not 0 <= float(deblur) <= 1:
            raise DemfiError(f"deblur is {deblur!r}; give the share of the blur to remove, from 0 to 1")
        keep_originals = bool(keep_originals) or deblur == 0
        settings = partial(CoreSettings, pace=pace, keep_originals=keep_originals, deblur=float(deblur))
        return Session(
            lambda: self.frame_core(settings()),
            pace=pace,
            cuts=bool(cuts),
            repeats=not (keep_repeats or keep_originals or pace == Pace(factor=1)),
            tensor_device=self.backend.tensor_device if deblur in (0, 1) else None,
        )

    @property
    def works_ahead(self) -> bool:
        """Whether it pays to hand the backend a window before the last one's results are drawn."""
        return self.backend.works_ahead

    def frame_core(self, settings: CoreSettings) -> FrameCore:
        """For demfi's own hosts, which have checked their frames and need no copies."""
        return FrameCore(self._runner, settings, on_result=self._verify)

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


def _iterated(items: Iterable[Any], name: str) -> Iterator[Any]:
    try:
        return iter(items)
    except TypeError:
        raise DemfiError(f"{name} is a {type(items).__name__}; give a list or another iterable") from None


def _checked_item(item: Any) -> tuple[Any, list[Fraction]]:
    try:
        frame, given = item
        times = [Fraction(time if isinstance(time, Rational) else float(time)) for time in given]
    except (TypeError, ValueError, OverflowError):
        raise DemfiError("an item is not a frame and its times; give pairs such as (frame, [0, 0.5])") from None
    if times != sorted(times) or not all(0 <= time < 1 for time in times):
        raise DemfiError(f"the times are {', '.join(map(str, times))}; give them in order, from 0 to below 1")
    return frame, times
