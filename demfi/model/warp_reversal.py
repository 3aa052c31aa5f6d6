"""The flow reversal with no scatter: parity's reference for `demfi.bundle.rewrite.reversal`, which explains it."""

import torch
from torch import Tensor

from demfi.bundle.rewrite.reversal import LEAST_WEIGHT, STEPS
from demfi.model.ops import warp
from demfi.model.stages import FlowReversal


class WarpReversal(FlowReversal):
    def forward(self, flows: Tensor, t: Tensor) -> Tensor:
        (forward, first), (backward, second) = _search(flows[:, :2], t), _search(flows[:, 2:], 1 - t)
        velocity = (first * forward - second * backward) / (first + second)
        return torch.cat([-t * velocity, (1 - t) * velocity], dim=1)


def _search(flow: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """The flow of whatever reaches each pixel after `time`, and its weight."""
    found = before = flow
    for _ in range(STEPS):
        before, found = found, warp(flow, -time * found, "border")
    settled = torch.exp(-(time * (found - before)).square().sum(dim=1, keepdim=True))
    return found, (1 - time) * (settled + LEAST_WEIGHT)
