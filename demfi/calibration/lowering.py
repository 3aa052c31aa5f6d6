"""Writes a precision into the graphs: Q/DQ nodes as TensorRT wants them, and FP16 for the rest."""

from collections.abc import Collection, Mapping

import numpy as np
from onnx import ModelProto, numpy_helper

from demfi.bundle.rewrite.edit import Builder
from demfi.bundle.rewrite.half import stages_to_half
from demfi.bundle.tensors import Stage
from demfi.calibration.histogram import DTYPES, LARGEST, Quantised

Models = Mapping[Stage, ModelProto]

_FP8_OPSET, _FP8_IR_VERSION = 19, 9
_LEAST_LIMIT = 1e-12


def copied(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def quantise(model: ModelProto, precision: Quantised, limits: Mapping[str, float]) -> None:
    """Quantise the convolutions that `limits` names, each with the range of its input.

    Scales are symmetric: one for the input, and one for each output channel of the weights.
    Biases and results stay float.
    """
    graph, build = model.graph, Builder(model.graph)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    pairs: dict[str, str] = {}

    def pair(name: str, limit: np.ndarray | float, **axis: int) -> str:
        if name not in pairs:
            scale = build.constant(np.maximum(limit, _LEAST_LIMIT) / LARGEST[precision], np.float32)
            zero = build.constant(np.zeros(np.shape(limit)), DTYPES[precision])
            steps = build.op("QuantizeLinear", name, scale, zero, **axis)  # type: ignore[arg-type]
            pairs[name] = build.op("DequantizeLinear", steps, scale, zero, **axis)  # type: ignore[arg-type]
        return pairs[name]

    for node in graph.node:
        if node.name in limits:
            largest = np.abs(numpy_helper.to_array(weights[node.input[1]])).max(axis=(1, 2, 3))
            node.input[0] = pair(node.input[0], limits[node.name])
            node.input[1] = pair(node.input[1], largest, axis=0)
        build.nodes.append(node)
    build.finish()
    if precision == "fp8":
        # Every operator that export uses means the same in 19 as in 18.
        model.opset_import[0].version, model.ir_version = _FP8_OPSET, _FP8_IR_VERSION


def lower(
    models: Models, precision: Quantised | None, limits: Mapping[str, float], keep_fp32: Collection[str]
) -> dict[Stage, ModelProto]:
    """Copies of the FP32 `models`: the nodes in `limits` quantised, and the rest FP16 unless in `keep_fp32`."""
    lowered = {stage: copied(model) for stage, model in models.items()}
    stages_to_half(lowered, {*keep_fp32, *limits})  # Scales are FP32, so a quantised convolution's own type is too.
    if precision:
        for model in lowered.values():
            quantise(model, precision, limits)
    return lowered
