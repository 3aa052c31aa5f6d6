"""Options that `run` and `preview` share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Factor = Annotated[
    str | None,
    typer.Option(
        "--factor",
        metavar="N",
        help="Multiply the frame rate, by 1 to 64, such as 2.5. 1 only deblurs.",
        show_default="2",
    ),
]
Fps = Annotated[
    str | None, typer.Option("--fps", metavar="RATE", help="A constant rate instead, such as 60 or 60000/1001.")
]
Speed = Annotated[
    str | None,
    typer.Option(
        "--speed", metavar="S", help="Play at this speed, such as 0.4, 40% or 2/5. By itself it keeps the input's rate."
    ),
]
Deblur = Annotated[
    str | None, typer.Option("--deblur", metavar="A", help="How much of the blur to remove, 0 to 1.", show_default="1")
]
KeepRepeats = Annotated[
    bool, typer.Option("--keep-repeats", help="Leave repeated frames in place, as in animation on twos.")
]
Pulldown = Annotated[
    bool, typer.Option("--pulldown/--no-pulldown", help="Find and undo 3:2 pulldown, by which film is put on video.")
]
Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="TYPE",
        help="For a folder as OUT: png, tiff, dpx, exr or jpg for images, or mp4, mov, mkv and so on for videos.",
    ),
]
SlowMotion = Annotated[
    bool,
    typer.Option("--slow-motion", help="Play the new frames at the input's rate: --factor 4 is then 25% speed."),
]
KeepOriginals = Annotated[
    bool, typer.Option("--keep-originals", help="Pass the input's frames through, not deblurred.")
]
Start = Annotated[str | None, typer.Option("--start", metavar="TIME", help="Where to begin, such as 12.5 or 1:30.")]
InputFps = Annotated[
    str | None,
    typer.Option(
        "--input-fps", metavar="RATE", help="The rate of images, a pipe or a raw stream.", show_default="30 for images"
    ),
]
Deinterlace = Annotated[
    bool | None,
    typer.Option("--deinterlace/--no-deinterlace", help="Overrule a wrong flag.", show_default="as the video says"),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace OUT if it exists.")]


@contextmanager
def interruptible(advice: str) -> Iterator[None]:
    """Turn Ctrl-C into one line."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"demfi: interrupted; {advice}", file=sys.stderr)
        raise typer.Exit(130) from None
