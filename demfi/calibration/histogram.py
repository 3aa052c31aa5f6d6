"""A tensor's magnitudes in constant memory, and the ways to choose a quantisation range from them."""

from typing import Literal

import ml_dtypes
import numpy as np

Method = Literal["minmax", "percentile", "mse"]
Quantised = Literal["int8", "fp8"]

LARGEST: dict[Quantised, float] = {"int8": 127, "fp8": 448}
DTYPES = {"int8": np.int8, "fp8": ml_dtypes.float8_e4m3fn}
PERCENTILE = 99.99

# A bin is a float32's exponent and the first 7 bits of its mantissa: under 1% wide at any scale, so that one pass
# is enough and nothing has to be known about the range beforehand.
_SHIFT = 16
_BINS = 1 << (31 - _SHIFT)


def round_to(values: np.ndarray, scale: np.ndarray | float, precision: Quantised) -> np.ndarray:
    """What QuantizeLinear and then DequantizeLinear make of `values`, with a zero point of 0."""
    steps = values / scale
    if precision == "int8":
        return np.rint(steps).clip(-128, 127) * scale
    return steps.clip(-LARGEST["fp8"], LARGEST["fp8"]).astype(DTYPES["fp8"]).astype(steps.dtype) * scale


class Histogram:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: np.ndarray) -> None:
        bits = np.abs(values, dtype=np.float32).ravel().view(np.int32)
        self._counts += np.bincount(bits >> _SHIFT, minlength=_BINS)

    def limit(self, method: Method, precision: Quantised, largest: float) -> float:
        """The magnitude that the top level stands for. `largest` is the tensor's own, which `add` may have missed."""
        bins = np.flatnonzero(self._counts[1:]) + 1  # Zeros are exact at any scale.
        if method == "minmax" or not len(bins):
            return largest
        counts = self._counts[bins]
        centres = ((bins << _SHIFT) + (1 << _SHIFT - 1)).astype(np.int32).view(np.float32).astype(np.float64)
        if method == "percentile":
            return min(largest, float(centres[np.searchsorted(np.cumsum(counts), counts.sum() * PERCENTILE / 100)]))
        limits = largest * np.geomspace(1, 1 / 64, 97)
        errors = [
            counts @ (round_to(centres, limit / LARGEST[precision], precision) - centres) ** 2 for limit in limits
        ]
        return float(limits[np.argmin(errors)])
