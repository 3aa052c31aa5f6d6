"""Bilinear sampling made of Gather, for runtimes whose GridSample is missing or wrong."""

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from demfi.bundle.rewrite.edit import Builder, attribute


def to_gather(graph: GraphProto) -> None:
    build = Builder(graph)
    for node in graph.node:
        if node.op_type == "GridSample":
            _sample(build, node)
        else:
            build.nodes.append(node)
    build.finish()


def _sample(build: Builder, node: NodeProto) -> None:
    """Each pixel's channels are one row of a table, so that a tap is one index, however many channels there are."""
    op, (image, grid) = build.op, node.input
    padding = attribute(node, "padding_mode", "zeros")
    if attribute(node, "align_corners", 0) or padding not in ("zeros", "border"):
        raise NotImplementedError(f"{node.name}: only pixel centres with zeros or border padding have a Gather form")
    batch, channels, height, width = (op("Shape", image, start=axis, end=axis + 1) for axis in range(4))
    table = op("Reshape", op("Transpose", image, perm=[0, 2, 3, 1]), op("Concat", build.ints(-1), channels, axis=0))
    images = op("Range", build.constant(0, np.int64), op("Squeeze", batch, build.ints(0)), build.constant(1, np.int64))
    first_row = op("Reshape", op("Mul", images, op("Mul", height, width)), build.ints(-1, 1, 1))
    first_row, stride = (op("Cast", name, to=TensorProto.INT32) for name in (first_row, width))

    columns = _taps(build, op("Gather", grid, build.constant(0, np.int64), axis=3), width, padding)
    rows = _taps(build, op("Gather", grid, build.constant(1, np.int64), axis=3), height, padding)
    total = None
    for y, y_weight in rows:
        start = op("Add", op("Mul", y, stride), first_row)
        for x, x_weight in columns:
            weight = op("Unsqueeze", op("Mul", x_weight, y_weight), build.ints(3))
            tap = op("Mul", op("Gather", table, op("Add", start, x), axis=0), weight)
            total = tap if total is None else op("Add", total, tap)
    assert total is not None
    op("Transpose", total, output=node.output[0], perm=[0, 3, 1, 2])


def _taps(build: Builder, coordinate: str, length: str, padding: str) -> list[tuple[str, str]]:
    """The two pixels around a normalised coordinate on one axis, each as an index inside the image and a weight."""
    op = build.op
    zero, half, one = (build.constant(value, np.float32) for value in (0, 0.5, 1))
    size = op("Cast", length, to=TensorProto.FLOAT)
    last = op("Sub", size, one)
    position = op("Sub", op("Mul", op("Add", coordinate, one), op("Mul", size, half)), half)
    low, high = (zero, last) if padding == "border" else (build.constant(-1, np.float32), size)
    position = op("Min", op("Max", position, low), high)
    before = op("Floor", position)
    part = op("Sub", position, before)
    taps = []
    for pixel, weight in ((before, op("Sub", one, part)), (op("Add", before, one), part)):
        # NaN fails both comparisons, so it too reads pixel 0 and never leaves the table.
        inside = op("And", op("GreaterOrEqual", pixel, zero), op("LessOrEqual", pixel, last))
        index = op("Cast", op("Where", inside, pixel, zero), to=TensorProto.INT32)
        taps.append((index, op("Where", inside, weight, zero)))
    return taps
