"""Counts a network's multiply-adds, on its convolutions, without running them."""

from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from demfi.bundle.settings import ModelSettings
from demfi.bundle.tensors import SIZE_MULTIPLE
from demfi.model.network import DeMFI


@dataclass(frozen=True, kw_only=True)
class Cost:
    window_macs: int
    """Multiply-adds in `encode`, and in `deblur` for one frame."""
    time_macs: int
    """Multiply-adds for each t."""
    pixels: int

    def macs_per_output_pixel(self, factor: int) -> float:
        """A window gives `factor` frames from `factor` - 1 passes, since the one at t = 0.5 also gives S0.

        An odd factor has no frame at t = 0.5, and needs that pass as well.
        """
        passes = factor if factor % 2 else factor - 1
        return (self.window_macs + passes * self.time_macs) / (factor * self.pixels)


def count_cost(settings: ModelSettings, *, width: int, height: int, boosts: int | None = None) -> Cost:
    """The cost of inference on frames of this size, padding included."""
    boosts = settings.resolve_boosts(boosts)
    with torch.device("meta"), torch.no_grad():
        net = DeMFI(settings).eval()
        frames = torch.empty(1, 12, height + -height % SIZE_MULTIPLE, width + -width % SIZE_MULTIPLE)
        t = torch.empty(1, 1, 1, 1)
        with FlopCounterMode(display=False) as window:
            features = net.features(frames)
        # The window before has deblurred one of the two frames already.
        with FlopCounterMode(display=False) as shared:
            if net.deblur is not None:
                net.deblur(frames[:, :9])
        with FlopCounterMode(display=False) as time:
            net.synthesize(features, net.align(features["flows"], t), t, boosts)
    window_macs = convolution_macs(window) - convolution_macs(shared)
    return Cost(window_macs=window_macs, time_macs=convolution_macs(time), pixels=width * height)


def convolution_macs(counter: FlopCounterMode) -> int:
    return counter.get_flop_counts().get("Global", {}).get(torch.ops.aten.convolution, 0) // 2
