"""Averages scores as the paper does, over each scene's frames and then over scenes, and lays them out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from statistics import fmean
from typing import Any

from demfi import records
from demfi.errors import DemfiError
from demfi.evaluation.protocol import METHODS, METRICS, Score

FORMAT_VERSION = 1

Means = dict[str, dict[str, float]]
"""By method, then by metric."""

PARTS: dict[str, Callable[[Fraction], bool]] = {
    "deblurring": lambda t: t == 0,
    "interpolation": lambda t: t > 0,
    "average": lambda t: True,
}
TITLES = {"psnr": "PSNR", "ssim": "SSIM", "tof": "tOF"}
DECIMALS = {"psnr": 2, "ssim": 4, "tof": 3}


def check_replaceable(scores: Path, chart: Path) -> None:
    """Refuse to replace files of these names that an earlier evaluation did not write."""
    try:
        ours = {"format_version", "run", "scores"} <= records.read_json(scores.read_bytes(), what=str(scores)).keys()
    except (OSError, DemfiError):
        ours = False
    for file in (scores, chart):
        if file.exists() and not ours:
            raise DemfiError(f"{file} was not written by demfi eval, and would be lost; use another --out")


def means(scores: Sequence[Score]) -> Means:
    groups: defaultdict[tuple[str, str], defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        groups[score.method, score.metric][score.scene].append(score.value)
    return {
        method: {
            metric: fmean(map(fmean, groups[method, metric].values())) for metric in METRICS if groups[method, metric]
        }
        for method in METHODS
    }


def breakdown(scores: Sequence[Score]) -> dict[str, Any]:
    parts = {name: [score for score in scores if belongs(score.t)] for name, belongs in PARTS.items()}
    times = sorted({score.t for score in scores})
    by_t = {str(t): means([score for score in scores if score.t == t]) for t in times}
    return {name: means(part) for name, part in parts.items() if part} | {"by_t": by_t}


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """For each factor, such as "x8": the breakdown over all scenes, with each scene's own under `scenes`."""
    summary = {}
    for factor in sorted({score.factor for score in scores}):
        own = [score for score in scores if score.factor == factor]
        names = dict.fromkeys(score.scene for score in own)
        scenes = {name: breakdown([score for score in own if score.scene == name]) for name in names}
        summary[f"x{factor}"] = breakdown(own) | {"scenes": scenes}
    return summary


def cells(row: Means, shown: Sequence[str]) -> Iterator[str]:
    for metric in shown:
        model, faded, digits = row["model"][metric], row["cross_fade"][metric], DECIMALS[metric]
        yield from (f"{model:.{digits}f}", f"{faded:.{digits}f}", f"{model - faded:+.{digits}f}")


def table(summary: dict[str, Any]) -> str:
    """Each metric has three columns: the model's score, a cross-fade's, and the first less the second."""
    groups: list[list[list[str]]] = []
    for factor, result in summary.items():
        shown = list(result["average"]["model"])
        header = [factor, *(title for metric in shown for title in (TITLES[metric], "fade", "change"))]
        groups.append([header, *([part, *cells(result[part], shown)] for part in PARTS if part in result)])
        groups.append([[name, *cells(scene["average"], shown)] for name, scene in result["scenes"].items()])
        if len(result["by_t"]) > 2:
            groups.append([[f"t = {t}", *cells(row, shown)] for t, row in result["by_t"].items()])
    width = max(len(row[0]) for group in groups for row in group)
    return "\n\n".join(
        "\n".join(name.ljust(width) + "".join(cell.rjust(8) for cell in row) for name, *row in group)
        for group in groups
    )
