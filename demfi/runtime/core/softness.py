"""Partial deblurring: gives restored frames back a share of the blur that the network took out."""

import numpy as np

from demfi.runtime.backend import Sharp


class Softener:
    """For one window. In a new frame the blur is moved along the motion, so that it matches the kept frames."""

    def __init__(self, blurry: tuple[np.ndarray, np.ndarray], ends: Sharp, *, share: float) -> None:
        assert ends.s0 is not None and ends.s1 is not None
        self._sharp: tuple[np.ndarray, np.ndarray] = ends.s0, ends.s1
        self._blur = [
            np.subtract(frame, sharp, dtype=np.float32) * np.float32(share)
            for frame, sharp in zip(blurry, self._sharp, strict=True)
        ]

    def end(self, index: int) -> np.ndarray:
        return _added(self._sharp[index], self._blur[index].copy())

    def between(self, sharp: Sharp, t: float) -> np.ndarray:
        assert sharp.flows is not None
        blur = _moved(self._blur[0], sharp.flows[..., :2]) * np.float32(1 - t)
        blur += _moved(self._blur[1], sharp.flows[..., 2:]) * np.float32(t)
        return _added(sharp.st, blur)


def _moved(values: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Reads the nearest pixel, since mixing four would weaken the fine detail that `values` are."""
    height, width = values.shape[:2]
    x = np.rint(flow[..., 0] + np.arange(width, dtype=np.float32)).clip(0, width - 1).astype(np.int32)
    y = np.rint(flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]).clip(0, height - 1).astype(np.int32)
    return values.reshape(-1, 3).take(y * width + x, axis=0)


def _added(frame: np.ndarray, blur: np.ndarray) -> np.ndarray:
    blur += frame
    if frame.dtype.kind == "f":
        return blur.clip(0, 1)
    return np.rint(blur, out=blur).clip(0, np.iinfo(frame.dtype).max).astype(frame.dtype)
