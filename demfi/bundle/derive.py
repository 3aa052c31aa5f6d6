"""Turns a bundle's stored graphs into the form that a backend asks for."""

from collections.abc import Mapping

from onnx import ModelProto

from demfi.bundle.form import Form, Graph
from demfi.bundle.rewrite.cpu import tune_for_cpu
from demfi.bundle.rewrite.edit import declared, prune
from demfi.bundle.rewrite.fusion import limit_fusion
from demfi.bundle.rewrite.gather import to_gather
from demfi.bundle.rewrite.half import stages_to_half
from demfi.bundle.rewrite.interface import batch_times, fix_size, interleave_pixels, take_corner
from demfi.bundle.tensors import Size, Stage


def derive(models: Mapping[Stage, ModelProto], stage: Stage, form: Form, *, halve: bool, size: Size | None) -> Graph:
    """Changes `models`. To `halve` the precision, they must include the earlier stages, which type its inputs."""
    model = models[stage]
    graph = model.graph
    if halve:
        stages_to_half(models)
    if form.st_only and stage == "synthesize":
        prune(graph, ["st"])
    if form.corner and stage == "encode":
        take_corner(graph)
    if form.sampling == "gather":
        to_gather(graph)
    if form.target == "cpu":
        tune_for_cpu(model, form.size or size)
    elif form.target == "tensorrt":
        limit_fusion(graph)
    if form.batch > 1 and stage in ("align", "synthesize"):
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
