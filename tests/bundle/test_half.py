import copy

import pytest
import torch
from onnx import TensorProto

from demfi.export.bundle import export_bundle
from demfi.psnr import IDENTICAL_DB, psnr
from demfi.runtime.ort.backend import OrtBackend
from demfi.runtime.parity.card import card_frames
from demfi.runtime.restorer import Restorer
from tests.bundle.graphs import element_types, parsed
from tests.bundles import tiny
from tests.conftest import TINY_LITE, TINY_PAPER

both = pytest.mark.parametrize("settings", [TINY_PAPER, TINY_LITE], ids=["paper", "lite"])


def position_arithmetic(graph):
    """The nodes between the nearest convolutions and any sampling grid."""
    wanted, nodes = {"flows"}, []
    for node in reversed(graph.node):
        if node.op_type == "GridSample":
            wanted.add(node.input[1])
        if wanted.intersection(node.output) and node.op_type not in ("Conv", "Shape"):
            wanted.update(node.input)
            nodes.append(node)
    return [node for node in nodes if node.op_type in ("Add", "Sub", "Mul", "Div", "Sigmoid", "Resize")]


@both
@pytest.mark.parametrize("stage", ["encode", "synthesize"])
def test_convolutions_are_fp16_and_coordinates_are_not(settings, stage):
    model = parsed(tiny(settings)[1], stage, precision="fp16")
    types = element_types(model)

    def seen(nodes):
        assert nodes
        return {types[name] for node in nodes for name in (*node.input, *node.output) if name}

    nodes = model.graph.node
    assert seen([node for node in nodes if node.op_type == "Conv"]) == {TensorProto.FLOAT16}
    assert TensorProto.FLOAT16 in seen([node for node in nodes if node.op_type == "Add"])
    assert TensorProto.FLOAT16 not in seen(position_arithmetic(model.graph))
    exact = ("GridSample", "Div", "AveragePool", "Log", "Softmax")
    assert TensorProto.FLOAT16 not in seen([node for node in nodes if node.op_type in exact])
    for value in (*model.graph.input, *model.graph.output):
        if value.name in ("frames", "blurry", "flows", "flows_t", "t", "s0", "st", "s1"):
            assert types[value.name] == TensorProto.FLOAT


def test_the_splat_is_the_same_graph_in_both_precisions():
    bundle = tiny(TINY_PAPER)[1]
    assert parsed(bundle, "align", precision="fp16") == parsed(bundle, "align")


@both
def test_fp16_rounds_and_stays_within_its_limit(settings):
    pictures = []
    for precision in ("fp32", "fp16"):
        with Restorer(OrtBackend(tiny(settings)[1], precision=precision, threads=1)) as net:
            pictures.append(net.window(card_frames(96, 64), 0.4)[1])
    assert 50 < psnr(*pictures) < IDENTICAL_DB


def test_weights_beyond_fp16_keep_their_layer_in_fp32(tmp_path):
    net = copy.deepcopy(tiny(TINY_PAPER)[0])
    with torch.no_grad():
        net.encode.extractor.entry.weight[0, 0, 0, 0] = 1e5
    model = parsed(export_bundle(net, tmp_path, precision="fp16", boosts=0), "encode")
    types = element_types(model)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    assert [node.name for node in convolutions if types[node.input[1]] == TensorProto.FLOAT] == [
        "encode.extractor.entry"
    ]
