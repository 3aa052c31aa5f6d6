"""Training clips from real footage: high-frame-rate videos, or the authors' folders."""

import logging
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from demfi.errors import DemfiError
from demfi.footage.blur import expose
from demfi.footage.sampling import exposure_offsets, find_videos
from demfi.footage.scene_folders import read_images, read_scenes
from demfi.train.clips import Clip
from demfi.train.decoded import DecodedVideo, change, decode_once

log = logging.getLogger(__name__)

STILL_WEIGHT = 1e-3
"""What a place without change counts for when motion is preferred, so that still footage can be drawn too."""


def any_corner(frames: np.ndarray, random: np.random.Generator, size: int) -> tuple[int, int]:
    top, left = random.integers(np.maximum(np.array(frames.shape[1:3]) - size, 0) + 1)
    return int(top), int(left)


def moving_corner(before: np.ndarray, after: np.ndarray, random: np.random.Generator, size: int) -> tuple[int, int]:
    """The top and left of a crop around a point, which is drawn in proportion to how much it changes."""
    weights = change(before[::4, ::4], after[::4, ::4]) + STILL_WEIGHT
    point = 4 * np.array(divmod(random.choice(weights.size, p=weights.ravel() / weights.sum()), weights.shape[1]))
    corner = point - random.integers(size // 4, size - size // 4, 2)
    top, left = corner.clip(0, np.maximum(np.array(before.shape[:2]) - size, 0))
    return int(top), int(left)


def crop(frames: np.ndarray, corner: tuple[int, int], size: int) -> Tensor:
    """(N, H, W, 3) to (N, 3, size, size). A frame that is too small is continued by its mirror image."""
    top, left = corner
    cut = frames[:, top : top + size, left : left + size]
    cut = np.pad(cut, ((0, 0), (0, size - cut.shape[1]), (0, size - cut.shape[2]), (0, 0)), mode="symmetric")
    return torch.from_numpy(cut).permute(0, 3, 1, 2)


def split_windows(weights: list[np.ndarray], share: float, span: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each video's window weights for training, and for testing. No frame is in a window of both kinds."""
    usable = [index for index, own in enumerate(weights) if own.any()]
    train, test = [own.copy() for own in weights], [np.zeros_like(own) for own in weights]
    if len(usable) > 1:
        count = max(1, round(share * len(usable)))
        for index in (usable[(number + 1) * len(usable) // count - 1] for number in range(count)):
            train[index], test[index] = test[index], train[index]
        return train, test
    own = weights[usable[0]]
    border = min(round((1 - share) * len(own)), int(np.flatnonzero(own)[-1]))
    if border >= span and own[: border - span + 1].any():  # A shorter video has nothing to spare.
        train[usable[0]][border - span + 1 :], test[usable[0]][border:] = 0, own[border:]
    return train, test


class Videos:
    """Sharp videos, with blur synthesised from `stride` frames an interval. No clip spans a cut.

    Each clip draws one of `exposures`, in frame intervals, and one of `long_sides`; with none the size is as stored.
    `linear_light` is the share of clips averaged in linear light. `prefer_motion` draws windows and crops in
    proportion to how much changes in them, which suits fixed cameras. `hold_out` is the share of the videos that
    make the "test" `split`, and are left out of the "train" one; of a single video, it is the share of its frames.
    """

    def __init__(
        self,
        *,
        path: Path,
        stride: int,
        exposures: tuple[float, ...],
        linear_light: float,
        long_sides: tuple[int, ...],
        prefer_motion: bool,
        hold_out: float = 0.0,
        split: str = "train",
    ) -> None:
        if stride < 2:
            raise DemfiError(f"stride is {stride}; use 2 or more, so that there is a sharp frame between blurry ones")
        self.stride = stride
        self.linear_light = linear_light
        self.prefer_motion = prefer_motion
        self.exposed_frames = [round(exposure * stride) for exposure in exposures]
        self.margin = int(exposure_offsets(max(self.exposed_frames)).max())
        self.span = 3 * stride + 2 * self.margin + 1

        self.files = files = find_videos(path)
        self.videos = [decode_once(file, tuple(long_sides) or (None,)) for file in files]
        weights = [self.window_weights(video) for video in self.videos]
        unusable = [str(file) for file, own in zip(files, weights, strict=True) if not own.any()]
        if len(unusable) == len(files):
            raise DemfiError(
                f"no shot in {path} has the {self.span} frames that a window needs; "
                "give longer videos, or a smaller stride or exposure"
            )
        if unusable:
            log.warning("Left out, with no shot of %d frames: %s", self.span, ", ".join(unusable))
        if hold_out:
            weights = split_windows(weights, hold_out, self.span)[split == "test"]
        self.weights = weights
        self.first_frames = np.cumsum([0, *map(len, weights)])
        self.cumulative_weights = np.concatenate(weights).cumsum()

    def window_weights(self, video: DecodedVideo) -> np.ndarray:
        """The chance, unscaled, that a window starts at each frame."""
        weights = np.zeros(len(video.changes))
        moved = np.cumsum(video.changes)
        for first, end in pairwise([0, *video.cuts, len(weights)]):
            starts = np.arange(first, end - self.span + 1)
            b0 = starts + self.margin + self.stride
            weights[starts] = moved[b0 + self.stride] - moved[b0] + STILL_WEIGHT if self.prefer_motion else 1
        return weights

    def stretches(self, windows: int) -> list[tuple[Path, range]]:
        """In each video that is drawn from, the frames of the likeliest window and of those that follow it."""
        found = []
        for file, weights in zip(self.files, self.weights, strict=True):
            if weights.any():
                last = int(np.flatnonzero(weights)[-1])
                start = int(weights.argmax())
                found.append((file, range(start, min(last, start + (windows - 1) * self.stride) + self.span)))
        return found

    def clip(self, index: int, random: np.random.Generator, size: int) -> Clip:
        drawn = np.searchsorted(self.cumulative_weights, random.random() * self.cumulative_weights[-1], side="right")
        which = np.searchsorted(self.first_frames, drawn, side="right") - 1
        video, start = self.videos[which], drawn - self.first_frames[which]
        stored = video.frames(int(random.integers(len(video.sizes))))[start : start + self.span]
        centres = self.margin + self.stride * np.arange(4)
        if self.prefer_motion:
            corner = moving_corner(stored[centres[1]], stored[centres[2]], random, size)
        else:
            corner = any_corner(stored, random, size)
        frames = crop(stored, corner, size)
        exposed = self.exposed_frames[random.integers(len(self.exposed_frames))]
        offsets = exposure_offsets(exposed)
        linear_light = random.random() < self.linear_light
        return Clip(
            blurry=torch.stack([expose(frames[centre + offsets], linear_light=linear_light) for centre in centres]),
            sharp=frames[centres[1] : centres[2] + 1].contiguous(),
            exposure=exposed / self.stride,
        )


class Folders:
    """The authors' Adobe240 or GoPro data. As published, an epoch takes one random window from every scene."""

    def __init__(self, *, path: Path, split: str) -> None:
        self.scenes = read_scenes(path, split)

    def clip(self, index: int, random: np.random.Generator, size: int) -> Clip:
        epoch, place = divmod(index, len(self.scenes))
        scene = self.scenes[np.random.default_rng(epoch).permutation(len(self.scenes))[place]]
        window = scene.windows[random.integers(len(scene.windows))]
        blurry = [scene.blurry[number] for number in window]
        sharp = [scene.sharp[number] for number in range(window[1], window[2] + 1)]
        stored = read_images(blurry + sharp)
        frames = crop(stored, any_corner(stored, random, size), size).contiguous()
        return Clip(blurry=frames[:4], sharp=frames[4:])
