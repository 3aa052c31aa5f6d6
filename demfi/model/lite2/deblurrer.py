"""Once per input frame: overlays, flows, features, and Decoder I."""

import torch
from torch import Tensor, nn

from demfi.bundle.settings import ModelSettings
from demfi.model.blocks import conv, residual_blocks
from demfi.model.lite.blur import BLUR_CUES, TAPS, blur_cues, read_path
from demfi.model.lite.encoder import Surroundings
from demfi.model.lite.filters import activity, box, enlarge, luma, mix, shrink, smooth, squash
from demfi.model.lite.layers import Hourglass, down, silent, up, weighted_sum
from demfi.model.lite.motion import FLOW_SCALE, MotionEstimator, side_by_side
from demfi.model.lite2.objects import find_blobs, unexplained
from demfi.model.lite2.stillness import OverlayFinder, brightness, fading, fill_in, hidden_share, kept_share
from demfi.model.ops import warp
from demfi.model.stages import Deblurrer, Features, Trace

SIGNALS = len(TAPS) + 4
FINE_TAPS = TAPS[:4]


class Look(nn.Module):
    """Corrects a grey draft from the draft's own path, where what is left of the blur and any ringing show."""

    def __init__(self, *, channels: int, blocks: int, taps: tuple[float, ...], extra: int = 0) -> None:
        super().__init__()
        self.taps = taps
        self.stem = down(len(taps) + 1, channels)
        self.blocks = residual_blocks(channels, blocks)
        self.head = silent(conv(channels, len(taps) + 1 + extra))

    def forward(
        self, grey: Tensor, correction: Tensor, path: Tensor, hidden: Tensor, active: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next correction, the next features, and the `extra` weights. `hidden` is half the size of `grey`."""
        steps, _ = read_path(grey + correction, path[:, :2], path[:, 2:], self.taps)
        differences = [*steps, correction]
        hidden = self.blocks(hidden + self.stem(squash(16 * torch.cat(differences, dim=1)).detach()))
        weights = (self.head(hidden).float() * active).contiguous()
        count = len(differences)
        return correction + weighted_sum(enlarge(weights[:, :count], 2), differences), hidden, weights[:, count:]


def straighten(flows: Tensor, real: Tensor) -> Tensor:
    """At the end of a shot one neighbour is a repeat. It says nothing about the path, so assume a straight one."""
    (ahead, behind), (real_ahead, real_behind) = flows.chunk(2), real.chunk(2)
    return torch.cat([mix(-behind, ahead, real_ahead), mix(-ahead, behind, real_behind)], dim=1)


class Lite2Deblurrer(Deblurrer):
    """Three filters along each pixel's path, all in grey: two at half size, and the last at full size."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        channels, fine, blocks = settings.channels, settings.channels * 3 // 4, settings.residual_blocks
        self.overlays = OverlayFinder(channels=channels // 2)
        self.motion = MotionEstimator(channels=channels)
        self.stem = down(SIGNALS + 1, fine)
        self.reduce = nn.Sequential(conv(fine, channels), nn.ReLU())
        self.join = nn.Sequential(conv(2 * channels + SIGNALS + BLUR_CUES + 1, channels), nn.ReLU())
        self.context = Hourglass(
            channels=channels, blocks=settings.extraction_blocks, inner=Surroundings(channels=2 * channels)
        )
        self.bolstering = residual_blocks(channels, blocks)
        self.widen = conv(channels, fine)
        self.decoder = residual_blocks(fine, blocks)
        self.head = silent(conv(fine, SIGNALS))
        self.second_look = Look(channels=fine, blocks=blocks, taps=TAPS)
        self.last_look = Look(channels=fine, blocks=blocks, taps=FINE_TAPS, extra=2)
        self.summary = conv(channels, channels // 2, 1)
        self.exposure_head = conv(channels, 1, 1)

    def forward(self, frames: Tensor, *, trace: Trace | None = None) -> Features:
        frames = frames.float().contiguous()
        previous, frame, following = frames.split(3, dim=1)
        ahead, behind = following - frame, previous - frame
        lit_ahead, lit_behind = brightness(ahead), brightness(behind)
        overlay = self.overlays(brightness(frame), lit_ahead, lit_behind)
        hidden = hidden_share(overlay.detach())
        # From here on, overlays are out of the picture.
        halves = fill_in(frames, hidden)
        half_previous, half_frame, half_following = halves.split(3, dim=1)
        picture = mix(frame, up(half_frame), hidden)
        grey, half_grey = luma(picture), luma(half_frame)

        estimates, motion_state = self.motion(halves)
        flows = estimates[-1].detach().contiguous()
        changes = box(shrink(torch.cat([luma(ahead * ahead), luma(behind * behind)]), FLOW_SCALE), 5)
        real = changes / (changes + 1e-8)
        path = straighten(flows, real)
        active = activity(torch.add(*changes.chunk(2)))

        half_path = 2 * enlarge(path, 2)
        steps, slopes = read_path(half_grey, half_path[:, :2], half_path[:, 2:])
        neighbours = torch.cat([half_following, half_previous])
        aligned = warp(neighbours, 2 * enlarge(flows, 2), "border")
        loose = unexplained(half_frame, neighbours, aligned, real)
        neighbours, aligned = luma(neighbours), luma(aligned)
        # What a deblurring filter can be made of. Each is zero wherever the picture does not change.
        differences = steps + [other - half_grey for other in (*aligned.chunk(2), *neighbours.chunk(2))]
        signals = torch.cat(differences, dim=1)
        fine = self.stem(squash(16 * torch.cat([signals, half_grey - smooth(half_grey)], dim=1)))
        cues = torch.cat(
            [blur_cues(grey, signals, slopes, path[:, :2], path[:, 2:], 2), torch.mul(*real.chunk(2))], dim=1
        )
        features = self.join(torch.cat([self.reduce(fine), motion_state, cues.to(fine.dtype)], dim=1))
        features = self.bolstering(self.context(features))

        decoded = self.decoder(fine + self.widen(features))
        weights = enlarge((self.head(decoded).float() * active).contiguous(), 2)
        correction = weighted_sum(weights[:, :-2], differences[:-2])
        correction, decoded, _ = self.second_look(half_grey, correction, half_path, decoded, active)
        correction, _, over_time = self.last_look(
            grey, enlarge(correction, 2), FLOW_SCALE * enlarge(path, FLOW_SCALE), up(decoded), up(active)
        )
        sharp = picture + correction + weighted_sum(enlarge(weights[:, -2:] + over_time, 2), [ahead, behind])

        if trace is not None:
            trace["overlay"] = overlay
            trace["exposure"] = 0.75 + 0.5 * self.exposure_head(features).float()
            for step, estimate in enumerate(estimates):
                trace[f"ahead{step}"], trace[f"behind{step}"] = estimate.chunk(2)
        return {
            "frame": frame,
            "to_next": ahead,
            "to_previous": behind,
            "sharp": sharp,
            "hidden": hidden,
            "loose": loose,
            "blobs": find_blobs(half_frame, loose),
            "kept": kept_share(overlay.detach()),
            "fading": fading(lit_ahead, lit_behind),
            "flow": side_by_side(estimates[-1]),
            "features": self.summary(features),
            "grey": torch.cat([shrink(luma(sharp), 2).detach(), half_grey, side_by_side(neighbours)], dim=1),
            "moving": active,
        }
