"""Keeps TensorRT from fusing a long chain of image arithmetic into every tap of a stencil."""

import numpy as np
from onnx import GraphProto

from demfi.bundle.rewrite.edit import Builder, attribute


def limit_fusion(graph: GraphProto) -> None:
    """Make TensorRT store each edge-padded image, which gradients and filters then read at several offsets.

    It would otherwise write out the image's whole expression, warps and resizes included, once for each offset:
    for `lite`, 200 MB of kernel source. A convolution by one is the only barrier that it does not see through.
    """
    build = Builder(graph)
    for node in graph.node:
        if node.op_type == "Pad" and attribute(node, "mode") == "edge":
            planes = build.op("Reshape", node.input[0], build.ints(-1, 1, 0, 0))
            stored = build.op("Conv", planes, build.constant(np.ones((1, 1, 1, 1)), np.float32))
            node.input[0] = build.op("Reshape", stored, build.op("Shape", node.input[0]))
        build.nodes.append(node)
    build.finish()
