"""Turns a bundle's stored graphs into the form that a backend asks for."""

from typing import TYPE_CHECKING, get_args

import onnx

from demfi.bundle.form import Form, Graph, Sampling
from demfi.bundle.rewrite.cpu import tune_for_cpu
from demfi.bundle.rewrite.edit import declared, prune
from demfi.bundle.rewrite.fusion import limit_fusion
from demfi.bundle.rewrite.gather import to_gather
from demfi.bundle.rewrite.half import to_half
from demfi.bundle.rewrite.interface import batch_times, fix_size, interleave_pixels, take_corner
from demfi.bundle.tensors import Stage
from demfi.errors import DemfiError

if TYPE_CHECKING:
    from demfi.bundle.manifest import Bundle


def stored(bundle: "Bundle", stage: Stage) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(bundle.read(bundle.stages[stage].file))


def derive(bundle: "Bundle", stage: Stage, form: Form) -> Graph:
    _check(bundle, form)
    model = stored(bundle, stage)
    graph = model.graph
    if form.precision == "fp16" and bundle.precision == "fp32" and stage != "align":
        to_half(graph, to_half(stored(bundle, "encode").graph) if stage == "synthesize" else ())
    if form.st_only and stage == "synthesize":
        prune(graph, ["st"])
    if form.corner and stage == "encode":
        take_corner(graph)
    if form.sampling == "gather":
        to_gather(graph)
    if form.target == "cpu":
        tune_for_cpu(model, form.size or bundle.size)
    elif form.target == "tensorrt":
        limit_fusion(graph)
    if form.batch > 1 and stage != "encode":
        batch_times(graph, form.batch)
    if form.pixels != "planar":
        interleave_pixels(graph, form.pixels)
    if form.size:
        fix_size(graph, form.size)
    return Graph(
        stage=stage,
        inputs=declared(graph.input),
        outputs=declared(graph.output),
        onnx=model.SerializeToString(deterministic=True),
    )


def _check(bundle: "Bundle", form: Form) -> None:
    if form.precision not in (None, *bundle.precisions):
        maker = "export" if form.precision in ("fp32", "fp16") else "calibrate"
        raise DemfiError(
            f"this model's graphs give {' or '.join(bundle.precisions)}, not {form.precision}; "
            f"make a bundle from its weights with `demfi {maker} --precision {form.precision}`"
        )
    if form.sampling not in (None, *get_args(Sampling)):
        raise DemfiError(f"sampling is {form.sampling!r}; use {' or '.join(get_args(Sampling))}")
    if form.sampling == "native" and bundle.sampling == "gather":
        raise DemfiError(f"the bundle {bundle.folder} samples with Gather; export it again with --sampling native")
    if form.size and bundle.size and tuple(form.size) != bundle.size:
        raise DemfiError(
            f"the bundle {bundle.folder} is fixed at {bundle.size[0]}x{bundle.size[1]}, not "
            f"{form.size[0]}x{form.size[1]}; export it again with that --size, or with none"
        )
