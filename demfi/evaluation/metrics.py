"""PSNR, SSIM and tOF on HxWx3 RGB uint8 frames."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import demfi.psnr
from demfi.errors import DemfiError

PSNR_CEILING_DB = 100.0
"""What an exact frame scores, so that a mean stays finite."""

SSIM_WINDOW_PX = 11
SSIM_SIGMA_PX = 1.5


def psnr(frame: np.ndarray, truth: np.ndarray) -> float:
    return min(demfi.psnr.psnr(frame, truth), PSNR_CEILING_DB)


def local_mean(image: np.ndarray) -> np.ndarray:
    """Of one plane: Gaussian-weighted, wherever the window fits."""
    weights = np.exp(-0.5 * ((np.arange(SSIM_WINDOW_PX) - SSIM_WINDOW_PX // 2) / SSIM_SIGMA_PX) ** 2)
    for _ in range(2):  # Down the columns, and again after transposing: that is the layout BLAS is quick with.
        rows = sliding_window_view(np.ascontiguousarray(image), SSIM_WINDOW_PX, axis=0).swapaxes(1, 2)
        image = (weights / weights.sum() @ rows).T
    return image


def ssim(frame: np.ndarray, truth: np.ndarray) -> float:
    """Wang et al., 2004, averaged over the three channels."""
    if min(frame.shape[:2]) < SSIM_WINDOW_PX:
        raise DemfiError(f"SSIM needs frames of at least {SSIM_WINDOW_PX} px a side; use larger ones, or --metric psnr")
    return float(np.mean([_plane_ssim(frame[..., plane] / 255, truth[..., plane] / 255) for plane in range(3)]))


def _plane_ssim(x: np.ndarray, y: np.ndarray) -> float:
    mean_x, mean_y = local_mean(x), local_mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (local_mean(x * y) - product) + 0.03**2) / (local_mean(x * x + y * y) - squares + 0.03**2)
    return float(np.mean(luminance * structure))


def optical_flow(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Farneback's, on grey frames."""
    import cv2

    first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (before, after))
    flow = np.zeros((*first.shape, 2), np.float32)
    return cv2.calcOpticalFlowFarneback(
        first, second, flow, pyr_scale=0.5, levels=3, winsize=15, iterations=3, poly_n=5, poly_sigma=1.2, flags=0
    )


def tof(flow: np.ndarray, true_flow: np.ndarray) -> float:
    """The mean distance, in pixels, between the output's optical flow and the truth's."""
    return float(np.linalg.norm(flow - true_flow, axis=-1).mean())
