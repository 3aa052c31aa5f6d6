"""Options that `run` and `preview` share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Factor = Annotated[
    int | None,
    typer.Option("--factor", help="Output frames for each input frame, 1 to 64. 1 only deblurs.", show_default="2"),
]
Fps = Annotated[
    str | None, typer.Option("--fps", metavar="RATE", help="A constant rate instead, such as 60 or 60000/1001.")
]
SlowMotion = Annotated[
    bool,
    typer.Option("--slow-motion", help="Play at the input's rate, with the audio and subtitles stretched to match."),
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
