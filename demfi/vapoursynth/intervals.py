"""Restores the interval from any input frame to the next. Hosts ask in any order, and from several threads."""

import itertools
import threading
import uuid
from collections import OrderedDict
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from fractions import Fraction

import numpy as np
import vapoursynth as vs

from demfi.runtime.core.core import CoreSettings
from demfi.runtime.core.frame import Frame, InputFrame
from demfi.runtime.restorer import Restorer
from demfi.timing import Moment, Pace
from demfi.vapoursynth.colour import pixels_of
from demfi.vapoursynth.timeline import Timeline

_BEHIND, _AHEAD = 2, 4
"""An interval needs two input frames on each side. Working on the next one meanwhile needs up to two more."""


class Intervals:
    """While the clip is played in order, one run of the frame core goes on, as in `Restorer.stream`.

    Any other interval gets a short run of its own, which gives the same frames.
    """

    def __init__(self, restorer: Restorer, timeline: Timeline, *, length: int, threads: int) -> None:
        self._restorer, self._timeline, self._length = restorer, timeline, length
        # Time is counted in input frames.
        self._settings = CoreSettings(pace=Pace(fps=timeline.ratio), footage=uuid.uuid4())
        self._lock = threading.Lock()
        self._made: OrderedDict[int, list[np.ndarray]] = OrderedDict()
        self._most_made = 2 + _AHEAD + min(int(threads / timeline.ratio), threads)
        self._run: Generator[Frame, None, None] | None = None
        self._next = 0
        """The interval that the run gives next."""
        self._unread: dict[int, vs.VideoFrame] = {}

    def needs(self, number: int) -> range:
        """The input frames that `picture` wants for an output frame."""
        source = self._timeline.source(number)
        return range(max(source - _BEHIND, 0), min(source + _AHEAD + 1, self._length))

    def picture(self, number: int, around: Mapping[int, vs.VideoFrame]) -> np.ndarray:
        source = self._timeline.source(number)
        with self._lock:
            if source not in self._made:
                self._restore(source, around)
            self._made.move_to_end(source)
            return self._made[source][number - self._timeline.first(source)]

    def _restore(self, source: int, around: Mapping[int, vs.VideoFrame]) -> None:
        core = self._restorer.frame_core(self._settings)
        if not (self._run and self._next <= source <= self._next + _AHEAD):
            in_order = self._timeline.ratio >= 1 and (source == 0 or source - 1 in self._made)
            if not in_order:
                with closing(core.run(_inputs(around.items(), wanted=range(source, source + 1)))) as run:
                    return self._keep(source, run)
            self._unread, self._next = {}, source
            frames = _inputs(self._read_from(min(around)), wanted=range(source, self._length))
            self._run = core.run(frames, look_ahead=self._restorer.works_ahead)
        self._unread = {index: frame for index, frame in self._unread.items() if index >= self._next} | dict(around)
        run, self._run = self._run, None  # An error ends it.
        for passed in range(self._next, source + 1):
            self._keep(passed, run)
        self._run, self._next = run, source + 1

    def _read_from(self, first: int) -> Iterator[tuple[int, vs.VideoFrame]]:
        return ((index, self._unread[index]) for index in range(first, self._length))

    def _keep(self, source: int, run: Iterator[Frame]) -> None:
        count = self._timeline.first(source + 1) - self._timeline.first(source)
        self._made[source] = [frame.pixels for frame in itertools.islice(run, count)]
        self._made.move_to_end(source)
        if len(self._made) > self._most_made:
            self._made.popitem(last=False)


def _inputs(frames: Iterable[tuple[int, vs.VideoFrame]], *, wanted: range) -> Iterator[InputFrame]:
    ends_shot = False
    for index, frame in frames:
        cut = ends_shot or bool(frame.props.get("_SceneChangePrev"))
        ends_shot = bool(frame.props.get("_SceneChangeNext"))
        yield InputFrame(
            pixels_of(frame), Moment(Fraction(index), Fraction(index + 1), cut, context=index not in wanted)
        )
