"""A chart of an evaluation: each metric by t and by scene."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from demfi.evaluation.scores import TITLES
from demfi.files import atomic_path

STYLES = {"model": ("model", "tab:blue"), "cross_fade": ("cross-fade", "tab:gray")}
UNITS = {"psnr": " (dB)", "ssim": "", "tof": " (px, lower is better)"}


def save_plot(summary: dict[str, Any], path: Path) -> None:
    """Draws the highest factor."""
    factor, result = list(summary.items())[-1]
    shown, scenes = list(result["average"]["model"]), result["scenes"]
    figure = Figure(figsize=(max(11, 6 + 0.3 * len(scenes)), 1 + 2.6 * len(shown)), layout="constrained")
    for metric, (by_t, by_scene) in zip(shown, figure.subplots(len(shown), 2, squeeze=False), strict=True):
        for method, (label, colour) in STYLES.items():
            values = [row[method][metric] for row in result["by_t"].values()]
            by_t.plot(list(result["by_t"]), values, "o-", label=label, color=colour)
            by_scene.plot([scene["average"][method][metric] for scene in scenes.values()], "o", color=colour)
        by_t.set(xlabel="t (0 is deblurring)", ylabel=TITLES[metric] + UNITS[metric])
        by_scene.set_xticks(np.arange(len(scenes)), scenes, rotation=20, ha="right", parse_math=False)
        for axes in (by_t, by_scene):
            axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.axes[0].set_title(f"{factor}, by t")
    figure.axes[1].set_title(f"{factor}, by scene")
    with atomic_path(path) as scratch:
        figure.savefig(scratch)
