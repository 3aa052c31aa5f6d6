"""`demfi calibrate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from demfi.cli import options


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the bundle and its report.")],
    videos: Annotated[
        list[Path] | None, typer.Argument(metavar="VIDEO...", help="Footage like that which you will restore.")
    ] = None,
    precision: Annotated[
        Literal["fp16", "int8", "fp8"] | None, typer.Option(help="What to lower the model to.", show_default="int8")
    ] = None,
    min_psnr: Annotated[
        float | None, typer.Option(metavar="DB", help="The quality budget, against FP32.", show_default="52")
    ] = None,
    method: Annotated[
        Literal["minmax", "percentile", "mse"] | None, typer.Option(help="How scales are chosen.", show_default="mse")
    ] = None,
    samples: Annotated[int, typer.Option(help="Patches to take from the footage; a third are held out.")] = 48,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Reuse an earlier calibration.json. Without videos, nothing is measured."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Fix the bundle's frame size.", show_default="any size")
    ] = None,
    model: options.Model = None,
    boosts: options.Boosts = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a bundle that is already in DIR.")] = False,
) -> None:
    """Lower a model to FP16, INT8 or FP8 within a quality budget, measured on your footage. Needs no GPU."""
    from demfi.calibration.calibrate import calibrate
    from demfi.calibration.summary import CHART, REPORT, summary
    from demfi.loading.model_files import ModelFiles

    frame_size = options.parse_size(size) if size else None
    bundle, result = calibrate(
        ModelFiles(model, boosts=boosts).bundle,
        videos or [],
        out,
        precision=precision,
        method=method,
        min_psnr_db=min_psnr,
        samples=samples,
        table=table,
        size=frame_size,
        overwrite=overwrite,
    )
    print(bundle, *summary(result), f"Each layer: {out / REPORT} and {out / CHART}", sep="\n")
