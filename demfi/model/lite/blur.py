"""Reading a frame along its own motion: the makings of a deblurring filter, and evidence of the exposure."""

from itertools import pairwise

import torch
from torch import Tensor

from demfi.model.lite.filters import box, enlarge, gradients, log_energy, luma, shrink
from demfi.model.lite.motion import FLOW_SCALE
from demfi.model.ops import positions, sample

TAPS = (0.17, 0.36, 0.59, 0.82, 1.25)
"""Times before and after a frame's own, in frame intervals. They straddle the ends of common exposures."""

SLOPES = 4
BLUR_CUES = 6 + 2 * SLOPES


def read_path(frame: Tensor, ahead: Tensor, behind: Tensor) -> tuple[list[Tensor], Tensor]:
    """Sample `frame` along each pixel's path: the parabola through `behind`, the pixel and `ahead`.

    Blur is a box along that path, and undoing a box takes the slope at its two ends. So this returns the steps from
    each pair of taps to the next: their symmetric parts in colour, and the first antisymmetric ones in grey.
    """
    velocity, bend = (ahead - behind) / 2, (ahead + behind) / 2
    x, y = positions(torch.zeros_like(velocity))
    spans: list[Tensor] = []
    steps, inner = [], 2 * frame
    for time in TAPS:
        reach, drift = time * velocity, time * time * bend
        middle_x, middle_y = x + drift[:, :1], y + drift[:, 1:]
        later = sample(frame, middle_x + reach[:, :1], middle_y + reach[:, 1:], "border")
        earlier = sample(frame, middle_x - reach[:, :1], middle_y - reach[:, 1:], "border")
        outer = later + earlier
        steps.append(inner - outer)
        inner = outer
        if len(spans) < SLOPES:
            spans.append(luma(later - earlier))
    return steps, torch.cat([spans[0], *(wide - narrow for narrow, wide in pairwise(spans))], dim=1)


def blur_cues(grey: Tensor, signals: Tensor, slopes: Tensor, ahead: Tensor, behind: Tensor) -> Tensor:
    """On the flow grid: the energy of each signal, and BLUR_CUES more. `signals` starts with the steps, in grey."""
    dx, dy = gradients(grey)
    xx, xy, yy = shrink(torch.cat([dx * dx, dx * dy, dy * dy], dim=1), FLOW_SCALE).split(1, dim=1)
    energy = shrink(signals * signals, FLOW_SCALE)
    u, v = ((ahead - behind) / 2).split(1, dim=1)
    speed = u * u + v * v + 1e-4
    along = ((u * u * xx + 2 * u * v * xy + v * v * yy) / speed).clamp(min=0)
    bend = ahead + behind
    curve = (bend * bend).sum(dim=1, keepdim=True) + 1e-4
    cues = [
        log_energy(torch.cat([along, (xx + yy - along).clamp(min=0), energy], dim=1)),
        0.25 * torch.log(torch.cat([speed, curve], dim=1).clamp(max=100)),
        torch.cat([u * u - v * v, 2 * u * v], dim=1) / speed,
        *_slope_correlations(energy[:, :SLOPES], shrink(slopes * slopes, FLOW_SCALE)),
    ]
    return torch.cat(cues, dim=1)


def _slope_correlations(symmetric: Tensor, antisymmetric: Tensor) -> tuple[Tensor, Tensor]:
    """How alike the slopes on the two sides of a pixel are, nearby and over 200 pixels.

    Two slopes are alike only while they are less than one exposure apart, so this shows the shutter angle.
    """
    total = box(antisymmetric + symmetric, 5) + 1e-5
    near, evidence = box(antisymmetric - symmetric, 5) / total, 1 - 1e-5 / total
    wide = box(shrink(near, 4), 13) / (box(shrink(evidence, 4), 13) + 1e-3)
    return 2 * near, 4 * enlarge(wide, 4)
