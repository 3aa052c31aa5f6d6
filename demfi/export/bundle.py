"""From a network to a bundle."""

from pathlib import Path
from typing import get_args

import torch

from demfi.bundle.form import Precision, Sampling
from demfi.bundle.manifest import Bundle
from demfi.bundle.rewrite.gather import to_gather
from demfi.bundle.rewrite.half import to_half
from demfi.bundle.rewrite.interface import fix_size
from demfi.bundle.tensors import Size, padded_size
from demfi.bundle.write import check_destination, write_bundle
from demfi.errors import DemfiError
from demfi.export.single_file import SINGLE_FILE, join_stages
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
    """Write the three stages into the folder `out`.

    `size` is the frame's width and height, which are rounded up to multiples of 32; None takes any size.
    `single_file` adds `model.onnx`, the whole network as one graph.
    """
    if precision not in ("fp32", "fp16"):
        raise DemfiError(f"export writes fp32 or fp16, not {precision}; int8 and fp8 come from `demfi calibrate`")
    if sampling not in get_args(Sampling):
        raise DemfiError(f"sampling is {sampling!r}; use {' or '.join(get_args(Sampling))}")
    out, boosts = Path(out), net.settings.resolve_boosts(boosts)
    size = padded_size(size) if size else None
    check_destination(out, overwrite=overwrite, extras=[SINGLE_FILE] if single_file else [])

    models = trace_stages(net, boosts)
    if precision == "fp16":
        to_half(models["synthesize"].graph, to_half(models["encode"].graph))
    for model in models.values():
        if sampling == "gather":
            to_gather(model.graph)
        if size:
            fix_size(model.graph, size)
    return write_bundle(
        out,
        models,
        settings=net.settings,
        boosts=boosts,
        precision=precision,
        sampling=sampling,
        size=size,
        weights_sha256=weights_hash(net),
        tools={"torch": str(torch.__version__)},
        extras={SINGLE_FILE: join_stages(models).SerializeToString(deterministic=True)} if single_file else {},
    )
