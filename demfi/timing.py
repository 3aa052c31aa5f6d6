"""Which output frames there are, and between which input frames each one lies. All times are exact."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Moment(NamedTuple):
    """An input frame's time on screen."""

    start_s: Fraction
    end_s: Fraction
    cut: bool = False
    repeat: bool = False
    context: bool = False  # The network may read it, but its output frames belong to another segment.


class Step(NamedTuple, Generic[T]):
    frame: T
    times: list[Fraction]  # In [0, 1), from this frame to the next step's.
    last: bool  # There is no next step, so the frame is held.


@dataclass(frozen=True, kw_only=True)
class Pace:
    """Either `factor` frames in each input frame's interval, or one at every k / `fps`."""

    factor: int = 1
    fps: Fraction | None = None

    def _numbers(self, moment: Moment, fps: Fraction) -> range:
        return range(math.ceil(moment.start_s * fps), math.ceil(moment.end_s * fps))

    def count(self, moment: Moment) -> int:
        return len(self._numbers(moment, self.fps)) if self.fps else self.factor

    def times_s(self, moment: Moment) -> list[Fraction]:
        if self.fps:
            return [number / self.fps for number in self._numbers(moment, self.fps)]
        step_s = (moment.end_s - moment.start_s) / self.factor
        return [moment.start_s + number * step_s for number in range(self.factor)]

    def rate(self, input_rate: Fraction) -> Fraction:
        return self.fps or input_rate * self.factor


def shots(items: Iterable[tuple[T, Moment]]) -> Iterator[Iterator[tuple[T, Moment]]]:
    """Split lazily at the cuts."""
    count = 0

    def shot_number(item: tuple[T, Moment]) -> int:
        nonlocal count
        count += item[1].cut
        return count

    return (shot for _, shot in groupby(items, shot_number))


def steps(shot: Iterable[tuple[T, Moment]], pace: Pace) -> Iterator[Step[T]]:
    """One shot's frames with their output times. A repeat is left out, and the motion spread over its time."""
    frame: T
    span: list[Moment] = []

    def step(last: bool) -> Step[T]:
        start_s, length_s = span[0].start_s, span[-1].end_s - span[0].start_s
        times_s = (time_s for moment in span if not moment.context for time_s in pace.times_s(moment))
        return Step(frame, [(time_s - start_s) / length_s for time_s in times_s], last)

    for item, moment in shot:
        if span and moment.repeat:
            span.append(moment)
            continue
        if span:
            yield step(last=False)
        frame, span = item, [moment]
    if span:
        yield step(last=True)
