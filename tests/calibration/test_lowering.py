import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from demfi.bundle.rewrite.cpu import tune_for_cpu
from demfi.calibration.histogram import LARGEST, round_to
from demfi.calibration.layers import protected_layers
from demfi.calibration.lowering import quantise
from tests.bundle.graphs import run_model
from tests.bundles import tiny
from tests.conftest import TINY_LITE, TINY_PAPER


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("first", ["Relu", "Neg"])
def test_q_dq_and_its_cpu_form_both_compute_the_quantised_convolution(precision, first):
    random = np.random.default_rng(0)
    x = (random.standard_normal((1, 8, 16, 16)) * np.geomspace(1e-4, 3, 16)).astype(np.float32)
    weight = (random.standard_normal((4, 8, 1, 1)) * np.geomspace(1e-2, 10, 4).reshape(4, 1, 1, 1)).astype(np.float32)
    nodes = [helper.make_node(first, ["x"], ["a"], "first"), helper.make_node("Conv", ["a", "w"], ["y"], "layer")]
    edges = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph(nodes, "one", *edges, [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    quantise(model, precision, {"layer": 4.0})

    steps = np.abs(weight).max(axis=1, keepdims=True) / LARGEST[precision]
    rounded = round_to(np.maximum(x, 0) if first == "Relu" else -x, np.float32(4 / LARGEST[precision]), precision)
    wanted = np.einsum("oi,nihw->nohw", round_to(weight, steps, precision)[..., 0, 0], rounded)
    np.testing.assert_allclose(run_model(model, {"x": x}, optimise=False)["y"], wanted, rtol=1e-4, atol=2e-6)
    tune_for_cpu(model)
    np.testing.assert_allclose(run_model(model, {"x": x})["y"], wanted, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("sampling", ["native", "gather"])
def test_the_paper_layers_that_give_or_read_flows_are_protected(sampling):
    bundle = tiny(TINY_PAPER, **({"sampling": sampling} if sampling == "gather" else {}))[1]
    encode, synthesize = (bundle.stored(stage).graph for stage in ("encode", "synthesize"))
    assert protected_layers(encode, "int8") == {
        "encode.extractor.motion_head": "gives flows",
        "encode.refiner_share": "reads flows",
    }
    assert protected_layers(synthesize, "int8") == {
        "synthesize.refiner.down1": "reads flows",
        "synthesize.refiner.motion_head": "gives flows",
        "synthesize.booster.reference.0": "reads flows",
        "synthesize.booster.motion.0": "reads flows",
        "synthesize.booster.motion_head.2": "gives flows",
        "synthesize.pixel_decoder.entry": "reads flows",
    }
    assert protected_layers(synthesize, "fp8")["synthesize.booster.reduce"] == "kernel too large"


def test_lite_protects_its_flow_heads():
    graph = tiny(TINY_LITE)[1].stored("encode").graph
    assert protected_layers(graph, "int8")["encode.motion.head"] == "gives flows"
