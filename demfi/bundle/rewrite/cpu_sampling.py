"""GridSample with a repeated edge, in the forms that ONNX Runtime's CPU provider runs fastest.

The operator first works out a table of taps, which takes longer than reading one channel through it. So a single
plane is read with GatherElements instead, and only several channels are worth the table.
"""

import itertools

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto

from demfi.bundle.rewrite.edit import Builder
from demfi.bundle.tensors import SIZE_MULTIPLE, Size

_STRIP_PIXELS = 200_000

_NORMALISING = ("Unsqueeze", "Sub", "Div", "Add", "Mul", "Gather")
"""From a grid's coordinate back to the position in pixels, as `demfi.model.ops.sample` is traced."""


class CpuSampler:
    def __init__(self, model: ModelProto, build: Builder, size: Size | None) -> None:
        self._build = build
        self._makers = {name: node for node in model.graph.node for name in node.output}
        inferred = onnx.shape_inference.infer_shapes(model).graph
        self._planes = {
            value.name
            for value in (*inferred.input, *inferred.value_info, *inferred.output)
            if [side.dim_value for side in value.type.tensor_type.shape.dim[1:2]] == [1]
        }
        self._tables: dict[str, list[str]] = {}
        # Even the coarsest grid has a row for every strip.
        self._strips = max(1, min(size[0] * size[1] // _STRIP_PIXELS, size[1] // SIZE_MULTIPLE)) if size else 1

    def add(self, node: NodeProto) -> None:
        image, stack = node.input[0], self._makers[node.input[1]]
        x, y = map(self._in_pixels, stack.input)
        if image in self._planes and x and y:
            self._gather(image, x, y, node.output[0])
        else:
            self._in_strips(image, self._clamped(image, stack), node.output[0])

    def _in_pixels(self, name: str) -> str | None:
        for op_type in _NORMALISING:
            maker = self._makers.get(name)
            if maker is None or maker.op_type != op_type:
                return None
            name = maker.input[0]
        return name

    def _gather(self, image: str, x: str, y: str, output: str) -> None:
        build, op = self._build, self._build.op
        height, width = (self._length(image, axis, TensorProto.INT32) for axis in (2, 3))
        (left, across), (top, down) = self._split(x, width), self._split(y, height)
        last = op("Sub", op("Mul", height, width), build.constant(1, np.int32))
        # A position that is NaN has any index. Its fraction still makes the result NaN.
        index = op("Clip", op("Add", op("Mul", top, width), left), build.constant(0, np.int32), last)
        level, slope_x, slope_y, twist = (op("GatherElements", table, index, axis=2) for table in self._table(image))
        upper, change = op("Add", level, op("Mul", across, slope_x)), op("Add", slope_y, op("Mul", across, twist))
        op("Reshape", op("Add", upper, op("Mul", down, change)), op("Shape", x), output=output)

    def _split(self, position: str, length: str) -> tuple[str, str]:
        """Held inside the image and flattened: the pixel before, and the fraction beyond it."""
        build, op = self._build, self._build.op
        last = op("Cast", op("Sub", length, build.constant(1, np.int32)), to=TensorProto.FLOAT)
        held = op("Clip", op("Reshape", position, build.ints(0, 1, -1)), build.constant(0, np.float32), last)
        pixel = op("Cast", held, to=TensorProto.INT32)
        return pixel, op("Sub", held, op("Cast", pixel, to=TensorProto.FLOAT))

    def _table(self, image: str) -> list[str]:
        """Flattened: the plane, and its differences along x, y and both. Those past an edge get a fraction of 0."""
        build, op = self._build, self._build.op

        def difference(flat: str, step: str) -> str:
            later = op("Slice", flat, step, build.ints(2**62), build.ints(2))
            return op("Sub", op("Concat", later, op("Slice", flat, build.ints(0), step, build.ints(2)), axis=2), flat)

        if image not in self._tables:
            flat, row = op("Reshape", image, build.ints(0, 1, -1)), op("Shape", image, start=3)
            along_x = difference(flat, build.ints(1))
            self._tables[image] = [flat, along_x, difference(flat, row), difference(along_x, row)]
        return self._tables[image]

    def _length(self, image: str, axis: int, dtype: int) -> str:
        op = self._build.op
        return op("Cast", op("Gather", op("Shape", image), self._build.constant(axis, np.int64)), to=dtype)

    def _clamped(self, image: str, stack: NodeProto) -> str:
        """Only zero padding has a fast kernel, and a grid that is held inside the image needs no padding at all."""
        op, held = self._build.op, []
        for coordinate, axis in zip(stack.input, (3, 2), strict=True):
            pixel = op("Reciprocal", self._length(image, axis, TensorProto.FLOAT))
            # Two units of rounding inside the last pixel's centre, so that no weight falls on the zeros beyond it.
            limit = op("Relu", op("Sub", self._build.constant(1 - 2**-23, np.float32), pixel))
            held.append(op("Clip", coordinate, op("Neg", limit), limit))
        return op("Concat", *held, axis=3)

    def _in_strips(self, image: str, grid: str, output: str) -> None:
        """The table is allocated at each call. For a large grid, that outlasts the work."""
        op, ints, strips = self._build.op, self._build.ints, self._strips
        if strips == 1:
            op("GridSample", image, grid, output=output)
            return
        rows = op("Shape", grid, start=1, end=2)
        edges = [op("Div", op("Mul", rows, ints(index)), ints(strips)) for index in range(strips + 1)]
        parts = [op("GridSample", image, op("Slice", grid, *pair, ints(1))) for pair in itertools.pairwise(edges)]
        op("Concat", *parts, output=output, axis=2)
