"""The three stages as one standard ONNX graph, for trtexec, Polygraphy and other runtimes."""

from collections.abc import Mapping

from onnx import ModelProto, helper

from demfi.bundle.rewrite.edit import prune, rename
from demfi.bundle.tensors import STAGES, Stage


def join_stages(models: Mapping[Stage, ModelProto]) -> ModelProto:
    """`frames` and `t` in; `s0`, `st` and `s1` out."""
    inputs = [*models["encode"].graph.input, *(value for value in models["align"].graph.input if value.name == "t")]
    joined = helper.make_graph([], "demfi", inputs, models["synthesize"].graph.output)
    for stage in STAGES:
        graph = type(joined)()
        graph.CopyFrom(models[stage].graph)
        # Traced names already start with their stage; those that a rewrite added do not.
        edges = {value.name for value in (*graph.input, *graph.output)}
        inner = {name for node in graph.node for name in node.output} | {tensor.name for tensor in graph.initializer}
        rename(graph, {name: f"{stage}.{name.removeprefix(stage + '.')}" for name in inner - edges})
        for node in graph.node:
            node.name = f"{stage}.{node.name.removeprefix(stage + '.')}"
        joined.node.extend(graph.node)
        joined.initializer.extend(graph.initializer)
    prune(joined)
    first = models["encode"]
    return helper.make_model(joined, opset_imports=first.opset_import, ir_version=first.ir_version)
