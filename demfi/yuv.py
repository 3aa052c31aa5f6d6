"""Frames as a codec holds them, and the arithmetic between those and RGB.

A backend on a GPU takes and gives such frames, so that no RGB frame exists on the host. The arithmetic is written
once here for NumPy, PyTorch and ONNX graphs. `runtime/cuda/yuv.cu` is its twin for TensorRT.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class Coding(NamedTuple):
    """Subsampled chroma lies on the left one of its luma columns, and midway between its rows."""

    bits: int
    steps: tuple[int, int]
    """Luma pixels for each chroma pixel, across and down: 1 or 2."""
    from_rgb: tuple[float, ...]
    """Three rows of four: a code value is the row times (R, G, B, 1), with RGB in [0, 1]."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("uint8" if self.bits == 8 else "uint16")

    @property
    def to_rgb(self) -> tuple[float, ...]:
        """The inverse of `from_rgb`, in the same form."""
        return tuple(np.linalg.inv(np.reshape([*self.from_rgb, 0, 0, 0, 1], (4, 4)))[:3].ravel().tolist())

    @property
    def plane_steps(self) -> list[tuple[int, int]]:
        return [(1, 1), self.steps, self.steps]

    def shapes(self, width: int, height: int) -> list[tuple[int, int]]:
        """Of the three planes."""
        return [(-(-height // down), -(-width // across)) for across, down in self.plane_steps]


@dataclass(frozen=True, eq=False)
class Yuv:
    planes: Sequence[np.ndarray]
    coding: Coding

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the RGB frame that it stands for."""
        height, width = self.planes[0].shape
        return height, width, 3

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.coding.dtype

    def copy(self) -> "Yuv":
        return Yuv([plane.copy() for plane in self.planes], self.coding)

    def rgb(self) -> np.ndarray:
        """On the host, as HxWx3 float32. It is slow, and meant for checks."""
        planes = [plane.astype(np.float32) for plane in self.planes]
        return np.stack(Arithmetic().to_rgb(planes, self.coding, self.shape[1], self.shape[0]), axis=2)

    @classmethod
    def of_rgb(cls, rgb: np.ndarray, coding: Coding) -> "Yuv":
        """The inverse of `rgb`."""
        planes = Arithmetic().to_codes(list(rgb.transpose(2, 0, 1)), coding, rgb.shape[1], rgb.shape[0])
        return cls([plane.astype(coding.dtype) for plane in planes], coding)


class Arithmetic:
    """On float32 planes, whose last two axes are the rows and columns. For another library, override two methods."""

    def constant(self, values: np.ndarray) -> Any:
        return values

    def take(self, plane: Any, index: np.ndarray, axis: int) -> Any:
        return plane.take(index, axis)

    def to_rgb(self, planes: Sequence[Any], coding: Coding, width: int, height: int) -> list[Any]:
        luma, *chroma = planes
        full = [self._resampled(plane, coding, width, height, enlarge=True) for plane in chroma]
        return [plane.clip(0, 1) for plane in _transformed([luma, *full], coding.to_rgb)]

    def to_codes(self, rgb: Sequence[Any], coding: Coding, width: int, height: int) -> list[Any]:
        """Whole numbers, still as floats."""
        luma, *chroma = _transformed([plane.clip(0, 1) for plane in rgb], coding.from_rgb)
        small = [self._resampled(plane, coding, width, height, enlarge=False) for plane in chroma]
        return [plane.clip(0, 2**coding.bits - 1).round() for plane in (luma, *small)]

    def _resampled(self, plane: Any, coding: Coding, width: int, height: int, *, enlarge: bool) -> Any:
        for axis, step, length, offset in ((-2, coding.steps[1], height, 0.5), (-1, coding.steps[0], width, 0.0)):
            if step > 1:
                first, *others = (
                    self.take(plane, index, axis) * self.constant(weight)
                    for index, weight in _taps(length, offset, enlarge, axis)
                )
                plane = sum(others, first)
        return plane


def _transformed(planes: Sequence[Any], rows: Sequence[float]) -> list[Any]:
    return [
        planes[0] * rows[at] + planes[1] * rows[at + 1] + planes[2] * rows[at + 2] + rows[at + 3] for at in (0, 4, 8)
    ]


@lru_cache(16)
def _taps(length: int, offset: float, enlarge: bool, axis: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Indices and weights that halve `length` luma pixels, or enlarge to them. Chroma 0 lies at luma `offset`."""
    half = -(-length // 2)
    centres, reach, count = (
        ((np.arange(length) - offset) / 2, 1, half) if enlarge else (2 * np.arange(half) + offset, 2, length)
    )
    places = np.floor(centres) + np.arange(1 - 2 * reach, 1 + 2 * reach)[:, None]
    weights = (_cubic(np.abs(places - centres) / reach) / reach).astype(np.float32)
    indices = places.clip(0, count - 1).astype(np.int64)
    return list(zip(indices, weights[..., None] if axis == -2 else weights, strict=True))


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.6, which is what FFmpeg's `bicubic` uses on the host."""
    near = (1.4 * distance - 2.4) * distance**2 + 1
    return np.where(distance < 1, near, -0.6 * (distance - 1) * (distance - 2) ** 2)
