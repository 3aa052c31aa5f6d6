"""Records the range of every tensor that FP16 or quantisation would touch, with the real stages in a row."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import get_args

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from demfi.bundle.rewrite.edit import Builder
from demfi.bundle.rewrite.half import FP32_OUTPUTS, data_inputs, half_nodes, handed_on, is_layer
from demfi.bundle.tensors import run_for_window
from demfi.calibration.footage import Patch
from demfi.calibration.histogram import Histogram, Method, Quantised
from demfi.calibration.layers import layer_nodes
from demfi.calibration.lowering import Models, copied
from demfi.calibration.runner import StageRunner
from demfi.calibration.table import Range
from demfi.errors import DemfiError

_STRIDE = 7
"""Histograms count one value in this many. No side or channel count is a multiple of it."""


def record_ranges(models: Models, samples: Sequence[Patch]) -> dict[str, Range]:
    """By node name. Memory is one histogram for each convolution, however many samples there are."""
    nodes: list[tuple[NodeProto, list[str]]] = []
    half_features: set[str] = set()
    runners = {}
    for stage, model in models.items():
        graph = model.graph
        constants = {tensor.name for tensor in graph.initializer}
        half = half_nodes(graph, half_features)
        watched = {
            node.name: (node, [name for name in (*data_inputs(node), *node.output) if name not in constants])
            for node in graph.node
            if node.name in half or is_layer(node)
        }
        made = {name for node in graph.node if node.name in half for name in node.output}
        half_features |= handed_on(stage, made - FP32_OUTPUTS)
        nodes += watched.values()
        tensors = dict.fromkeys(name for _, names in watched.values() for name in names)
        runners[stage] = StageRunner(stage, _with_probes(model, list(tensors)))

    largest: dict[str, float] = defaultdict(float)
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    sizes: dict[str, float] = {}

    def observed(runner: StageRunner, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = runner.once(inputs)
        for key, value in outputs.items():
            kind, _, name = key.partition(" ")
            if kind in ("largest", "st") and not np.isfinite(value).all():
                raise DemfiError("the model gives values that are not finite even in FP32; use other weights")
            if kind == "largest":
                largest[name] = max(largest[name], float(value))
            elif kind == "values":
                histograms[name].add(value)
            elif kind == "size":
                sizes[name] = float(value)
        return outputs

    for sample in samples:
        values = sample.inputs()
        for stage, runner in runners.items():
            values |= run_for_window(stage, partial(observed, runner), values)

    pixels = math.prod(values["frames"].shape[2:])
    weights = {tensor.name: tensor for model in models.values() for tensor in model.graph.initializer}
    ranges = {}
    for node, names in nodes:
        macs, limits, peaks = 0.0, {}, [largest[name] for name in names]
        if is_layer(node):
            peaks += [float(np.abs(numpy_helper.to_array(weights[name])).max()) for name in node.input[1:]]
            macs = sizes[node.output[0]] * math.prod(weights[node.input[1]].dims[1:]) / pixels
            limits = {
                f"{precision} {method}": histograms[node.input[0]].limit(method, precision, largest[node.input[0]])
                for precision in get_args(Quantised)
                for method in get_args(Method)
            }
        ranges[node.name] = Range(largest=max(peaks), macs_per_pixel=macs, limits=limits)
    return ranges


def _with_probes(model: ModelProto, tensors: list[str]) -> ModelProto:
    """Reduces inside the graph, so that its activations are not all held at once."""
    model = copied(model)
    graph, build = model.graph, Builder(model.graph)
    build.nodes.extend(graph.node)
    op, probes = build.op, []
    for name in tensors:
        probes.append(op("ReduceMax", op("Abs", name), output=f"largest {name}", keepdims=0))
    for name in dict.fromkeys(node.input[0] for node in layer_nodes(graph)):
        every = (build.ints(0), build.ints(2**62), build.ints(0), build.ints(_STRIDE))
        probes.append(op("Slice", op("Reshape", name, build.ints(-1)), *every, output=f"values {name}"))
    for node in layer_nodes(graph):
        probes.append(op("Cast", op("Size", node.output[0]), output=f"size {node.output[0]}", to=TensorProto.FLOAT))
    build.finish()
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in probes)
    return model
