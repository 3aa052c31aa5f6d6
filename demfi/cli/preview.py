"""`demfi preview`."""

import sys
from typing import Annotated

import typer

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


def command(
    source: Annotated[str, typer.Argument(metavar="IN", help="A video, or a folder of images or of videos.")],
    out: Annotated[
        str | None, typer.Argument(metavar="[OUT]", help="Where to write it.", show_default="NAME.preview.mp4, here")
    ] = None,
    start: Start = None,
    seconds: Annotated[str, typer.Option(metavar="TIME", help="How much of the input to show.")] = "3",
    factor: Factor = None,
    fps: Fps = None,
    speed: Speed = None,
    deblur: Deblur = None,
    slow_motion: SlowMotion = False,
    keep_originals: KeepOriginals = False,
    keep_repeats: KeepRepeats = False,
    file_format: Format = None,
    input_fps: InputFps = None,
    pulldown: Pulldown = True,
    deinterlace: Deinterlace = None,
    overwrite: Overwrite = False,
    model: Model = None,
    backend: Backend = "auto",
    device: Device = None,
    boosts: Boosts = None,
    precision: Precision = None,
    max_memory: MaxMemory = None,
) -> None:
    """Render a few seconds from the middle of a video, before and after side by side."""
    with interruptible("no preview was written"):
        from demfi.cli.progress import Display
        from demfi.job.preview import default_name, preview

        out = out or default_name(source, file_format)
        with Display() as display:
            result = preview(
                source,
                out,
                seconds=seconds,
                progress=display,
                start=start,
                factor=factor,
                fps=fps,
                speed=speed,
                deblur=deblur,
                keep_repeats=keep_repeats,
                pulldown=pulldown,
                format=file_format,
                slow_motion=slow_motion,
                keep_originals=keep_originals,
                input_fps=input_fps,
                deinterlace=deinterlace,
                overwrite=overwrite,
                model=model,
                backend=backend,
                device=device,
                boosts=boosts,
                precision=precision,
                max_memory=max_memory,
            )
    print(f"wrote {out}: {result.frames} frames, before on the left and after on the right", file=sys.stderr)
