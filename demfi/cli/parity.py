"""`demfi parity`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from demfi.cli import options
from demfi.errors import DemfiError

if TYPE_CHECKING:
    from demfi.deploy.parity import ParityReport


def command(
    model: options.Model = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The weights that the bundle was exported from.")
    ] = None,
    video: Annotated[
        Path | None,
        typer.Option("--input", metavar="VIDEO", help="Take the frames from here.", show_default="a rendered sample"),
    ] = None,
    backend: options.Backend = "auto",
    device: options.Device = None,
    boosts: options.Boosts = None,
    precision: options.Precision = None,
    reference: Annotated[
        Literal["torch", "onnxruntime"],
        typer.Option(help="onnxruntime needs no weights, and so cannot check the export or the quantisation."),
    ] = "torch",
    windows: Annotated[int, typer.Option(help="How many windows of four frames to compare.")] = 3,
    times: Annotated[
        list[float] | None, typer.Option("--t", help="A time to compare at; repeatable.", show_default="1/8, 1/2, 7/8")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Compare only the middle of each frame.")] = None,
    min_psnr: Annotated[
        float | None, typer.Option(metavar="DB", help="The limit on the picture.", show_default="by precision")
    ] = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the worst frame and its error here.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the --image file if it exists.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Compare a backend, and every graph and engine of a bundle, with PyTorch FP32. Exits 1 when out of tolerance."""
    from demfi.deploy.parity import TIMES, parity
    from demfi.runtime.parity.picture import save_error_image

    if image and image.suffix.lower() != ".png":
        raise DemfiError(f"--image is {image}; give a name that ends in .png")
    if image and image.exists() and not overwrite:
        raise DemfiError(f"{image} exists; pass --overwrite to replace it, or choose another --image")
    report = parity(
        model,
        weights=weights,
        video=video,
        backend=backend,
        device=device,
        boosts=boosts,
        precision=precision,
        reference=reference,
        windows=windows,
        times=times or TIMES,
        size=options.parse_size(size) if size else None,
        min_psnr_db=min_psnr,
    )
    print(json.dumps(report.to_dict(), indent=1) if as_json else describe(report))
    if image:
        save_error_image(report.verdict, image)
    raise typer.Exit(0 if report.passed else 1)


def describe(whole: "ParityReport") -> str:
    from demfi.runtime.parity.measures import Spread

    def row(stage: str, name: str, error: Spread) -> str:
        return f"{stage:<12}{name:<15}{error.p50:>9.1e}{error.p99:>9.1e}{error.p999:>9.1e}{error.max:>9.1e}"

    report, comparison = whole.verdict, whole.verdict.comparison
    worst, region = comparison.worst_frame, comparison.worst_frame.worst_region
    lines = [
        f"Tested:    {comparison.backend}",
        f"Reference: {comparison.reference}",
        "",
        f"{'stage':<12}{'error of':<15}{'50%':>9}{'99%':>9}{'99.9%':>9}{'largest':>9}{'99% limit':>11}",
        *(
            f"{row(check.tensor.stage, check.tensor.name, check.tensor.error)}{check.limit:>11.1e}"
            + ("" if check.passed else "  FAIL")
            for check in report.checks
        ),
        row("all three", "worst frame", worst.error),
        "",
        f"PSNR:         {report.mean_psnr_db:.1f} dB on average, {worst.psnr_db:.1f} dB at worst "
        f"(limit {report.limits.picture_db:g})",
        f"Worst frame:  {worst.name} at t = {worst.t:g}, {worst.sample}",
        f"Worst region: {region.width}x{region.height} at x = {region.x}, y = {region.y}, {region.psnr_db:.1f} dB",
        "",
    ]
    if whole.files:
        lines += [*(f"{check.file:<22}{check.result:<9}{check.detail}" for check in whole.files), ""]
    failed, skipped = ([c.file for c in whole.files if c.result == result] for result in ("failed", "not run"))
    if whole.passed:
        return "\n".join([*lines, f"PASS, but these were not run: {', '.join(skipped)}" if skipped else "PASS"])
    if report.passed:
        return "\n".join([*lines, f"FAIL: {', '.join(failed)}"])
    stage = report.first_departure
    verdict = f"the first stage that departs is {stage}" if stage else "each stage passes alone, but not all together"
    return "\n".join([*lines, f"FAIL: {verdict}", *(f"  {failure}" for failure in report.failures)])
