"""Runs the planner's steps through the network."""

import uuid
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from demfi.runtime.backend import Sharp, Window
from demfi.runtime.core import alpha
from demfi.runtime.core.frame import Frame, InputFrame
from demfi.runtime.core.windows import Step, WindowPlanner
from demfi.runtime.core.work import Work
from demfi.runtime.runner import Runner
from demfi.timing import Pace
from demfi.yuv import Coding, Yuv

ALPHA_PLANE = 1

OnResult = Callable[[Window, int, Sharp], None]


@dataclass(frozen=True, kw_only=True)
class CoreSettings:
    pace: Pace = field(default_factory=Pace)
    keep_originals: bool = False
    """Input frames pass through, and only the new ones come from the network."""
    deblur: float = 1.0
    """The share of the blur to remove. Below 1, the pixels must be arrays."""
    fill_backdrop: bool = True
    """Spread the visible colours under transparent pixels. Turn it off for colours that are multiplied by alpha."""
    coding: Coding | None = None
    """Of the results, if the pixels are `Yuv`. That needs a backend that takes them, a `deblur` of 1 and no alpha."""
    footage: Hashable = field(default_factory=uuid.uuid4)
    """Cores with an equal name must get the same pixels for the same times. One can then reuse another's work."""


class FrameCore:
    """Give it frames by `run`, or by `push` and `flush`. Draw all of one call's frames before the next call."""

    def __init__(self, runner: Runner, settings: CoreSettings, *, on_result: OnResult) -> None:
        self._runner, self._settings, self._on_result = runner, settings, on_result
        self._planner = WindowPlanner(settings.pace)
        # Each frame is in four windows.
        self._colours = lru_cache(4)(lambda frame: alpha.with_backdrop_filled(frame).pixels)
        self._grey = lru_cache(4)(lambda frame: alpha.as_grey(frame.alpha))

    def push(self, frame: InputFrame) -> Generator[Frame, None, None]:
        """The frames that this one completes. Its size or type may differ from the last one's only at a cut."""
        return self._restore(self._planner.push(frame))

    def flush(self) -> Generator[Frame, None, None]:
        """The frames that are still due, now that the shot ends."""
        return self._restore(self._planner.flush())

    def run(self, frames: Iterable[InputFrame], *, look_ahead: bool = False) -> Generator[Frame, None, None]:
        """For frames of one size and type. With `look_ahead`, a GPU starts on a window while the last is drawn."""

        def steps() -> Iterator[Step]:
            for frame in frames:
                yield from self._planner.push(frame)
            yield from self._planner.flush()

        return self._restore(steps(), look_ahead=look_ahead)

    def _restore(self, steps: Iterable[Step], *, look_ahead: bool = False) -> Generator[Frame, None, None]:
        works = (work for step in steps for work in self._works(step))
        mattes: Iterator[np.ndarray | None] | None = None
        with closing(self._runner.run(works, look_ahead=look_ahead)) as running:
            for work, results in running:
                pictures = work.pictures(self._observed(work, results))
                if work.plane == ALPHA_PLANE:
                    mattes = iter([None if grey is None else alpha.of_grey(grey) for grey in pictures])
                    continue
                for wanted, pixels in zip(work.step.wanted, pictures, strict=True):
                    source = work.step.frames[2 if wanted.picture == "s1" else 1]
                    matte = next(mattes) if mattes else None
                    yield Frame(
                        pixels=source.pixels if pixels is None else pixels,
                        time=wanted.time_s,
                        source=source,
                        alpha=source.alpha if matte is None else matte,
                    )
                mattes = None

    def _works(self, step: Step) -> Iterator[Work]:
        """The alpha plane goes first, and only if it changes."""
        settings, first = self._settings, step.frames[0]
        work = partial(
            Work.of, step, name=settings.footage, deblur=settings.deblur, keep_originals=settings.keep_originals
        )
        if first.alpha is None:
            planes = isinstance(first.pixels, Yuv)
            yield work([frame.pixels for frame in step.frames], coding=settings.coding if planes else None)
            return
        if any(np.any(frame.alpha != first.alpha) for frame in step.frames[1:]):
            yield work([self._grey(frame) for frame in step.frames], plane=ALPHA_PLANE)
        yield work([self._colours(frame) if settings.fill_backdrop else frame.pixels for frame in step.frames])

    def _observed(self, work: Work, results: Iterator[Sharp]) -> Iterator[Sharp]:
        for index, sharp in enumerate(results):
            self._on_result(work, index, sharp)
            yield sharp
