"""The `align` stage with no scatter, for runtimes that cannot add in one.

A pixel x at time t came from the place p in the first frame where p + t f01(p) = x. Starting from p = x, each step
reads the flow at p and sets p = x - t f01(p). The second frame is searched likewise. `demfi.model.warp_reversal` is
the same in PyTorch, and parity compares the two.
"""

from onnx import GraphProto, TensorProto

from demfi.bundle.rewrite.edit import Builder, prune

STEPS = 3
LEAST_WEIGHT = 1e-4
"""Where neither search has settled, both count alike."""


def scatters(graph: GraphProto) -> bool:
    return any(node.op_type.startswith("Scatter") for node in graph.node)


def reverse_by_warping(graph: GraphProto) -> None:
    """Replaces the nodes of `align`. It still takes `flows` and `t`, and gives `flows_t`."""
    build = Builder(graph)
    op = build.op
    one = build.constant(1, "float32")
    rest = op("Sub", one, "t")
    grid = _Grid(build)
    sums, weights = [], []
    for first, time, share in ((0, "t", rest), (2, rest, "t")):
        flow = found = before = op("Slice", "flows", build.ints(first), build.ints(first + 2), build.ints(1))
        for _ in range(STEPS):
            before, found = found, grid.read_back(flow, op("Mul", time, found))
        miss = op("Mul", time, op("Sub", found, before))
        settled = op("Exp", op("Neg", op("ReduceSum", op("Mul", miss, miss), build.ints(1))))
        weights.append(op("Mul", share, op("Add", settled, build.constant(LEAST_WEIGHT, "float32"))))
        sums.append(op("Mul", weights[-1], found))
    velocity = op("Div", op("Sub", *sums), op("Add", *weights))
    op("Concat", op("Mul", op("Neg", "t"), velocity), op("Mul", rest, velocity), output="flows_t", axis=1)
    build.finish()
    prune(graph)


class _Grid:
    """The pixels of `flows`, as GridSample counts them."""

    def __init__(self, build: Builder) -> None:
        self._build, op = build, build.op
        zero, one = (build.constant(value, "int64") for value in (0, 1))
        self._axes = []
        for axis, shape in ((3, (1, 1, -1)), (2, (1, -1, 1))):
            length = op("Gather", op("Shape", "flows"), build.constant(axis, "int64"))
            places = op("Reshape", op("Range", zero, length, one), build.ints(*shape))
            self._axes.append([op("Cast", name, to=TensorProto.FLOAT) for name in (places, length)])

    def read_back(self, image: str, shift: str) -> str:
        """`image` at each pixel minus `shift`, with its edge repeated beyond the frame."""
        build, op = self._build, self._build.op
        one, two = (build.constant(value, "float32") for value in (1, 2))
        coordinates = []
        for index, (places, length) in enumerate(self._axes):
            position = op("Sub", places, op("Gather", shift, build.constant(index, "int64"), axis=1))
            scaled = op("Sub", op("Div", op("Add", op("Mul", two, position), one), length), one)
            coordinates.append(op("Unsqueeze", scaled, build.ints(3)))
        return op("GridSample", image, op("Concat", *coordinates, axis=3), padding_mode="border")
