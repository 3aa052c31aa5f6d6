"""Once per window: flows, features, bolstering, and Decoder I, which here does not depend on t."""

import torch
from torch import Tensor, nn

from demfi.bundle.settings import ModelSettings
from demfi.model.blocks import AttentiveCorrelation, conv, residual_blocks
from demfi.model.lite.filters import activity, box, enlarge, gradients, log_energy, luma, shrink, smooth, squash
from demfi.model.lite.layers import Hourglass, MixingHead, down, up
from demfi.model.lite.motion import FLOW_SCALE, MotionEstimator, side_by_side, swap_halves
from demfi.model.ops import positions, sample
from demfi.model.stages import Encoder, Features, Trace

TAPS = (0.17, 0.36, 0.59, 0.82, 1.25)
"""Each frame is read at these times, in frame intervals, before and after its own along every pixel's path."""

DIFFERENCES = len(TAPS) + 4


class Surroundings(nn.Module):
    """Adds a summary of about 150 pixels around each place: the exposure shows only over a wide area."""

    def __init__(self, *, channels: int) -> None:
        super().__init__()
        self.local = nn.Sequential(down(channels, channels), conv(channels, channels), nn.ReLU())
        self.wide = nn.Sequential(conv(channels, channels, 1), nn.ReLU())
        self.mix = conv(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        local = self.local(x)
        mean = box(local.float(), 9) / box(torch.ones_like(local[:1, :1]).float(), 9)
        return x + up(self.mix(torch.cat([local, self.wide(mean.to(x.dtype))], dim=1)))


def path_differences(centre: Tensor, neighbours: Tensor, flows: Tensor, ahead: Tensor, behind: Tensor) -> list[Tensor]:
    """What a deblurring filter can be made of: each item is zero wherever the picture does not change.

    Blur lies along each pixel's path, so its inverse is a filter along that path. The path is the parabola through
    `behind`, the pixel and `ahead`. Undoing a box takes the slope at its two ends, so the items are the steps from
    one pair of taps to the next. The neighbouring frames follow, aligned by `flows` and as they are.
    """
    velocity, bend = (ahead - behind) / 2, (ahead + behind) / 2
    x, y = positions(torch.zeros_like(velocity))
    differences, inner = [], 2 * centre
    for time in TAPS:
        reach, drift = time * velocity, time * time * bend
        middle_x, middle_y = x + drift[:, :1], y + drift[:, 1:]
        later = sample(centre, middle_x + reach[:, :1], middle_y + reach[:, 1:], "border")
        earlier = sample(centre, middle_x - reach[:, :1], middle_y - reach[:, 1:], "border")
        outer = later + earlier
        differences.append(inner - outer)
        inner = outer
    aligned = sample(neighbours, *positions(flows), "border")
    return differences + [frame - centre for frame in (*aligned.chunk(2), *neighbours.chunk(2))]


class LiteEncoder(Encoder):
    """B0 and B1 go through the same layers as one batch, each looking at the other as its next frame."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        channels, fine = settings.channels, settings.channels * 3 // 4
        self.motion = MotionEstimator(channels=channels)
        self.stem = down(DIFFERENCES + 1, fine)
        self.reduce = down(fine, channels)
        self.join = nn.Sequential(conv(2 * channels + DIFFERENCES + 7, channels), nn.ReLU())
        self.context = Hourglass(
            channels=channels, blocks=settings.extraction_blocks, inner=Surroundings(channels=2 * channels)
        )
        self.bolstering = residual_blocks(channels, settings.residual_blocks)
        self.fac = (
            None
            if settings.fac == "off"
            else AttentiveCorrelation(channels=channels, mode=settings.fac, padding="border")
        )
        self.widen = conv(channels, fine)
        self.decoder = residual_blocks(fine, settings.residual_blocks)
        self.head = MixingHead(channels=fine, differences=DIFFERENCES)

    def forward(self, frames: Tensor, corner: Tensor | None = None, *, trace: Trace | None = None) -> Features:
        frames = frames.float().contiguous()
        before, first, second, after = frames.split(3, dim=1)
        centre, neighbours = torch.cat([first, second]), torch.cat([second, first, before, after])
        estimates, motion_state = self.motion(frames)
        flows = estimates[-1].detach().contiguous()
        ahead, behind = flows.chunk(2)

        change = shrink(luma((neighbours - torch.cat([centre, centre])) ** 2), FLOW_SCALE)
        change_ahead, change_behind = box(change, 5).chunk(2)
        # At the end of a shot the outer frame is a repeat. It says nothing about the path, so assume a straight one.
        real = change_behind / (change_behind + 1e-8)
        behind = real * behind - (1 - real) * ahead
        path = FLOW_SCALE * enlarge(torch.cat([ahead, behind], dim=1), FLOW_SCALE)
        differences = path_differences(
            centre, neighbours, FLOW_SCALE * enlarge(flows, FLOW_SCALE), path[:, :2], path[:, 2:]
        )

        grey = luma(centre)
        signals = torch.cat([luma(difference) for difference in differences], dim=1)
        fine = self.stem(squash(16 * torch.cat([signals, grey - smooth(grey)], dim=1)))
        cues = torch.cat([self.blur_cues(grey, signals, ahead, behind), real], dim=1)
        features = self.join(torch.cat([self.reduce(fine), motion_state, cues.to(fine.dtype)], dim=1))
        features = extracted = self.bolstering(self.context(features))
        if self.fac is not None:
            bolstered, weight = self.fac(extracted, swap_halves(self.fac.key(extracted)), ahead)
            # Unlike the paper, half of the frame's own features always stay: a gate that shuts would never learn again.
            features = (extracted + bolstered) * 0.5
            if trace is not None:
                trace["fac_weight0"], trace["fac_weight1"] = weight.chunk(2)
        decoded = self.decoder(fine + up(self.widen(features)))
        if trace is not None:
            trace.update(hidden_extracted=extracted, hidden_bolstered=features, hidden_decoded=decoded)
            for step, estimate in enumerate(estimates):
                trace[f"estimate{step}"] = torch.cat(estimate.chunk(4), dim=1)

        active = enlarge(activity(change_ahead + change_behind), 2)
        sharp = centre + self.head(decoded, differences, active)
        (sharp0, sharp1), (features0, features1) = sharp.chunk(2), features.chunk(2)
        return {
            "flows": side_by_side(estimates[-1].chunk(2)[0]),
            "blurry": frames,
            "sharp0": sharp0,
            "sharp1": sharp1,
            "features0": features0,
            "features1": features1,
            "greys": shrink(torch.cat([luma(sharp0), luma(sharp1), *map(luma, frames.split(3, dim=1))], dim=1), 2),
            "active": torch.maximum(*active.chunk(2)),
        }

    @staticmethod
    def blur_cues(grey: Tensor, signals: Tensor, ahead: Tensor, behind: Tensor) -> Tensor:
        """On the flow grid: the energy of each difference, of edges along and across the motion, and the speed."""
        dx, dy = gradients(grey)
        energy = shrink(torch.cat([dx * dx, dx * dy, dy * dy, signals * signals], dim=1), FLOW_SCALE)
        xx, xy, yy = energy[:, :1], energy[:, 1:2], energy[:, 2:3]
        velocity, bend = (ahead - behind) / 2, ahead + behind
        u, v = velocity.split(1, dim=1)
        speed = u * u + v * v + 1e-4
        along = ((u * u * xx + 2 * u * v * xy + v * v * yy) / speed).clamp(min=0)
        energies = log_energy(torch.cat([along, (xx + yy - along).clamp(min=0), energy[:, 3:]], dim=1))
        curve = (bend * bend).sum(dim=1, keepdim=True) + 1e-4
        lengths = 0.25 * torch.log(torch.cat([speed, curve], dim=1).clamp(max=100))
        direction = torch.cat([u * u - v * v, 2 * u * v], dim=1) / speed
        return torch.cat([energies, lengths, direction], dim=1)
