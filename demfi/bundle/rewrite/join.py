"""All stages as one standard ONNX graph, for trtexec, Polygraphy and other runtimes."""

from collections.abc import Mapping

from onnx import GraphProto, ModelProto, helper

from demfi.bundle.rewrite.edit import Builder, declare, declared, prune, rename
from demfi.bundle.tensors import Stage, TensorSpec


def join_stages(models: Mapping[Stage, ModelProto]) -> ModelProto:
    """`frames`, which are four, and `t` in; `s0`, `st` and `s1` out. It has no memory, so `deblur` is in it twice."""
    first = next(iter(models.values()))
    (frames,) = declared(first.graph.input)
    time = next(value for value in models["align"].graph.input if value.name == "t")
    inputs = [declare(TensorSpec("frames", frames.dtype, (1, 12, *frames.shape[2:]))), time]
    joined = helper.make_graph([], "demfi", inputs, models["synthesize"].graph.output)
    for stage, model in models.items():
        if stage != "deblur":
            _append(joined, model.graph, stage, prefix=stage, edges={})
            continue
        for index in (0, 1):
            build = Builder(joined)
            three = build.op("Slice", "frames", build.ints(3 * index), build.ints(3 * index + 9), build.ints(1))
            joined.node.extend(build.nodes)
            edges = {"frames": three} | {value.name: f"{value.name}{index}" for value in model.graph.output}
            _append(joined, model.graph, stage, prefix=f"{stage}{index}", edges=edges)
    prune(joined)
    return helper.make_model(joined, opset_imports=first.opset_import, ir_version=first.ir_version)


def _append(joined: GraphProto, source: GraphProto, stage: Stage, *, prefix: str, edges: Mapping[str, str]) -> None:
    """Inner names get `prefix`. Inputs and outputs keep their names, but for those in `edges`."""

    def prefixed(name: str) -> str:
        return f"{prefix}.{name.removeprefix(stage + '.')}"  # Traced names already start with their stage.

    graph = GraphProto()
    graph.CopyFrom(source)
    inner = {name for node in graph.node for name in node.output} | {tensor.name for tensor in graph.initializer}
    inner -= {value.name for value in (*graph.input, *graph.output)}
    rename(graph, {name: prefixed(name) for name in inner} | dict(edges))
    for node in graph.node:
        node.name = prefixed(node.name)
    joined.node.extend(graph.node)
    joined.initializer.extend(graph.initializer)
