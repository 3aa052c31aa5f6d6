"""The names, types and shapes by which backends wire the stages together."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from demfi.errors import DemfiError
from demfi.limits import MAX_SIDE_PX

T = TypeVar("T")

Stage = Literal["deblur", "encode", "align", "synthesize"]
STAGES: tuple[Stage, ...] = ("deblur", "encode", "align", "synthesize")
"""In the order that they run. Only some architectures have `deblur`, which runs once for each input frame."""

PICTURES = ("s0", "st", "s1")
"""What `synthesize` gives: the sharp frames at times 0, t and 1."""

Size = tuple[int, int]
"""Width and height in pixels."""

SIZE_MULTIPLE = 32
"""Frames are padded on the right and bottom to a multiple of this."""

_SIDE = re.compile(r"([HW])(?:/([1-9]\d*))?")


def round_up(length: int, multiple: int = SIZE_MULTIPLE) -> int:
    return -(-length // multiple) * multiple


def padded_size(size: Size) -> Size:
    """The size of the graphs that take frames of this size."""
    width, height = size
    if not all(1 <= side <= MAX_SIDE_PX for side in size):
        raise DemfiError(f"the size is {width}x{height}; use sides of 1 to {MAX_SIDE_PX} px")
    return round_up(width), round_up(height)


def paired(first: Mapping[str, T], second: Mapping[str, T]) -> dict[str, T]:
    """What `deblur` gave for a window's two middle frames, as later stages name it: `sharp0`, `sharp1` and so on."""
    return {f"{name}{index}": value for index, outputs in enumerate((first, second)) for name, value in outputs.items()}


def run_for_window(
    stage: Stage, run: Callable[[Mapping[str, Any]], Mapping[str, T]], tensors: Mapping[str, Any]
) -> Mapping[str, T]:
    """A stage's outputs for a window on its own. `deblur` then runs twice, on three of the four `frames` each time."""
    if stage != "deblur":
        return run(tensors)
    return paired(run({"frames": tensors["frames"][:, :9]}), run({"frames": tensors["frames"][:, 3:]}))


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
