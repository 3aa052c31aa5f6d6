"""Q/DQ pairs as plain arithmetic with the same values, for ONNX Runtime's CPU provider.

The provider has no fast kernel for a quantised convolution with a float result. Where it finds the pattern it
quantises the bias and the result too, and before an FP8 QuantizeLinear it drops a ReLU. So weights are rounded here,
once, inputs are rounded in the graph, and the convolutions run in FP32.
"""

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from demfi.bundle.rewrite.edit import OPSET, Builder, prune


def simulate_quantisation(model: ModelProto) -> None:
    graph = model.graph
    quantisers = {node.output[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    model.opset_import[0].version = OPSET  # Only FP8's own operators need a later one.
    if not quantisers:
        return
    build = Builder(graph)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "DequantizeLinear":
            build.nodes.append(node)
            continue
        source, scale, zero = quantisers[node.input[0]].input
        if source in constants:
            weight = _rounded(*(numpy_helper.to_array(constants[name]) for name in (source, scale, zero)))
            graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
        elif constants[zero].data_type == TensorProto.INT8:
            build.op("Mul", build.op("Cast", node.input[0], to=TensorProto.FLOAT), scale, output=node.output[0])
        else:
            build.op("Mul", _round_to_fp8(build, build.op("Div", source, scale)), scale, output=node.output[0])
    build.finish()
    prune(graph)


def _rounded(weight: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
    scale = scale.reshape(-1, 1, 1, 1)
    steps = np.rint(weight / scale) if zero.dtype == np.int8 else (weight / scale).astype(zero.dtype)
    return steps.astype(np.float32) * scale


def _round_to_fp8(build: Builder, x: str) -> str:
    """E4M3 has four significant bits up to 448, and steps of 2^-9 below 2^-6."""
    op = build.op

    def number(value: float) -> str:
        return build.constant(value, np.float32)

    x = op("Clip", x, number(-448), number(448))
    # Veltkamp's split: FP32's own rounding drops all but the first 24 - 20 bits.
    wide = op("Mul", x, number(2**20 + 1))
    normal = op("Sub", wide, op("Sub", wide, x))
    small = op("Mul", op("Round", op("Mul", x, number(2**9))), number(2**-9))
    return op("Where", op("Less", op("Abs", x), number(2**-6)), small, normal)
