"""`demfi export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from demfi.cli import options


def command(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for the bundle.")] = None,
    triton: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a model repository for Triton Inference Server here.")
    ] = None,
    model: options.Model = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The frames' width and height.", show_default="any size")
    ] = None,
    precision: Annotated[
        Literal["fp32", "fp16", "int8", "fp8"] | None,
        typer.Option(help="int8 and fp8 come from `demfi calibrate`.", show_default="fp32, or a bundle's own"),
    ] = None,
    boosts: options.Boosts = None,
    sampling: Annotated[
        Literal["native", "gather"] | None,
        typer.Option(
            help="Warp with GridSample, or with Gather where that is missing or wrong.", show_default="native"
        ),
    ] = None,
    reversal: Annotated[
        Literal["scatter", "warp"] | None,
        typer.Option(
            help="warp needs no scatter, so that plain trtexec and TensorRT for RTX build every graph.",
            show_default="scatter",
        ),
    ] = None,
    single_file: Annotated[
        bool, typer.Option("--single-file", help="Also write model.onnx: frames and t in, three frames out.")
    ] = False,
    engine: Annotated[bool, typer.Option("--engine", help="Also build TensorRT engines.")] = False,
    device: Annotated[
        str | None, typer.Option(help="The GPU to build engines for: cuda or cuda:N.", show_default="the first, if any")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a bundle that is already in DIR.")] = False,
) -> None:
    """Write a model as a bundle of ONNX graphs, and TensorRT engines if asked."""
    from demfi.deploy.export import export

    bundle = export(
        model,
        out,
        triton=triton,
        size=options.parse_size(size) if size else None,
        precision=precision,
        boosts=boosts,
        sampling=sampling,
        reversal=reversal,
        single_file=single_file,
        engine=engine,
        device=device,
        overwrite=overwrite,
    )
    print(bundle)
    for name in bundle.files:
        print(f"  {name:<24}{(bundle.folder / name).stat().st_size / 1e6:>8.1f} MB")
    if triton:
        print(f"{triton}: a model repository for Triton Inference Server, with the model demfi")
