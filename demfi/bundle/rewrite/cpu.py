"""Rewrites that keep the result and reach the fast kernels of ONNX Runtime's CPU provider."""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from demfi.bundle.rewrite.edit import Builder, attribute, prune, replace
from demfi.bundle.rewrite.half import is_layer
from demfi.bundle.rewrite.simulate import simulate_quantisation

_BLOCK = 16
"""Channels in the blocked layout, on processors with AVX-512. Narrower inputs have a kernel of their own."""


def tune_for_cpu(model: ModelProto) -> None:
    simulate_quantisation(model)
    graph = model.graph
    build = Builder(graph)
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "GridSample" and attribute(node, "padding_mode") == "border":
            _clamp_grid(build, node, makers[node.input[1]])
        elif is_layer(node) and node.input[1] in constants:
            _pad_inputs(build, node, constants[node.input[1]])
        build.nodes.append(node)
    build.finish()
    prune(graph)


def _clamp_grid(build: Builder, node: NodeProto, stack: NodeProto) -> None:
    """Only zero padding has a fast kernel, and a grid that is held inside the image needs no padding at all."""
    if stack.op_type != "Concat" or len(stack.input) != 2:
        return
    op, held = build.op, []
    for coordinate, axis in zip(stack.input, (3, 2), strict=True):
        length = op("Gather", op("Shape", node.input[0]), build.constant(axis, np.int64))
        pixel = op("Reciprocal", op("Cast", length, to=TensorProto.FLOAT))
        # Two units of rounding inside the last pixel's centre, so that no weight falls on the zeros beyond it.
        limit = op("Relu", op("Sub", build.constant(1 - 2**-23, np.float32), pixel))
        held.append(op("Clip", coordinate, op("Neg", limit), limit))
    node.input[1] = op("Concat", *held, axis=3)
    replace(node.attribute, [item for item in node.attribute if item.name != "padding_mode"])


def _pad_inputs(build: Builder, node: NodeProto, weight: TensorProto) -> None:
    """The blocked convolution takes channels in fours. Any other count falls back on one that unfolds its input."""
    missing = -weight.dims[1] % 4
    if weight.dims[1] > _BLOCK and missing:
        node.input[0] = build.op("Pad", node.input[0], build.ints(0, 0, 0, 0, 0, missing, 0, 0))
        node.input[1] = build.constant(np.pad(numpy_helper.to_array(weight), [(0, 0), (0, missing), (0, 0), (0, 0)]))
