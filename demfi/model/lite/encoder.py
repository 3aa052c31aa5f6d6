"""Once per window: flows, features, bolstering, and Decoder I, which here does not depend on t."""

import torch
from torch import Tensor, nn

from demfi.bundle.settings import ModelSettings
from demfi.model.blocks import AttentiveCorrelation, conv, residual_blocks
from demfi.model.lite.blur import BLUR_CUES, TAPS, blur_cues, read_path
from demfi.model.lite.filters import activity, box, enlarge, luma, shrink, smooth, squash
from demfi.model.lite.layers import Hourglass, MixingHead, down, up
from demfi.model.lite.motion import FLOW_SCALE, MotionEstimator, side_by_side, swap_halves
from demfi.model.ops import warp
from demfi.model.stages import Encoder, Features, Trace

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


class SecondLook(nn.Module):
    """Corrects a deblurred draft from the draft's own path, where what is left of the blur and any ringing show."""

    def __init__(self, *, channels: int, blocks: int) -> None:
        super().__init__()
        differences = 2 * len(TAPS) + 1
        self.stem = down(differences, channels)
        self.blocks = residual_blocks(channels, blocks)
        self.head = MixingHead(channels=channels, differences=differences)

    def forward(self, draft: Tensor, grey: Tensor, path: Tensor, hidden: Tensor, active: Tensor) -> Tensor:
        draft_grey = luma(draft).detach()
        steps, slopes = read_path(draft_grey, path[:, :2], path[:, 2:])
        differences = [*steps, *slopes, draft_grey - grey]
        hidden = self.blocks(hidden + self.stem(squash(16 * torch.cat(differences, dim=1))))
        return draft + self.head(hidden, differences, active)


class LiteEncoder(Encoder):
    """B0 and B1 go through the same layers as one batch, each looking at the other as its next frame."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        channels, fine = settings.channels, settings.channels * 3 // 4
        self.motion = MotionEstimator(channels=channels)
        self.stem = down(DIFFERENCES + 1, fine)
        self.reduce = down(fine, channels)
        self.join = nn.Sequential(conv(2 * channels + DIFFERENCES + BLUR_CUES + 1, channels), nn.ReLU())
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
        self.second_look = SecondLook(channels=fine, blocks=settings.residual_blocks)
        self.exposure_head = conv(channels, 1, 1)

    def forward(self, frames: Tensor, corner: Tensor | None = None, *, trace: Trace | None = None) -> Features:
        frames = frames.float().contiguous()
        before, first, second, after = frames.split(3, dim=1)
        centre, neighbours = torch.cat([first, second]), torch.cat([second, first, before, after])
        small = shrink(frames, 2).split(3, dim=1)
        estimates, motion_state = self.motion(torch.cat([torch.cat(small[:3], dim=1), torch.cat(small[:0:-1], dim=1)]))
        flows = estimates[-1].detach().contiguous()
        ahead, behind = flows.chunk(2)

        change = shrink(luma((neighbours - torch.cat([centre, centre])) ** 2), FLOW_SCALE)
        change_ahead, change_behind = box(change, 5).chunk(2)
        # At the end of a shot the outer frame is a repeat. It says nothing about the path, so assume a straight one.
        real = change_behind / (change_behind + 1e-8)
        behind = real * behind - (1 - real) * ahead
        path = FLOW_SCALE * enlarge(torch.cat([ahead, behind], dim=1), FLOW_SCALE)
        steps, slopes = read_path(centre, path[:, :2], path[:, 2:])
        aligned = warp(neighbours, FLOW_SCALE * enlarge(flows, FLOW_SCALE), "border")
        # What a deblurring filter can be made of. Each is zero wherever the picture does not change.
        differences = steps + [frame - centre for frame in (*aligned.chunk(2), *neighbours.chunk(2))]

        grey = luma(centre)
        signals = torch.cat([luma(difference) for difference in differences], dim=1)
        fine = self.stem(squash(16 * torch.cat([signals, grey - smooth(grey)], dim=1)))
        cues = torch.cat([blur_cues(grey, signals, slopes, ahead, behind, FLOW_SCALE), real], dim=1)
        features = self.join(torch.cat([self.reduce(fine), motion_state, cues.to(fine.dtype)], dim=1))
        features = self.bolstering(self.context(features))
        if self.fac is not None:
            bolstered, weight = self.fac(features, swap_halves(self.fac.key(features)), ahead)
            # Unlike the paper, half of the frame's own features always stay: a gate that shuts would never learn again.
            features = (features + bolstered) * 0.5
            if trace is not None:
                trace["fac_weight0"], trace["fac_weight1"] = weight.chunk(2)
        decoded = self.decoder(fine + up(self.widen(features)))
        if trace is not None:
            trace["exposure"] = 0.75 + 0.5 * side_by_side(self.exposure_head(features).float())
            for step, estimate in enumerate(estimates):
                f01, f10, to_before, to_after = estimate.chunk(4)
                trace[f"ahead{step}"] = torch.cat([f01, to_after], dim=1)
                trace[f"behind{step}"] = torch.cat([to_before, f10], dim=1)

        active = enlarge(activity(change_ahead + change_behind), 2)
        draft = centre + self.head(decoded, differences, active)
        del steps, slopes, aligned, differences, signals
        sharp = self.second_look(draft, grey, path, decoded, active)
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
