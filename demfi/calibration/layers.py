"""Which convolutions there are, and which of them may be quantised."""

from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from demfi.bundle.rewrite.half import is_layer, moves
from demfi.calibration.histogram import Quantised
from demfi.calibration.table import layer_of

_FLOWS = ("flows", "flows_t")
_FP8_TAPS = 32


def layer_nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for node in graph.node if is_layer(node)]


def protected_layers(graph: GraphProto, precision: Quantised) -> Mapping[str, str]:
    """The layers that are never quantised, each with the reason."""
    # All that a flow or a sampling position is computed from, back to the nearest convolutions.
    flows = set(_FLOWS)
    for node in reversed(graph.node):
        if node.op_type in ("GridSample", "Floor"):  # Floor starts the Gather form's positions.
            flows.add(node.input[-1])
        if flows.intersection(node.output) and not is_layer(node) and node.op_type != "Shape":
            flows.update(node.input)
    flows -= {tensor.name for tensor in graph.initializer}
    copies = set(flows)
    for node in graph.node:
        sources = node.input if node.op_type == "Concat" else node.input[:1] if moves(node) else ()
        if copies.intersection(sources):
            copies.update(node.output)

    weights = {tensor.name: tensor for tensor in graph.initializer}
    reasons = {}
    for node in layer_nodes(graph):
        height, width = weights[node.input[1]].dims[2:]
        if node.output[0] in flows:
            reasons[layer_of(node.name)] = "gives flows"
        elif node.input[0] in copies:
            reasons.setdefault(layer_of(node.name), "reads flows")
        elif precision == "fp8" and height * width > _FP8_TAPS:
            reasons[layer_of(node.name)] = "kernel too large"
    return reasons
