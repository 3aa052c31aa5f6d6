import dataclasses
import importlib.util
import json
import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from demfi.cli.options import Backend, Boosts, Device, MaxMemory, Model, Precision
from demfi.errors import DemfiError

log = logging.getLogger(__name__)


class MetricName(StrEnum):
    psnr = "psnr"
    ssim = "ssim"
    tof = "tof"


def command(
    data: Annotated[
        Path | None,
        typer.Argument(help="A sharp video, a folder of them, or a folder that holds test/ and test_blur/."),
    ] = None,
    cases: Annotated[
        bool,
        typer.Option("--cases", help="Instead of DATA, score generated overlays, fences, fades and small objects."),
    ] = False,
    clips: Annotated[Path | None, typer.Option(help="A TOML list of the videos in DATA, with their settings.")] = None,
    start: Annotated[int | None, typer.Option(help="Each video's first scored frame.", show_default="0")] = None,
    count: Annotated[int | None, typer.Option(help="Frames of each video.", show_default="all")] = None,
    long_side: Annotated[
        int | None, typer.Option(help="Shrink videos to this many pixels.", show_default="as stored")
    ] = None,
    stride: Annotated[int | None, typer.Option(help="Sharp frames for each blurry one.", show_default="8")] = None,
    exposure: Annotated[
        float | None,
        typer.Option(help="In blurry frame intervals: 0 is sharp, 0.5 a 180-degree shutter.", show_default="1.375"),
    ] = None,
    factor: Annotated[
        list[int] | None, typer.Option(help="A factor to score; repeat for more.", show_default="2 and the stride")
    ] = None,
    metric: Annotated[
        list[MetricName] | None, typer.Option(help="A metric to compute; repeat for more.", show_default="all")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for scores.json and scores.png.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")] = False,
    model: Model = None,
    backend: Backend = "auto",
    device: Device = None,
    boosts: Boosts = None,
    precision: Precision = None,
    max_memory: MaxMemory = None,
) -> None:
    """Score a model against sharp footage by the paper's protocol, beside a cross-fade."""
    from demfi.evaluation.cases import case_scenes
    from demfi.evaluation.protocol import METRICS, choose_factors, evaluate
    from demfi.evaluation.scenes import find_scenes
    from demfi.evaluation.scores import FORMAT_VERSION, check_replaceable, summarise, table
    from demfi.files import atomic_path
    from demfi.loading.load import load

    given = {"start": start, "count": count, "long_side": long_side, "stride": stride, "exposure": exposure}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if cases and (data or clips or options):
        other = "DATA" if data else "--" + next(iter(options), "clips").replace("_", "-")
        raise DemfiError(f"--cases makes its own scenes; leave out {other}")
    if not cases and not data:
        raise DemfiError("there is nothing to score; give DATA, or --cases")
    scenes = find_scenes(data, clip_list=clips, **options) if data else case_scenes()
    factors = choose_factors(scenes, factor or ())
    wanted = [name for name in METRICS if not metric or name in metric]
    if "tof" in wanted and not importlib.util.find_spec("cv2"):
        if metric:
            raise DemfiError("tOF needs OpenCV; install demfi with the `train` extra")
        log.warning("Leaving out tOF, which needs OpenCV from the `train` extra")
        wanted.remove("tof")
    if out:
        check_replaceable(out / "scores.json", out / "scores.png")
        out.mkdir(parents=True, exist_ok=True)

    with load(model, backend, boosts, device=device, precision=precision, max_memory=max_memory) as restorer:
        summary = summarise(evaluate(restorer, scenes, factors=factors, wanted=wanted))
        info = restorer.info
    blur = {scene.name: dataclasses.asdict(scene.blur) for scene in scenes if scene.blur}
    document = {"format_version": FORMAT_VERSION, "run": dataclasses.asdict(info), "clips": blur, "scores": summary}
    text = json.dumps(document, indent=2)
    typer.echo(text if as_json else table(summary))
    if out:
        with atomic_path(out / "scores.json") as scratch:
            scratch.write_text(text + "\n")
        if importlib.util.find_spec("matplotlib"):
            from demfi.evaluation.plot import save_plot

            save_plot(summary, out / "scores.png")
        else:
            log.warning("Leaving out scores.png, which needs Matplotlib from the `train` extra")
