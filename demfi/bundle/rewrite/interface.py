"""Rewrites of what a stage takes and gives: pixel layout, size, batch, and a tile's corner."""

import numpy as np
from onnx import GraphProto, TensorProto

from demfi.bundle.rewrite.edit import Builder, declare, declared, prune, rename, replace
from demfi.bundle.tensors import PICTURES, Size, TensorSpec

PER_T = ("t", "flows_t")


def fix_size(graph: GraphProto, size: Size) -> None:
    for field in (graph.input, graph.output):
        replace(field, [declare(TensorSpec(spec.name, spec.dtype, spec.shape_at(*size))) for spec in declared(field)])


def interleave_pixels(graph: GraphProto, dtype: str) -> None:
    """Take and give frames as (N, H, W, 3). TensorRT allows uint8 only in a Cast at the very edge of a network."""
    build = Builder(graph)
    op, levels = build.op, build.constant(255, np.float32)
    edges = [value for value in (*graph.input, *graph.output) if value.name in ("frames", *PICTURES)]
    planar = {value.name: build.fresh(value.name) for value in edges}
    rename(graph, planar)
    if "frames" in planar:
        frames = op("Div", op("Cast", "frames", to=TensorProto.FLOAT), levels) if dtype == "uint8" else "frames"
        op("Reshape", op("Transpose", frames, perm=[0, 3, 1, 2]), build.ints(1, -1, 0, 0), output=planar["frames"])
    build.nodes.extend(graph.node)
    for name in (name for name in PICTURES if name in planar):
        picture = op("Clip", planar[name], build.constant(0, np.float32), build.constant(1, np.float32))
        if dtype == "uint8":
            # The cast truncates, so adding a half rounds.
            picture = op("Add", op("Mul", picture, levels), build.constant(0.5, np.float32))
            op("Cast", op("Transpose", picture, perm=[0, 2, 3, 1]), output=name, to=TensorProto.UINT8)
        else:
            op("Transpose", picture, output=name, perm=[0, 2, 3, 1])
    build.finish()
    for value, spec in zip(edges, declared(edges), strict=True):
        count = int(spec.shape[1]) // 3 if spec.name == "frames" else spec.shape[0]
        value.CopyFrom(declare(TensorSpec(spec.name, dtype, (count, *spec.shape[2:], 3))))
    prune(graph)


def batch_times(graph: GraphProto, count: int) -> None:
    """Run `count` values of t at once. The graph was traced for any batch, so only the window's features spread."""
    build = Builder(graph)
    spread = {value.name: build.fresh(value.name) for value in graph.input if value.name not in PER_T}
    rename(graph, spread)
    for name, inner in spread.items():
        build.op("Expand", name, build.ints(count, 1, 1, 1), output=inner)
    build.nodes.extend(graph.node)
    build.finish()
    for value in (*graph.input, *graph.output):
        if value.name not in spread:
            value.type.tensor_type.shape.dim[0].dim_value = count


def take_corner(graph: GraphProto) -> None:
    """Turn the output `corner` into an input, in place of the work that made it."""
    graph.input.extend(value for value in graph.output if value.name == "corner")
    prune(graph, [value.name for value in graph.output if value.name != "corner"])
