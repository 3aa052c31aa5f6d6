"""Divides a video into segments."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from demfi.timing import Moment, Pace

# Each segment costs a key frame and a short pause, and the one in progress is what a crash loses.
_SHORTEST = 24
_AIMED_COUNT = 8
_MOST_OUTPUT_FRAMES = 480


@dataclass(frozen=True, kw_only=True)
class Segment:
    """Input frames `first` to `stop`, and the wider run of frames that the network reads to restore them."""

    index: int
    first: int
    stop: int
    context_first: int
    context_stop: int
    first_output: int
    outputs: int
    tile: tuple[int, int] | None = None


def split(moments: Sequence[Moment], pace: Pace, *, context: int, expected: int = 0) -> list[Segment]:
    """Segments with `context` distinct frames on each side, as far as the shot goes. None starts on a repeat.

    No boundary depends on the frames after it, so work can start before the last ones are known. `expected` is how
    many frames the file claims to have.
    """
    count = len(moments)
    outputs_before = [0, *accumulate(map(pace.count, moments))]
    distinct = [index for index, moment in enumerate(moments) if not moment.repeat]
    shot_starts = [0, *(index for index, moment in enumerate(moments) if moment.cut), count]

    bounds = [0]
    for index in distinct:
        length, outputs = index - bounds[-1], outputs_before[index] - outputs_before[bounds[-1]]
        full = length * _AIMED_COUNT >= max(expected, index) or outputs >= _MOST_OUTPUT_FRAMES
        if full and length >= _SHORTEST and outputs and outputs_before[index] < outputs_before[-1]:
            bounds.append(index)

    segments = []
    for index, (first, stop) in enumerate(zip(bounds, [*bounds[1:], count], strict=True)):
        earliest = distinct[max(0, bisect_left(distinct, first) - context)]
        beyond = bisect_left(distinct, stop) + context
        latest = distinct[beyond - 1] + 1 if beyond <= len(distinct) else count
        segments.append(
            Segment(
                index=index,
                first=first,
                stop=stop,
                context_first=max(earliest, shot_starts[bisect_right(shot_starts, first) - 1]),
                context_stop=min(latest, shot_starts[bisect_left(shot_starts, stop)]),
                first_output=outputs_before[first],
                outputs=outputs_before[stop] - outputs_before[first],
            )
        )
    return segments
