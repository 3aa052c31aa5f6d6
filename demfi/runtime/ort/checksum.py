"""Lets the host notice a NaN in pictures that the graph has already turned into 8-bit pixels."""

import onnx
from onnx import TensorProto, helper

from demfi.bundle.rewrite.edit import Builder

CHECKSUM = "checksum"


def with_checksum(graph_bytes: bytes) -> bytes:
    """Adds an output: the sum of the pictures before they are clipped."""
    model = onnx.ModelProto.FromString(graph_bytes)
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    build = Builder(graph)
    build.nodes.extend(graph.node)
    sums = []
    for output in graph.output:
        node = makers[output.name]
        while node.op_type != "Clip":
            node = makers[node.input[0]]
        sums.append(build.op("ReduceSum", node.input[0]))
    build.op("Sum", *sums, output=CHECKSUM)
    build.finish()
    graph.output.append(helper.make_tensor_value_info(CHECKSUM, TensorProto.FLOAT, [1, 1, 1, 1]))
    return bytes(model.SerializeToString())
