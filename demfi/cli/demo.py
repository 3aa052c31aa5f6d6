from pathlib import Path
from typing import Annotated

import typer

from demfi.cli.options import Backend, Boosts, Device, Model, Precision
from demfi.errors import DemfiError

DEFAULT_OUT = Path("demfi-demo.mp4")


def command(
    out: Annotated[Path, typer.Option(help="The before/after video.")] = DEFAULT_OUT,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
    model: Model = None,
    backend: Backend = "auto",
    device: Device = None,
    boosts: Boosts = None,
    precision: Precision = None,
) -> None:
    """Restore a built-in sample, and write a before/after video."""
    from demfi.demo import FACTOR, HEIGHT, WIDTH, is_demo_video, run_demo
    from demfi.loading.load import load

    if out.exists() and not overwrite and not (out == DEFAULT_OUT and is_demo_video(out)):
        raise DemfiError(f"{out} exists; choose another name, or add --overwrite")
    with load(model, backend, boosts, device=device, precision=precision) as net:
        result = run_demo(net, out)
        typer.echo(f"Backend  {net.info}")
    gain_db = result.psnr_db - result.cross_fade_psnr_db
    typer.echo(f"Speed    {result.frames_per_s:.1f} frames a second out, at {WIDTH}x{HEIGHT} and x{FACTOR}")
    typer.echo(f"Gain     {gain_db:+.2f} dB over a cross-fade ({result.psnr_db:.2f} dB against the true frames)")
    typer.echo(f"Video    {out}: before and after, slowed down")
