"""Once per t: refinement, recursive boosting and Decoder II."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from demfi.bundle.settings import ModelSettings
from demfi.model.blocks import ConvGRU, conv, residual_blocks
from demfi.model.lite.filters import curvatures, enlarge, gradients, log_energy, shrink, squash
from demfi.model.lite.layers import Hourglass, MixingHead, silent
from demfi.model.lite.motion import FLOW_SCALE
from demfi.model.ops import blend_share, warp
from demfi.model.stages import Features, Frames, Synthesizer, Trace

MATCH_CUES = 10


def warp_both(first: Tensor, second: Tensor, motion: Tensor, t: Tensor, scale: int) -> tuple[Tensor, Tensor, Tensor]:
    """Two images that are `scale` times the size of the flow grid, each warped to t, and the first one's share."""
    flows = enlarge(scale * motion[:, :4], scale)
    share = enlarge(blend_share(motion[:, 4:], t), scale)
    return warp(first, flows[:, :2], "border"), warp(second, flows[:, 2:], "border"), share


def match(greys: Tensor, motion: Tensor, t: Tensor, scale: int = 2) -> tuple[Tensor, Tensor]:
    """How well `motion` explains the frames: differences at the size of `greys`, and cues on the flow grid.

    `greys` holds S0, S1 and the four blurry frames, at `scale` times the size of the flow grid.
    """
    first, second, share = warp_both(greys[:, :1], greys[:, 1:2], motion, t, scale)
    error = first - second
    mixed = second + share * error
    dx, dy = gradients(mixed)
    signals = torch.cat([error, greys[:, 2:] - mixed], dim=1)
    means = shrink(torch.cat([dx * error, dy * error, dx * dx + dy * dy, error * error, signals], dim=1), scale)
    step = means[:, :2] / (means[:, 2:3] + means[:, 3:4] + 1e-5)
    cues = torch.cat(
        [2 * step, log_energy(means[:, 2:4]), squash(16 * means[:, 4:]), 2 * t.expand_as(step[:, :1]) - 1], 1
    )
    return squash(16 * torch.cat([signals, dx, dy], dim=1)), cues


def describe(motion: Tensor) -> Tensor:
    """Velocity, how far the two flows are from a straight line through it, and the occlusion logit."""
    return squash(torch.cat([motion[:, 2:4] - motion[:, :2], motion[:, 2:4] + motion[:, :2], motion[:, 4:]], dim=1))


def gather(first: Tensor, second: Tensor, flows: Tensor, motion: Tensor, cues: Tensor) -> Tensor:
    """What refinement sees: both frames' features warped to t, `match`'s cues, and 9 channels about the motion."""
    velocity = motion[:, 2:4] - motion[:, :2]
    inputs = [
        warp(first, motion[:, :2].detach(), "border"),
        warp(second, motion[:, 2:4].detach(), "border"),
        cues,
        describe(motion),
        squash(torch.cat([flows[:, :2] - velocity, flows[:, 2:] + velocity], dim=1)),
    ]
    return torch.cat(inputs, dim=1)


class MotionHead(nn.Module):
    """Changes the velocity, the path's bend and the occlusion. Flows can move less the nearer t is to their frame."""

    def __init__(self, *, channels: int) -> None:
        super().__init__()
        self.conv = silent(conv(channels, 5))

    def forward(self, hidden: Tensor, motion: Tensor, t: Tensor, active: Tensor) -> Tensor:
        velocity, bend, logit = (self.conv(hidden).float().contiguous() * active).split([2, 2, 1], dim=1)
        bend = 2 * t * (1 - t) * bend
        return motion + torch.cat([bend - t * velocity, bend + (1 - t) * velocity, 2 * logit], dim=1)


