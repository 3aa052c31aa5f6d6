"""The generated hard cases as scenes to score: each kind clean and compressed, on two textures and at two speeds."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from demfi.evaluation.scenes import Scene, ScoredWindow
from demfi.footage.cases import FRAMES, KINDS, Case, clouds, shards
from demfi.footage.codec import through_h264

STRIDE = 2
CRF = 23
VARIANTS = ((clouds, 6, False), (shards, 14, False), (clouds, 14, True), (shards, 6, True))
"""The texture, the speed in pixels a frame, and whether the frames go through H.264."""


def case_windows(case: Case, compressed: bool) -> Iterator[ScoredWindow]:
    frames = [case.picture(time) for time in range(FRAMES)]
    frames = through_h264(frames, CRF) if compressed else frames
    for first in range(FRAMES - 3):
        sharp = [case.picture(first + 1 + step / STRIDE) for step in range(STRIDE + 1)]
        yield ScoredWindow(blurry=frames[first : first + 4], sharp=sharp, last=first == FRAMES - 4)


def case_scenes(seed: int = 0) -> list[Scene]:
    scenes = []
    for number, kind in enumerate(KINDS):
        for variant, (texture, speed, compressed) in enumerate(VARIANTS):
            case = kind(texture, np.random.default_rng([seed, number, variant]), speed)
            name = f"{kind.__name__} on {texture.__name__}" + f", CRF {CRF}" * compressed
            windows = partial(case_windows, case, compressed)
            scenes.append(Scene(name=name, stride=STRIDE, windows=windows, region=case.region, deblurs=False))
    return scenes
