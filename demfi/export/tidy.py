"""Clears up after the tracer: constants become initializers, repeats go, and layers are named as in the model."""

from collections import Counter

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from demfi.bundle.rewrite.edit import attribute, prune, rename, replace


def tidy(model: ModelProto, stage: str) -> None:
    graph = model.graph
    _name_layers(graph, stage)
    _lift_constants(graph)
    _drop_repeats(graph, _element_types(model))
    prune(graph)
    _name_tensors(graph, stage)
    del graph.value_info[:]


def _name_layers(graph: GraphProto, stage: str) -> None:
    """A convolution takes its module's path, as in `synthesize.decoder.head`, with `#2` and so on for later calls."""
    calls: Counter[str] = Counter()
    for node in graph.node:
        name = node.op_type.lower()
        if node.op_type == "Conv" and node.input[1].endswith(".weight"):
            name = node.input[1].removeprefix("stage.").removesuffix(".weight")
        calls[name] += 1
        node.name = f"{stage}.{name}" + (f"#{calls[name]}" if calls[name] > 1 else "")


def _lift_constants(graph: GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "Constant":
            graph.initializer.append(attribute(node, "value"))
            graph.initializer[-1].name = node.output[0]
    replace(graph.node, [node for node in graph.node if node.op_type != "Constant"])


def _element_types(model: ModelProto) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def _drop_repeats(graph: GraphProto, types: dict[str, int]) -> None:
    """Equal constants and equal operations are kept once, and casts that change nothing are dropped."""
    outputs = {value.name for value in graph.output}
    same: dict[str, str] = {}
    constants: dict[object, str] = {}
    for tensor in graph.initializer:
        value = onnx.numpy_helper.to_array(tensor)
        same[tensor.name] = constants.setdefault((value.dtype, value.shape, value.tobytes()), tensor.name)
    seen: dict[object, NodeProto] = {}
    nodes = []
    for node in graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type == "Cast" and types.get(node.input[0]) == attribute(node, "to"):
            node.op_type = "Identity"
            del node.attribute[:]
        key = (
            node.op_type,
            tuple(node.input),
            len(node.output),
            *(item.SerializeToString() for item in node.attribute),
        )
        if outputs.isdisjoint(node.output) and (node.op_type == "Identity" or key in seen):
            same.update(zip(node.output, seen[key].output if key in seen else node.input, strict=True))
        else:
            nodes.append(node)
            if node.op_type != "Identity":
                seen[key] = node
    replace(graph.node, nodes)


def _name_tensors(graph: GraphProto, stage: str) -> None:
    """Each inner tensor takes its node's name, so that names are short and differ between stages."""
    edges = {value.name for value in (*graph.input, *graph.output)}
    names = {name: f"{node.name}:{index}" for node in graph.node for index, name in enumerate(node.output)}
    for index, tensor in enumerate(graph.initializer):
        learned = tensor.name.startswith("stage.")
        names[tensor.name] = stage + (tensor.name.removeprefix("stage") if learned else f".constant{index}")
    rename(graph, {old: new for old, new in names.items() if old not in edges})