class LiteBooster(nn.Module):
    def __init__(self, *, channels: int) -> None:
        super().__init__()
        self.mixer = nn.Sequential(conv(MATCH_CUES + 5, channels), nn.ReLU())
        self.gru = ConvGRU(channels=channels, kernel=1)
        self.spread = residual_blocks(channels, 1)
        self.head = MotionHead(channels=channels)

    def forward(self, hidden: Tensor, cues: Tensor, motion: Tensor, t: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.spread(self.gru(hidden, self.mixer(torch.cat([cues, describe(motion)], dim=1))))
        return hidden, self.head(hidden, motion, t, active)


class Retouch(nn.Module):
    """Where the flow fails, it falls back on a filter over time. Elsewhere it restores what warping softened."""

    def __init__(self, *, channels: int, blocks: int, detail: bool) -> None:
        super().__init__()
        fine = channels // 2
        self.widen = conv(channels, 4 * fine, 1)
        self.stem = conv(7, fine)
        self.blocks = residual_blocks(fine, blocks)
        self.head = MixingHead(channels=fine, differences=7, detail=detail)

    def correction(self, hidden: Tensor, signals: Tensor, differences: list[Tensor], active: Tensor) -> Tensor:
        fine = self.blocks(torch.relu(self.stem(signals) + F.pixel_shuffle(self.widen(hidden), 2)))
        return self.head(fine, differences, active)


class SecondDecoder(Retouch):
    def __init__(self, *, channels: int, blocks: int) -> None:
        super().__init__(channels=channels, blocks=blocks, detail=True)
        self.end_gains = silent(conv(channels, 2))

    def forward(self, features: Features, hidden: Tensor, signals: Tensor, motion: Tensor, t: Tensor) -> Frames:
        sharp0, sharp1, blurry = features["sharp0"], features["sharp1"], features["blurry"].split(3, dim=1)
        first, second, share = warp_both(sharp0, sharp1, motion, t, FLOW_SCALE)
        error = first - second
        mixed = second + share * error
        differences = [error, *curvatures(mixed), *(frame - mixed for frame in blurry)]
        gain0, gain1 = enlarge(self.end_gains(hidden).float().contiguous(), FLOW_SCALE).split(1, dim=1)
        return Frames(
            sharp0 + gain0 * (sharp0 - blurry[1]),
            mixed + self.correction(hidden, signals, differences, features["active"]),
            sharp1 + gain1 * (sharp1 - blurry[2]),
        )


class LiteSynthesizer(Synthesizer):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        channels = settings.channels
        self.refine = nn.Sequential(
            conv(2 * channels + MATCH_CUES + 9, channels),
            nn.ReLU(),
            Hourglass(channels=channels, blocks=settings.residual_blocks),
        )
        self.head = MotionHead(channels=channels)
        if settings.train_boosts:
            self.booster = LiteBooster(channels=channels)
            self.decoder = SecondDecoder(channels=channels, blocks=settings.residual_blocks)

    def forward(
        self,
        features: Features,
        flows_t: Tensor,
        t: Tensor,
        boosts: int,
        *,
        every_boost: bool = False,
        trace: Trace | None = None,
    ) -> list[Frames]:
        active = shrink(features["active"], 2)
        motion = torch.cat([flows_t, torch.zeros_like(active)], dim=1)
        cues = match(features["greys"], motion.detach(), t)[1]
        hidden = self.refine(gather(features["features0"], features["features1"], features["flows"], motion, cues))
        motions = [self.head(hidden, motion, t, active)]

        results = []
        if every_boost or not boosts:
            first, second, share = warp_both(features["sharp0"], features["sharp1"], motions[0], t, FLOW_SCALE)
            results.append(Frames(features["sharp0"], second + share * (first - second), features["sharp1"]))
        if boosts:
            _, cues = match(features["greys"], motions[0].detach(), t)
        for boost in range(1, boosts + 1):
            hidden, motion = self.booster(hidden, cues, motions[-1], t, active)
            motions.append(motion)
            signals, cues = match(features["greys"], motion.detach(), t)
            if every_boost or boost == boosts:
                results.append(self.decoder(features, hidden, signals, motion, t))
        if trace is not None:
            trace.update({f"motion{boost}": motion for boost, motion in enumerate(motions)})
        return results
