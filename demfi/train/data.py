"""The data set: a recipe's sources, mixed. A sample depends only on the seed and its own number."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch.utils.data import Dataset

from demfi.errors import DemfiError
from demfi.train.augment import TrainingSample, make_sample
from demfi.train.clips import Clip, ClipSource
from demfi.train.photos import Photos
from demfi.train.recipe import Augmentation, SourceSettings

if TYPE_CHECKING:
    from demfi.train.footage import Videos


def _located(settings: SourceSettings, root: Path) -> Path:
    path = root / Path(settings.path).expanduser()
    if not path.exists():
        raise DemfiError(f"{path} does not exist; point --data at the folder that holds the recipe's {settings.kind}")
    return path


def open_source(settings: SourceSettings, root: Path) -> ClipSource:
    if settings.kind == "photos":
        return Photos(
            path=_located(settings, root),
            exposures=settings.exposures,
            linear_light=settings.linear_light,
            max_speed=settings.max_speed,
            cartoons=settings.cartoons,
        )
    from demfi.train.footage import Folders

    if settings.kind == "folders":
        return Folders(path=_located(settings, root), split=settings.split)
    return open_videos(settings, root)


def open_videos(settings: SourceSettings, root: Path) -> "Videos":
    from demfi.train.footage import Videos

    return Videos(
        path=_located(settings, root),
        stride=settings.stride,
        exposures=settings.exposures,
        linear_light=settings.linear_light,
        long_sides=settings.long_sides,
        prefer_motion=settings.prefer_motion,
        hold_out=settings.hold_out,
        split=settings.split,
    )


class Samples(Dataset[TrainingSample]):
    def __init__(
        self, *, sources: Sequence[SourceSettings], root: Path, crop: int, augmentation: Augmentation, seed: int
    ) -> None:
        self.settings = sources
        self.sources = [open_source(settings, root) for settings in sources]
        shares = np.array([settings.share for settings in sources])
        self.shares = shares / shares.sum()
        self.crop = crop
        self.augmentation = augmentation
        self.seed = seed
        self.pooled: dict[tuple[int, int], Clip] = {}

    def __getitem__(self, index: int) -> TrainingSample:
        random = np.random.default_rng([self.seed, len(self.sources), index, 1])
        source = int(random.choice(len(self.sources), p=self.shares))
        if pool := self.settings[source].pool:
            key = source, int(random.integers(pool))
            if key not in self.pooled:
                self.pooled[key] = self.clip(*key)
            clip = self.pooled[key]
        else:
            clip = self.clip(source, index)
        return make_sample(clip, random, self.augmentation)

    def clip(self, source: int, index: int) -> Clip:
        return self.sources[source].clip(index, np.random.default_rng([self.seed, source, index]), self.crop)
