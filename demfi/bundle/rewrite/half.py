"""FP16 for the convolutions and the feature arithmetic between them, and FP32 for everything else.

An operation becomes FP16 only if all its inputs come from convolutions, and its result reaches no coordinate,
division, flow or picture without passing through another convolution. So flows, warps, the blend and any arithmetic
on images stay FP32, whatever the architecture.
"""

from collections.abc import Collection, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from demfi.bundle.rewrite.edit import Builder, attribute, consumers, prune, rename
from demfi.bundle.tensors import Stage, paired

FP32_OUTPUTS = frozenset({"flows", "flows_t", "s0", "st", "s1"})
LARGEST = float(np.finfo(np.float16).max)

# These round nothing, so they keep the type of their first input.
_MOVES = frozenset(
    "DepthToSpace Expand Gather Identity Relu Reshape Slice SpaceToDepth Split Squeeze Transpose Unsqueeze".split()  # noqa: SIM905
)
_UNARY = frozenset({"AveragePool", "LeakyRelu", "Resize", "Sigmoid", "Tanh"})
_BINARY = frozenset({"Add", "Sub", "Mul", "PRelu"})


def is_layer(node: NodeProto) -> bool:
    """A learned convolution, as opposed to a fixed filter over each channel of an image."""
    return node.op_type == "Conv" and attribute(node, "group", 1) == 1


def moves(node: NodeProto) -> bool:
    """Whether each value of the result is one of the first input's, or zero."""
    return node.op_type in _MOVES or (node.op_type == "Resize" and attribute(node, "mode", "nearest") == "nearest")


def data_inputs(node: NodeProto) -> list[str]:
    """The inputs that take the node's own type, as opposed to shapes, axes and scales."""
    return list(node.input[:1] if node.op_type in _MOVES | _UNARY else node.input)


def _overflows(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.FLOAT and np.abs(numpy_helper.to_array(tensor)).max(initial=0) > LARGEST


def precise_tensors(graph: GraphProto) -> set[str]:
    """Tensors whose rounding would reach a coordinate, a division, a flow or a picture."""
    precise = set(FP32_OUTPUTS)
    for node in reversed(graph.node):
        if is_layer(node) or node.op_type in ("Shape", "QuantizeLinear", "DequantizeLinear"):
            continue
        if precise.intersection(node.output):
            precise.update(node.input)
        elif node.op_type == "GridSample":
            precise.add(node.input[1])
        elif node.op_type not in _MOVES | _UNARY | _BINARY | {"Concat", "ReduceMean"}:
            precise.update(node.input)
    return precise


def half_nodes(graph: GraphProto, half_inputs: Collection[str] = (), keep: Collection[str] = ()) -> set[str]:
    """The names of the nodes that FP16 suits. Those in `keep`, and any whose weights would overflow, stay FP32."""
    constants = {tensor.name for tensor in graph.initializer}
    huge = {tensor.name for tensor in graph.initializer if _overflows(tensor)}
    keep = {*keep, *(node.name for node in graph.node if huge.intersection(data_inputs(node)))}
    outputs = {value.name for value in graph.output}
    precise, users = precise_tensors(graph), consumers(graph)
    chosen = {node.name for node in graph.node if is_layer(node) and node.name not in keep}
    # What is joined only for convolutions to read is cast first, which halves the copy.
    for node in reversed(graph.node):
        if node.op_type == "Concat" and node.name not in keep and node.output[0] not in outputs:
            readers = [user for user in users[node.output[0]] if user.op_type != "Shape"]
            if readers and all(user.name in chosen for user in readers):
                chosen.add(node.name)
    half = set(half_inputs)
    for node in graph.node:
        data = [name for name in data_inputs(node) if name not in constants]
        if data and half.issuperset(data) and node.name not in keep:
            exact = moves(node) or node.op_type == "Concat"
            if exact or (node.op_type in _UNARY | _BINARY and node.output[0] not in precise):
                chosen.add(node.name)
        if node.name in chosen:
            half.update(node.output)
    return chosen


def handed_on(stage: Stage, outputs: Collection[str]) -> set[str]:
    """The names by which later stages take these outputs."""
    named = dict.fromkeys(outputs)
    return set(paired(named, named) if stage == "deblur" else named)


def stages_to_half(models: Mapping[Stage, ModelProto], keep: Collection[str] = ()) -> None:
    """`models` are in the order that they run. `align` is FP32 in every precision."""
    half: set[str] = set()
    for stage, model in models.items():
        if stage != "align":
            half |= handed_on(stage, to_half(model.graph, half, keep))


def to_half(graph: GraphProto, half_inputs: Collection[str] = (), keep: Collection[str] = ()) -> set[str]:
    """`half_inputs` arrive as FP16 from the stage before. Returns the outputs that leave as FP16."""
    chosen = half_nodes(graph, half_inputs, keep)
    build = Builder(graph)
    half = {*half_inputs, *(name for node in graph.node if node.name in chosen for name in node.output)}
    inner = {value.name: build.fresh(value.name) for value in graph.output if value.name in half & FP32_OUTPUTS}
    rename(graph, inner)
    half = {inner.get(name, name) for name in half}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    converted: dict[str, str] = {}

    def convert(name: str) -> str:
        if name not in converted:
            if name in constants:
                converted[name] = build.constant(numpy_helper.to_array(constants[name]), np.float16)
            else:
                converted[name] = build.op("Cast", name, to=TensorProto.FLOAT if name in half else TensorProto.FLOAT16)
        return converted[name]

    for node in graph.node:
        wanted = set(data_inputs(node)) if node.name in chosen else set()
        for index, name in enumerate(node.input):
            if name and node.op_type != "Shape" and (name in wanted) != (name in half):
                node.input[index] = convert(name)
        build.nodes.append(node)
    for output, name in inner.items():
        build.op("Cast", name, output=output, to=TensorProto.FLOAT)
    build.finish()
    for value in (*graph.input, *graph.output):
        if value.name in half:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    prune(graph)
    return {value.name for value in graph.output if value.name in half}
