"""Which output frames there are, and between which input frames each one lies. All times are exact."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Moment(NamedTuple):
    """An input frame's time on screen."""

    start_s: Fraction
    end_s: Fraction
    cut: bool = False
    repeat: bool = False
    context: bool = False  # The network may read it, but its output frames belong to another segment.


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
