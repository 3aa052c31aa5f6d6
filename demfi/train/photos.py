"""Training clips from a folder of photos."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from demfi.errors import DemfiError
from demfi.footage.blur import expose
from demfi.footage.sampling import visible_files
from demfi.train.clips import STRIDE, Clip
from demfi.train.overlays import draw_cartoon
from demfi.train.scenes import RenderedScene

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
LONGEST_SIDE = 1600
SAMPLES = 11
"""Sharp frames in one exposure. At 11/8 of an interval that is the published blur."""


@lru_cache(maxsize=256)
def read_photo(path: Path) -> Tensor:
    try:
        with Image.open(path) as stored:
            photo = ImageOps.exif_transpose(stored)
    except OSError as error:
        raise DemfiError(f"{path} cannot be read as a photo ({error}); remove or replace it") from error
    if photo.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    photo = photo.convert("RGB")
    photo.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return torch.from_numpy(np.array(photo)).permute(2, 0, 1)


class Photos:
    def __init__(
        self, *, path: Path, exposures: tuple[float, ...], linear_light: float, max_speed: float, cartoons: float = 0.0
    ) -> None:
        files = visible_files(path, SUFFIXES)
        if not files:
            raise DemfiError(f"{path} holds no photos; give a folder of {', '.join(SUFFIXES)} files")
        for file in files:  # A bad file stops the run now, not hours into it.
            read_photo(file)
        self.files = files
        self.exposures = exposures
        self.linear_light = linear_light
        self.max_speed = max_speed
        self.cartoons = cartoons

    def clip(self, index: int, random: np.random.Generator, size: int) -> Clip:
        drawn = self.cartoons and random.random() < self.cartoons

        def pick_photo() -> Tensor:
            if drawn:
                return draw_cartoon(random, 3 * size)
            return read_photo(self.files[random.integers(len(self.files))])

        scene = RenderedScene(random, pick_photo, size=size, max_speed=self.max_speed)
        exposure = float(random.choice(self.exposures))
        linear_light = random.random() < self.linear_light
        offsets = (torch.arange(SAMPLES) - SAMPLES // 2) * exposure / SAMPLES
        wanted = torch.cat([*(frame + offsets for frame in (-1, 0, 1, 2)), torch.arange(STRIDE + 1) / STRIDE])
        times, where = torch.unique(wanted, return_inverse=True)
        frames = scene.frames(times)
        exposed, sharp = where.split([4 * SAMPLES, STRIDE + 1])
        return Clip(
            blurry=torch.stack([expose(frames[part], linear_light=linear_light) for part in exposed.chunk(4)]),
            sharp=frames[sharp].round().to(torch.uint8),
            flows=torch.cat([scene.flow(0, 1), scene.flow(1, 0), scene.flow(0, -1), scene.flow(1, 2)]),
            exposure=exposure,
        )
