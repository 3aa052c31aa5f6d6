"""`demfi run`."""

import json
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, ClassVar

import typer

from demfi.cli.grouped_help import GroupedCommand
from demfi.cli.options import Backend, Boosts, Device, MaxMemory, Model, Precision
from demfi.cli.video_options import (
    Deblur,
    Deinterlace,
    Factor,
    Format,
    Fps,
    InputFps,
    KeepOriginals,
    KeepRepeats,
    Overwrite,
    Pulldown,
    SlowMotion,
    Speed,
    Start,
    interruptible,
)
from demfi.errors import DemfiError


class Command(GroupedCommand):
    headings: ClassVar[dict[str, str]] = {
        "factor": "Common options",
        "file_format": "Output",
        "slow_motion": "Motion",
        "input_fps": "Input",
        "model": "Network",
        "workers": "Several GPUs or machines",
    }


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="IN...",
            help="A video, a folder of images, or - for Y4M. Or a batch: several videos, or a folder of them.",
        ),
    ],
    out: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="A video, - for Y4M, or a folder (end it in /) for images or for several videos."
        ),
    ],
    factor: Factor = None,
    fps: Fps = None,
    speed: Speed = None,
    deblur: Deblur = None,
    start: Start = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Where to stop.")] = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and write nothing.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a summary with each stage's time; on stderr if OUT is -.")
    ] = False,
    file_format: Format = None,
    codec: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="h264, hevc, av1, vp9, prores, dnxhr, ffv1, or an encoder: hevc_nvenc."),
    ] = None,
    crf: Annotated[
        float | None, typer.Option(help="Quality; lower is better.", show_default="visually lossless")
    ] = None,
    lossless: Annotated[bool, typer.Option("--lossless", help="Encode without loss.")] = False,
    encoder_option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="For the encoder, such as preset=slow. May be repeated."),
    ] = None,
    slow_motion: SlowMotion = False,
    keep_originals: KeepOriginals = False,
    keep_repeats: KeepRepeats = False,
    cuts: Annotated[bool, typer.Option(help="Find cuts, and never mix two shots.")] = True,
    input_fps: InputFps = None,
    deinterlace: Deinterlace = None,
    pulldown: Pulldown = True,
    accept_damage: Annotated[bool, typer.Option("--accept-damage", help="Use what decodes of a damaged file.")] = False,
    model: Model = None,
    backend: Backend = "auto",
    device: Device = None,
    boosts: Boosts = None,
    precision: Precision = None,
    max_memory: MaxMemory = None,
    threads: Annotated[
        int | None,
        typer.Option(help="CPU threads each for decoder, network and encoder.", show_default="every core"),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check a sample of the frames against a reference backend.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(help="Share the work between this many GPUs or processes, with Ray.")
    ] = None,
    ray_address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run on this Ray cluster.")] = None,
) -> None:
    """Deblur a video and raise its frame rate. If it is stopped, the same command continues it."""
    with interruptible("finished segments are kept, and the same command continues from them"):
        from demfi.cli.progress import Display
        from demfi.job.batch import batch_pairs, expand, run_all, total
        from demfi.job.destination import names_folder
        from demfi.job.dry_run import describe
        from demfi.job.job import Job
        from demfi.job.options import Options
        from demfi.job.process import open_executor
        from demfi.job.progress import Result
        from demfi.job.worker import Worker

        options = Options.parse(
            {
                "factor": factor,
                "fps": fps,
                "speed": speed,
                "deblur": deblur,
                "keep_repeats": keep_repeats,
                "pulldown": pulldown,
                "format": file_format,
                "slow_motion": slow_motion,
                "keep_originals": keep_originals,
                "start": start,
                "end": end,
                "codec": codec,
                "crf": crf,
                "lossless": lossless,
                "encoder_options": dict(map(_key_and_value, encoder_option or [])),
                "input_fps": input_fps,
                "cuts": cuts,
                "deinterlace": deinterlace,
                "accept_damage": accept_damage,
                "overwrite": overwrite,
                "model": model,
                "backend": backend,
                "device": device,
                "boosts": boosts,
                "precision": precision,
                "max_memory": max_memory,
                "threads": threads,
                "verify": verify,
            }
        )
        if dry_run and as_json:
            raise DemfiError("--json sums up a run, and --dry-run makes none; give one of them")
        results: list[Result] = []
        executor = Worker(options.model) if dry_run else open_executor(options.model, workers, ray_address)

        def run(src: str, dst: str) -> None:
            with Display() as display:
                job = Job(src, dst, options, display)
                if dry_run:
                    assert isinstance(executor, Worker)
                    lines = describe(job, executor)
                    display.close()
                    print(*(f"{heading:<9} {line}" for heading, line in lines), sep="\n")
                    return
                if names_folder(dst) and Path(src).is_file() and not options.format:
                    # A shell passes a pattern with one match on as a plain name, so the two look the same here.
                    _say(f"writing images into {dst}; for a video, name the file, or pass --format mp4")
                results.append(result := job.run(executor))
            _say(f"wrote {job.destination.name}: {result.frames} frames in {result.seconds:.1f} s")

        with closing(executor):
            pairs = batch_pairs(sources, out, options.format)
            if pairs is None:
                run(expand(sources)[0], out)
                if as_json:
                    print(json.dumps(asdict(results[0])), file=sys.stderr if out == "-" else sys.stdout)
                return
            executor.engine()  # A model that does not load is one failure, not one for each video.
            summary = run_all(pairs, run)
    for line in summary.lines():
        _say(line)
    if as_json:
        print(json.dumps(asdict(total(results)) | asdict(summary)))
    if summary.failed:
        raise typer.Exit(2)


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise DemfiError(f"--encoder-option is {text!r}; write it as KEY=VALUE, such as preset=slow")
    return key.strip().lstrip("-"), value


def _say(line: str) -> None:
    print(line, file=sys.stderr)
