"""The names, types and shapes by which backends wire the stages together."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from demfi.bundle.settings import SIZE_MULTIPLE
from demfi.errors import DemfiError

Stage = Literal["encode", "align", "synthesize"]
STAGES: tuple[Stage, ...] = ("encode", "align", "synthesize")

Size = tuple[int, int]
"""Width and height in pixels."""

MAX_SIDE_PX = 8192

_SIDE = re.compile(r"([HW])(?:/([1-9]\d*))?")


def padded_size(size: Size) -> Size:
    """The size of the graphs that take frames of this size."""
    width, height = size
    if not all(1 <= side <= MAX_SIDE_PX for side in size):
        raise DemfiError(f"the size is {width}x{height}; use sides of 1 to {MAX_SIDE_PX} px")
    return width + -width % SIZE_MULTIPLE, height + -height % SIZE_MULTIPLE


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of a stage. An output feeds every later input of the same name."""

    name: str
    dtype: str
    """A NumPy name: float32, float16 or uint8."""
    shape: tuple[int | str, ...]
    """Numbers, or "H", "W", "H/4" and so on: the padded frame's sides, divided."""

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "float16", "uint8"):
            raise ValueError(f"tensor {self.name!r} has type {self.dtype!r}")
        if not all(type(side) is int or _SIDE.fullmatch(str(side)) for side in self.shape):
            raise ValueError(f"tensor {self.name!r} has shape {self.shape}")

    def shape_at(self, width: int, height: int) -> tuple[int, ...]:
        """The shape for a frame that is already padded to this size."""
        sides = {"W": width, "H": height}
        return tuple(
            side if isinstance(side, int) else sides[side[0]] // int(side[2:] or 1)  # "H/4" or "H"
            for side in self.shape
        )

    def bytes_at(self, width: int, height: int) -> int:
        return int(np.prod(self.shape_at(width, height), dtype=np.int64)) * np.dtype(self.dtype).itemsize
