"""Which windows and passes give the output frames. This is the output clock, and it decides how a shot ends."""

from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, NamedTuple

from demfi.runtime.core.frame import InputFrame
from demfi.timing import Moment, Pace


class Wanted(NamedTuple):
    """One output frame, and where in its window it comes from."""

    time_s: Fraction
    picture: Literal["s0", "st", "s1"]
    t: Fraction


class Step(NamedTuple):
    """Four frames in time order, and what is wanted of them."""

    frames: tuple[InputFrame, ...]
    wanted: list[Wanted]


@dataclass
class _Span:
    """A frame until the next one that differs: its own moment, and those of its repeats."""

    frame: InputFrame
    moments: list[Moment] = field(default_factory=list)


class WindowPlanner:
    """Gives each step as soon as its fourth frame has come.

    A repeated frame is left out, and the motion is spread over its time. A shot's edge frames are used twice to fill
    the outer windows, and its last frame is held until the shot ends.
    """

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._frames: deque[InputFrame] = deque(maxlen=4)
        self._spans: deque[_Span] = deque(maxlen=3)

    def push(self, frame: InputFrame) -> list[Step]:
        moment = frame.moment
        if self._spans:
            moments = self._spans[-1].moments
            moments[-1] = moments[-1]._replace(end_s=moment.start_s)
            if moment.repeat and not moment.cut:
                moments.append(moment)
                return []
        steps = self.flush() if moment.cut else []
        self._frames.extend([frame] * (1 if self._frames else 3))
        self._spans.append(_Span(frame, [moment]))
        return self._step(self._between(self._spans[0])) if len(self._spans) == 3 else steps

    def flush(self) -> list[Step]:
        """End the shot."""
        if not self._spans:
            return []
        *earlier, last = self._spans
        held = [Wanted(time_s, "s1", Fraction(1)) for time_s in self._times_s(last)]
        self._frames.append(last.frame)
        steps = self._step((self._between(earlier[-1]) if earlier else []) + held)
        self._frames.clear()
        self._spans.clear()
        return steps

    def _step(self, wanted: list[Wanted]) -> list[Step]:
        return [Step(tuple(self._frames), wanted)] if wanted else []

    def _between(self, span: _Span) -> list[Wanted]:
        start_s, end_s = span.moments[0].start_s, span.moments[-1].end_s
        return [
            Wanted(time_s, "s0" if time_s == start_s else "st", (time_s - start_s) / (end_s - start_s))
            for time_s in self._times_s(span)
        ]

    def _times_s(self, span: _Span) -> list[Fraction]:
        if span.frame.times_s is not None:
            return list(span.frame.times_s)
        return [time_s for moment in span.moments if not moment.context for time_s in self._pace.times_s(moment)]
