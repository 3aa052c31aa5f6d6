"""Transparency. The network restores the alpha plane as a grey picture, beside the colours."""

import dataclasses

import numpy as np

from demfi.psnr import as_float
from demfi.runtime.core.frame import InputFrame

_FLAT = 0.03
"""Hidden colours that vary less than this are a blank backdrop, not a picture."""

_RELIABLE = 1 / 8
"""Below this opacity, a stored colour is mostly rounding and codec noise."""


def as_grey(alpha: np.ndarray) -> np.ndarray:
    return np.repeat(alpha[..., None], 3, axis=2)


def of_grey(grey: np.ndarray) -> np.ndarray:
    return grey[..., 1].copy()


def with_backdrop_filled(frame: InputFrame) -> InputFrame:
    """Spreads the visible colours under the transparent pixels.

    They usually hide black, which would show as a dark fringe wherever the restored alpha and the restored colours
    disagree by a pixel. Where they hide the rest of a picture, that is kept.
    """
    if frame.alpha is None or frame.alpha.all() or not frame.alpha.any():
        return frame
    hidden = frame.pixels[::4, ::4][frame.alpha[::4, ::4] == 0]
    if hidden.size and as_float(hidden).std(axis=0).max() > _FLAT:
        return frame
    weight = np.minimum(as_float(frame.alpha) / np.float32(_RELIABLE), 1)
    planes = frame.pixels.transpose(2, 0, 1) * weight
    filled = _spread(np.ascontiguousarray(planes), weight).transpose(1, 2, 0)
    if frame.pixels.dtype.kind == "u":
        filled = np.rint(filled).clip(0, np.iinfo(frame.pixels.dtype).max)
    return dataclasses.replace(frame, pixels=filled.astype(frame.pixels.dtype, order="C"))


def _spread(weighted: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Push-pull: what a pixel's weight leaves open is taken from the same picture at half the size."""
    height, width = weight.shape
    if height == width == 1 or weight.min() == 1:
        return weighted / np.maximum(weight, 1e-12)
    total = _block_sums(weight)
    scale = 1 / np.maximum(total, 1)
    coarse = _spread(_block_sums(weighted) * scale, total * scale)
    return weighted + (1 - weight) * coarse.repeat(2, axis=2).repeat(2, axis=1)[:, :height, :width]


def _block_sums(values: np.ndarray) -> np.ndarray:
    height, width = values.shape[-2:]
    if height % 2 or width % 2:
        values = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(0, height % 2), (0, width % 2)])
    rows = values[..., ::2, :] + values[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]
