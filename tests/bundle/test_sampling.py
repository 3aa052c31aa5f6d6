"""The model's own warp, traced behind a convolution, in each form that a runtime may be given."""

import functools
import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto

from demfi.bundle.rewrite.cpu import tune_for_cpu
from demfi.bundle.rewrite.edit import OPSET, Builder
from demfi.bundle.rewrite.gather import to_gather
from demfi.bundle.rewrite.half import to_half
from demfi.export.tidy import tidy
from demfi.model.ops import warp
from demfi.runtime.ort.widen import widen
from tests.bundle.graphs import count, run_model

forms = pytest.mark.parametrize("form", ["native", "gather", "cpu"])
paddings = pytest.mark.parametrize("padding", ["zeros", "border"])


class Warp(torch.nn.Module):
    """Both the image and the flow come out of convolutions, which change nothing but are FP16 in that form."""

    def __init__(self, padding):
        super().__init__()
        self.padding = padding
        self.image, self.flow = (torch.nn.Conv2d(2, 2, 1, bias=False) for _ in range(2))
        torch.nn.init.dirac_(self.image.weight)
        torch.nn.init.dirac_(self.flow.weight)

    def forward(self, image, flow):
        return warp(self.image(image), self.flow(flow), self.padding)


@functools.cache
def traced(padding):
    file, free = io.BytesIO(), {0: "N", 2: "H", 3: "W"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Warp(padding),
            (torch.zeros(1, 2, 4, 6), torch.zeros(1, 2, 4, 6)),
            file,
            input_names=["image", "flow"],
            output_names=["warped"],
            dynamic_axes={"image": free, "flow": free, "warped": free},
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()


def warp_model(padding, form, *, half=False):
    model = onnx.load_from_string(traced(padding))
    tidy(model, "warp")
    if half:
        to_half(model.graph)
    if form == "gather":
        to_gather(model.graph)
        assert not count(model, "GridSample")
    elif form == "cpu":
        tune_for_cpu(model)
    return model


@forms
@paddings
@pytest.mark.parametrize("shape", [(2, 2, 9, 13), (1, 2, 1, 1), (1, 2, 5, 1)])
def test_a_warp_reads_what_pytorch_does_inside_and_outside_the_frame(form, padding, shape):
    random = np.random.default_rng(0)
    image, flow = random.random(shape, np.float32), 4 * random.standard_normal(shape, np.float32)
    wanted = warp(torch.from_numpy(image), torch.from_numpy(flow), padding)
    actual = run_model(warp_model(padding, form), {"image": image, "flow": flow})["warped"]
    np.testing.assert_allclose(actual, wanted, atol=1e-5)


@forms
@paddings
def test_huge_and_nan_flows_harm_only_their_own_pixels(form, padding):
    image, flow = np.random.default_rng(0).random((1, 2, 4, 8), np.float32), np.zeros((1, 2, 4, 8), np.float32)
    flow[0, :, 0, :5] = [np.nan, np.inf, -np.inf, 1e30, -3e9]
    actual = run_model(warp_model(padding, form), {"image": image, "flow": flow})["warped"]
    np.testing.assert_allclose(actual[:, :, 1:], image[:, :, 1:], atol=1e-5)


def test_a_large_frame_is_sampled_in_strips_with_the_same_result():
    random = np.random.default_rng(0)
    tensors = {
        "image": random.random((2, 2, 7, 9), np.float32),
        "flow": random.standard_normal((2, 2, 7, 9), np.float32),
    }
    model = warp_model("border", "native")
    tune_for_cpu(model, (1280, 736))
    assert count(model, "GridSample") == 4
    np.testing.assert_array_equal(
        run_model(model, tensors)["warped"], run_model(warp_model("border", "cpu"), tensors)["warped"]
    )


def stripe_errors(model, transposed):
    """Stripes 8 px apart move 0.25 px across 4096x64. The largest error in the first and the last 256 px."""
    stripes = np.tile(0.5 + 0.5 * np.sin(np.arange(4096) * np.pi / 4), (1, 2, 64, 1)).astype(np.float32)
    flow = np.zeros_like(stripes)
    flow[:, int(transposed)] = 0.25
    turn = (lambda x: np.ascontiguousarray(x.swapaxes(2, 3))) if transposed else (lambda x: x)
    rounding = widen(model.SerializeToString(), rounding=True)
    actual = turn(run_model(rounding, {"image": turn(stripes), "flow": turn(flow)})["warped"])
    error = np.abs(actual[..., :-1] - (0.75 * stripes[..., :-1] + 0.25 * stripes[..., 1:]))
    return error[..., :256].max(), error[..., -256:].max()


@forms
@paddings
@pytest.mark.parametrize("transposed", [False, True])
def test_wide_stripes_in_fp16_are_as_right_at_the_far_edge_as_at_the_near_one(form, padding, transposed):
    near, far = stripe_errors(warp_model(padding, form, half=True), transposed)
    assert near < 2**-11  # One step of FP16, which the stripes themselves are rounded to.
    assert far < 2**-11


def test_the_stripes_would_show_an_fp16_grid():
    model = warp_model("border", "native", half=True)
    build = Builder(model.graph)
    for node in model.graph.node:
        if node.op_type == "GridSample":
            rounded = build.op("Cast", node.input[1], to=TensorProto.FLOAT16)
            node.input[1] = build.op("Cast", rounded, to=TensorProto.FLOAT)
        build.nodes.append(node)
    build.finish()
    assert stripe_errors(model, transposed=False)[1] > 0.05
