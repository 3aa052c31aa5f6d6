"""Which input frame each output frame comes from, and the properties that tell its place in time."""

import math
from dataclasses import dataclass
from fractions import Fraction

import vapoursynth as vs


@dataclass(frozen=True, kw_only=True)
class Timeline:
    ratio: Fraction
    """Output frames for each input frame."""
    input_rate: Fraction | None
    """None if it varies."""

    def first(self, source: int) -> int:
        """The first output frame at or after the start of an input frame."""
        return math.ceil(source * self.ratio)

    def source(self, number: int) -> int:
        return math.floor(number / self.ratio)

    def stamp(self, props: vs.FrameProps, number: int) -> None:
        """Turn the input frame's properties into those of output frame `number`."""
        source = self.source(number)
        if number != self.first(source) and "_SceneChangePrev" in props:
            props["_SceneChangePrev"] = 0
        if number + 1 != self.first(source + 1) and "_SceneChangeNext" in props:
            props["_SceneChangeNext"] = 0
        if interval_s := self._interval_s(props):
            props["_DurationNum"], props["_DurationDen"] = (interval_s / self.ratio).as_integer_ratio()
            if "_AbsoluteTime" in props:
                props["_AbsoluteTime"] += float((number / self.ratio - source) * interval_s)

    def _interval_s(self, props: vs.FrameProps) -> Fraction | None:
        """A frame's own duration comes first: sources give variable-rate video a constant nominal rate."""
        if self.ratio.denominator == 1 and props.get("_DurationNum") and props.get("_DurationDen"):
            return Fraction(props["_DurationNum"], props["_DurationDen"])
        return 1 / self.input_rate if self.input_rate else None
