"""Peak signal-to-noise ratio, for every comparison of pictures in the project."""

import math

import numpy as np

IDENTICAL_DB = 200.0
"""Stands for an infinite PSNR, which JSON cannot hold."""


def decibels(mean_square: float) -> float:
    """The PSNR of this mean square error, where white is 1."""
    return min(IDENTICAL_DB, -10 * math.log10(mean_square)) if mean_square else IDENTICAL_DB


def mean_square(values: np.ndarray) -> float:
    return float(np.mean(np.square(values), dtype=np.float64))


def as_float(picture: np.ndarray) -> np.ndarray:
    """White is the largest value of an unsigned type, and 1 in any other."""
    return picture / np.float32(np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else 1)


def psnr(actual: np.ndarray, expected: np.ndarray) -> float:
    return decibels(mean_square(as_float(actual) - as_float(expected)))
