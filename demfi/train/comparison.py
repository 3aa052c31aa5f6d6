"""Answers "did it help?": models side by side on the footage that training held out."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from statistics import median_high

import numpy as np

from demfi.evaluation.clip_list import LONGEST_EXPOSURE, ClipSettings
from demfi.evaluation.protocol import ScoredFrame, evaluate, restore
from demfi.evaluation.scenes import Scene, video_scenes
from demfi.evaluation.scores import breakdown
from demfi.files import atomic_path
from demfi.loading.load import load
from demfi.train.data import open_videos
from demfi.train.inspection import Panel, draw_sheet
from demfi.train.recipe import TrainingRecipe

WINDOWS = 4
"""Scored in each held-out clip."""

ROWS, PANEL_PX = 4, 384
NOTICEABLE_DB = 0.05
NEW = "new"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    clips: list[str]
    psnr: dict[str, dict[str, float]]
    """By model, then by part: deblurring, interpolation and their average."""

    def __str__(self) -> str:
        parts = list(self.psnr[NEW])
        lines = [f"Held out: {', '.join(self.clips)}", f"{'PSNR in dB':12}" + "".join(f"{part:>15}" for part in parts)]
        lines += [f"{name:12}" + "".join(f"{row[part]:15.2f}" for part in parts) for name, row in self.psnr.items()]
        return "\n".join([*lines, *(self.verdict(name) for name in list(self.psnr)[1:-1])])

    def verdict(self, other: str) -> str:
        gain = self.psnr[NEW]["average"] - self.psnr[other]["average"]
        if gain >= NOTICEABLE_DB:
            return f"It helped: the new model is {gain:.2f} dB better than the {other} model."
        if gain <= -NOTICEABLE_DB:
            return f"It did not help: the new model is {-gain:.2f} dB worse. Keep the {other} model."
        return f"It made no real difference: {gain:+.2f} dB against the {other} model."


def held_out_scenes(recipe: TrainingRecipe, root: Path) -> list[Scene]:
    """A stretch of each held-out clip, with the source's middle exposure and its largest size."""
    clips = []
    for source in recipe.held_out:
        exposure = min(median_high([value for value in source.exposures if value] or [0.0]), LONGEST_EXPOSURE)
        for path, frames in open_videos(source, root).stretches(WINDOWS):
            settings = ClipSettings(
                start=frames.start,
                count=len(frames),
                long_side=max(source.long_sides, default=None),
                stride=source.stride,
                exposure=exposure,
            )
            clips.append((path.name, path, settings))
    return video_scenes(clips)


def compare(scenes: list[Scene], models: Mapping[str, Path], picture: Path, *, device: str | None) -> Comparison:
    """The last of `models` is named `NEW`. The picture shows a new frame of each, where a cross-fade is worst."""
    psnr: dict[str, dict[str, float]] = {}
    frames: dict[str, list[ScoredFrame]] = {}
    windows = [next(scene.windows()) for scene in scenes[:ROWS]]
    for name, weights in models.items():
        with load(weights, "torch", device=device) as restorer:
            scores = [
                score
                for scene in scenes
                for score in evaluate(restorer, [scene], factors=[scene.stride], wanted=["psnr"])
            ]
            frames[name] = [
                next(restore(restorer, window, [Fraction(scene.stride // 2, scene.stride)]))
                for scene, window in zip(scenes, windows, strict=False)
            ]
        parts = {part: means for part, means in breakdown(scores).items() if part != "by_t"}
        for label, method in (("cross-fade", "cross_fade"), (name, "model")):
            psnr[label] = {part: means[method]["psnr"] for part, means in parts.items()}
    rows = []
    for index, frame in enumerate(frames[NEW]):
        outputs = {name: own[index].outputs["model"] for name, own in frames.items()}
        pictures = {"cross-fade": frame.outputs["cross_fade"], **outputs, "truth": frame.truth}
        cut = _hardest_part(frame.outputs["cross_fade"], frame.truth)
        rows.append([Panel(name, whole[cut]) for name, whole in pictures.items()])
    with atomic_path(picture) as scratch:
        draw_sheet(rows).save(scratch)
    return Comparison(clips=[scene.name for scene in scenes], psnr=psnr)


def _hardest_part(faded: np.ndarray, truth: np.ndarray) -> tuple[slice, slice]:
    error = np.square(faded.astype(np.float32) - truth).sum(axis=2)
    top, left = (int(np.convolve(error.sum(axis), np.ones(PANEL_PX), "valid").argmax()) for axis in (1, 0))
    top, left = (min(start, max(side - PANEL_PX, 0)) for start, side in zip((top, left), error.shape, strict=True))
    return np.s_[top : top + PANEL_PX, left : left + PANEL_PX]
