"""Which windows and passes give the frames that are wanted from one shot."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from demfi.errors import DemfiError
from demfi.runtime.backend import Frame, Pass

HALF = Fraction(1, 2)


class Pick(NamedTuple):
    """One output frame."""

    pass_index: int
    name: Literal["s0", "st", "s1"]


class Step(NamedTuple):
    frames: tuple[Frame, ...]
    passes: list[Pass]
    picks: list[Pick]
    """In output order."""


def plan_step(frames: Iterable[Frame], times: Sequence[Fraction], held: int) -> Step:
    """`times` lie between the window's middle frames. `held` more come after the second, which then ends the shot.

    S0 and S1 depend on t, so they always come from the pass at 1/2. It runs first when S0 needs it.
    """
    order = list(dict.fromkeys([time or HALF for time in times] + [HALF] * bool(held)))
    ends = bool(held) or 0 in times
    picks = [Pick(order.index(time or HALF), "st" if time else "s0") for time in times]
    if held:
        picks += [Pick(order.index(HALF), "s1")] * held
    return Step(tuple(frames), [Pass(float(time), ends and time == HALF) for time in order], picks)


def plan_shot(items: Iterable[tuple[Frame, Sequence[Fraction]]]) -> Iterator[Step]:
    """Each step comes as soon as its fourth frame has. The edge frames are repeated to fill the outer windows."""
    frames: deque[Frame] = deque(maxlen=4)
    wanted: deque[list[Fraction]] = deque(maxlen=3)  # After each of the last three frames.
    for frame, times in items:
        times = list(times)
        if times != sorted(times) or not all(0 <= time < 1 for time in times):
            raise DemfiError(f"the times are {', '.join(map(str, times))}; give them in order, from 0 to below 1")
        frames.extend([frame] * (1 if frames else 3))
        wanted.append(times)
        if len(wanted) == 3 and wanted[0]:
            yield plan_step(frames, wanted[0], held=0)
    if any(last := [[], *wanted][-2:]):
        frames.append(frames[-1])
        yield plan_step(frames, last[0], held=len(last[1]))
