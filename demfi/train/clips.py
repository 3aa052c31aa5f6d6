"""What a source of training data gives."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

STRIDE = 8
"""Sharp frames from one blurry frame to the next, as published."""


@dataclass(frozen=True, kw_only=True)
class Clip:
    """One window with its answers. Pictures are square RGB crops, uint8."""

    blurry: Tensor
    """(4, 3, S, S), in time order."""
    sharp: Tensor
    """(K + 1, 3, S, S): the frames at t = 0, 1/K, ... 1."""
    flows: Tensor | None = None
    """(8, S/4, S/4) in pixels of the frame, where the motion is known: f01, f10, B0 to B-1 and B1 to B2."""
    exposure: float = math.nan
    """In frame intervals, where it is known."""


class ClipSource(Protocol):
    def clip(self, index: int, random: np.random.Generator, size: int) -> Clip:
        """The source's `index`th clip. All chance comes from `random`, so that a resumed run sees the same data."""
