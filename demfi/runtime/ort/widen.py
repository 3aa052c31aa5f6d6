"""FP16 graphs on a CPU. ONNX Runtime would compute them in FP32 and drop most of the rounding, which flatters them."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from demfi.bundle.rewrite.edit import Builder

_ROUNDS_NOTHING = frozenset({"Concat", "DepthToSpace", "Relu", "Reshape", "Slice", "Split", "Transpose"})


def widen(graph_bytes: bytes, *, rounding: bool) -> bytes:
    """The same graph in FP32. With `rounding`, each tensor that was FP16 is rounded to it, as a GPU stores it."""
    model = onnx.shape_inference.infer_shapes(onnx.ModelProto.FromString(graph_bytes))
    graph = model.graph
    half = set()
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            half.add(value.name)
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]
    for tensor in (*graph.initializer, *(item.t for node in graph.node for item in node.attribute)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))

    build = Builder(graph)
    for node in graph.node:
        if node.op_type == "Cast" and node.output[0] in half:
            next(item for item in node.attribute if item.name == "to").i = TensorProto.FLOAT
        build.nodes.append(node)
        for index, name in enumerate(node.output):
            if rounding and name in half and node.op_type not in _ROUNDS_NOTHING:
                node.output[index] = build.fresh(name)
                rounded = build.op("Cast", node.output[index], to=TensorProto.FLOAT16)
                build.op("Cast", rounded, output=name, to=TensorProto.FLOAT)
    build.finish()
    return bytes(model.SerializeToString())
