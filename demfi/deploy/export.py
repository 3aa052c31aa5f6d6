"""`demfi export`: whatever `--model` names, as a bundle in the form that the user wants."""

from pathlib import Path

from demfi.bundle.convert import SINGLE_FILE, convert
from demfi.bundle.form import Precision, Sampling
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import Size, padded_size
from demfi.bundle.write import check_destination
from demfi.loading.model_files import ModelFiles
from demfi.runtime.host import parse_device
from demfi.runtime.tensorrt.build import add_engines
from demfi.runtime.tensorrt.library import load_library


def export(
    model: Path | None,
    out: Path,
    *,
    size: Size | None = None,
    precision: Precision | None = None,
    boosts: int | None = None,
    sampling: Sampling | None = None,
    single_file: bool = False,
    engine: bool = False,
    device: str | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Only weights need PyTorch. The built-in model and other bundles are rewritten from their graphs."""
    size = padded_size(size) if size else None
    device = parse_device(device) if device else None
    engines = [path.name for path in out.glob("*.engine")] if engine else []
    check_destination(out, overwrite=overwrite, extras=[*engines, SINGLE_FILE] if single_file else engines)
    if engine:
        load_library()
    source = ModelFiles(model, boosts=boosts).bundle
    check_destination(out, overwrite=overwrite, extras=source.files)
    bundle = convert(source, out, size=size, precision=precision, sampling=sampling, single_file=single_file)
    return add_engines(bundle, device=device) if engine else bundle
