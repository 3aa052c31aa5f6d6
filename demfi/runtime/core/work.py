"""What the network has to do for one step, and how its results become the step's pictures."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from demfi.runtime.backend import Pass, Pixels, Sharp, Window
from demfi.runtime.core.softness import Softener
from demfi.runtime.core.windows import Step, Wanted
from demfi.runtime.frames import copy, pixel_type
from demfi.yuv import Coding

HALF = Fraction(1, 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Work(Window):
    """A window that knows its step. With no passes, all that is wanted are input frames."""

    step: Step
    times: list[Fraction]
    """Of the passes, exactly."""
    deblur: float
    """The share of the blur to remove."""
    keep_originals: bool

    @classmethod
    def of(
        cls,
        step: Step,
        frames: Sequence[Pixels],
        *,
        name: Hashable,
        plane: int = 0,
        coding: Coding | None = None,
        deblur: float,
        keep_originals: bool,
    ) -> "Work":
        """S0 and S1 depend on t, so they always come from the pass at 1/2. It runs first when others need it."""
        keep_originals = keep_originals or deblur == 0
        made = [wanted for wanted in step.wanted if wanted.picture == "st" or not keep_originals]
        soft = deblur < 1 and bool(made)
        times = list(dict.fromkeys([HALF] * soft + [_pass_time(wanted) for wanted in made]))
        ends = soft or any(wanted.picture != "st" for wanted in made)
        starts = tuple(frame.moment.start_s for frame in step.frames)
        return cls(
            frames=frames,
            passes=[Pass(float(time), ends and time == HALF, soft) for time in times],
            dtype=coding.dtype if coding else pixel_type(frames[0]),
            keys=((name, starts[:3]), (name, starts[1:])),
            plane=plane,
            coding=coding,
            step=step,
            times=times,
            deblur=deblur,
            keep_originals=keep_originals,
        )

    def pictures(self, results: Iterator[Sharp]) -> Iterator[Pixels | None]:
        """One for each wanted frame; None for an input frame that passes through.

        Each pass is drawn from `results` when it is first needed, and dropped after its last use.
        """
        made = [wanted for wanted in self.step.wanted if wanted.picture == "st" or not self.keep_originals]
        uses = Counter((_pass_time(wanted), wanted.picture) for wanted in made)
        ready: dict[Fraction, Sharp] = {}
        pending = zip(self.times, results, strict=False)
        softener = None
        for wanted in self.step.wanted:
            if wanted.picture != "st" and self.keep_originals:
                yield None
                continue
            time = _pass_time(wanted)
            while time not in ready:
                ready.update([next(pending)])
            if self.deblur < 1:
                softener = softener or Softener((self.frames[1], self.frames[2]), ready[HALF], share=1 - self.deblur)
            uses[time, wanted.picture] -= 1
            sharp = ready[time] if any(uses[time, name] for name in ("s0", "st", "s1")) else ready.pop(time)
            if softener:
                between = wanted.picture == "st"
                yield softener.between(sharp, float(time)) if between else softener.end(int(wanted.t))
            else:
                picture = getattr(sharp, wanted.picture)
                yield copy(picture) if uses[time, wanted.picture] else picture


def _pass_time(wanted: Wanted) -> Fraction:
    return wanted.t if wanted.picture == "st" else HALF
