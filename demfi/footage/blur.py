"""Blur synthesis: a blurry frame is the mean of the sharp frames within its exposure."""

import torch
from torch import Tensor

GAMMA = 2.2


def expose(frames: Tensor, *, linear_light: bool = False) -> Tensor:
    """Average (K, ...) frames with values from 0 to 255 into one uint8 frame.

    The paper averages the stored values. A sensor adds light, which `linear_light` imitates.
    """
    frames = frames.float()
    mean = frames.pow(GAMMA).mean(dim=0).pow(1 / GAMMA) if linear_light else frames.mean(dim=0)
    return mean.round().clamp(0, 255).to(torch.uint8)
