"""From a clip to a training sample."""

import io
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from demfi.footage.codec import through_h264
from demfi.train.clips import Clip
from demfi.train.overlays import draw_overlay
from demfi.train.recipe import Augmentation

H264_OVER_OVERLAYS = 5
"""How much likelier H.264 is where there is an overlay, which is hardest to find after it."""


class TrainingSample(NamedTuple):
    """Pictures are float RGB in [0, 1]. A batch has one more leading axis."""

    frames: Tensor
    """(12, S, S)"""
    t: Tensor
    targets: Tensor
    """(3, 3, S, S): S0, St and S1."""
    flows: Tensor
    """As in `Clip`. NaN where the motion is not known."""
    exposure: Tensor
    overlay: Tensor
    """(2, S, S): 1 where an overlay covers B0, and B1."""


def make_sample(clip: Clip, random: np.random.Generator, settings: Augmentation) -> TrainingSample:
    steps, size = len(clip.sharp) - 1, clip.sharp.shape[-1]
    step = int(random.integers(1, steps))
    pictures = torch.cat([clip.blurry, clip.sharp[[0, step, steps]]]) / 255
    flows = torch.full((8, size // 4, size // 4), torch.nan) if clip.flows is None else clip.flows
    flows = flows.unflatten(0, (4, 2)).clone()

    if settings.flips:
        for axis in (0, 1):
            if random.random() < 0.5:
                pictures, flows = pictures.flip(-1 - axis), flows.flip(-1 - axis)
                flows[:, axis] *= -1
        if random.random() < 0.5:
            pictures, flows, step = pictures[[3, 2, 1, 0, 6, 5, 4]], flows[[1, 0, 3, 2]], steps - step
    if settings.transpose and random.random() < 0.5:
        pictures, flows = pictures.transpose(-1, -2), flows.transpose(-1, -2).flip(1)
    if random.random() < settings.colour:
        pictures = _recolour(pictures, random)
    if settings.fades and random.random() < settings.fades:
        pictures = _fade(pictures, step / steps, random)
    overlay = torch.zeros(2, size, size)
    if settings.overlays and random.random() < settings.overlays:
        pictures, overlay = _add_overlay(pictures, step / steps, random)

    clean, targets = pictures[:4], pictures[4:]
    frames = clean
    if random.random() < settings.noise:
        noise = random.standard_normal((4, random.choice([1, 3]), size, size), dtype=np.float32)
        frames = frames + torch.from_numpy(noise) * random.uniform(0, 3 / 255)
    frames = (frames.clamp(0, 1) * 255).round() / 255
    if random.random() < settings.compression:
        quality = int(random.integers(60, 96))
        frames = torch.stack([_compress(frame, quality) for frame in frames])
    elif settings.h264 and random.random() < settings.h264 * (H264_OVER_OVERLAYS if overlay.any() else 1):
        stored = (frames * 255).round().byte().permute(0, 2, 3, 1).numpy()
        frames = (
            torch.from_numpy(np.stack(through_h264(list(stored), int(random.integers(15, 28))))).movedim(3, 1) / 255
        )
    # Grain stays in S0 and S1: the network learns neither to amplify it nor to repaint frames that are sharp.
    targets[[0, 2]] += (frames - clean)[1:3]
    if random.random() < settings.shot_ends:
        outer, inner, flow = (0, 1, 2) if random.random() < 0.5 else (3, 2, 3)
        frames[outer], flows[flow] = frames[inner], 0
    return TrainingSample(
        frames=frames.flatten(0, 1).contiguous(),
        t=torch.tensor(step / steps),
        targets=targets.contiguous(),
        flows=flows.flatten(0, 1),
        exposure=torch.tensor(clip.exposure),
        overlay=overlay,
    )


def _recolour(pictures: Tensor, random: np.random.Generator) -> Tensor:
    """Only changes that commute with averaging, so that the blur stays true."""
    gain = random.uniform(0.35, 1)
    pictures = pictures[:, random.permutation(3).tolist()] * gain + random.uniform(0, 1 - gain)
    return 1 - pictures if random.random() < 0.2 else pictures


def _fade(pictures: Tensor, t: float, random: np.random.Generator) -> Tensor:
    """To or from black or white, at a steady rate."""
    first, last = random.permutation([1, random.uniform(0, 0.9)])
    gains = first + (last - first) * (torch.tensor([-1, 0, 1, 2, 0, t, 1]).reshape(-1, 1, 1, 1) + 1) / 3
    return pictures * gains + (1 - gains) * (random.random() < 0.25)


def _add_overlay(pictures: Tensor, t: float, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Now and then it appears or goes within the window, as a subtitle does. Returns `TrainingSample.overlay` too."""
    colours, opacity = draw_overlay(random, pictures.shape[-1]).split([3, 1])
    shown = torch.ones(4)
    if random.random() < 0.2:
        shown[slice(random.integers(1, 3)) if random.random() < 0.5 else slice(random.integers(2, 4), 4)] = 0
    shown = torch.cat([shown, torch.lerp(shown[1], shown[2], torch.tensor([0, t, 1]))]).reshape(-1, 1, 1, 1)
    return pictures + shown * (colours - opacity * pictures), shown[1:3, 0] * (3 * opacity).clamp(max=1)


def _compress(frame: Tensor, quality: int) -> Tensor:
    stored = io.BytesIO()
    Image.fromarray((frame * 255).round().byte().permute(1, 2, 0).numpy()).save(stored, "JPEG", quality=quality)
    return torch.from_numpy(np.array(Image.open(stored))).permute(2, 0, 1) / 255
