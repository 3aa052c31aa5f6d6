"""From a network to a bundle."""

import tempfile
from pathlib import Path

import torch

from demfi.bundle.convert import SINGLE_FILE, convert
from demfi.bundle.form import Precision, Sampling
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import Size, padded_size
from demfi.bundle.write import check_destination, write_bundle
from demfi.export.trace import trace_stages
from demfi.model.network import DeMFI
from demfi.model.weights import weights_hash


def export_bundle(
    net: DeMFI,
    out: Path | str,
    *,
    boosts: int | None = None,
    precision: Precision = "fp32",
    size: Size | None = None,
    sampling: Sampling = "native",
    single_file: bool = False,
    overwrite: bool = False,
) -> Bundle:
    """Write the stages into the folder `out`.

    `size` is the frame's width and height, which are rounded up to multiples of 32; None takes any size.
    `single_file` adds `model.onnx`, the whole network as one graph.
    """
    out, boosts = Path(out), net.settings.resolve_boosts(boosts)
    size = padded_size(size) if size else None
    check_destination(out, overwrite=overwrite, extras=[SINGLE_FILE] if single_file else [])
    with tempfile.TemporaryDirectory() as scratch:
        traced = write_bundle(
            Path(scratch),
            trace_stages(net, boosts),
            settings=net.settings,
            boosts=boosts,
            precision="fp32",
            sampling="native",
            size=None,
            weights_sha256=weights_hash(net),
            tools={"torch": str(torch.__version__)},
        )
        return convert(traced, out, size=size, precision=precision, sampling=sampling, single_file=single_file)
