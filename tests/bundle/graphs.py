"""Running a bundle's graphs by their declared names, with nothing of demfi's runtime in between."""

import dataclasses
from functools import partial

import numpy as np
import onnx
import torch

from demfi.bundle.form import Form
from demfi.bundle.tensors import run_for_window
from demfi.runtime.ort.library import load_library
from demfi.runtime.parity.card import card_frames
from demfi.runtime.pixels import pack
from tests.conftest import TINY_PAPER

RELEASED = dataclasses.replace(TINY_PAPER, fac="released")
PICTURES = ("s0", "st", "s1")


def run_model(model, tensors, *, optimise=True):
    ort = load_library()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = model if isinstance(model, bytes) else model.SerializeToString()
    session = ort.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    results = session.run(None, {value.name: tensors[value.name] for value in session.get_inputs()})
    return {value.name: result for value, result in zip(session.get_outputs(), results, strict=True)}


def run_stages(bundle, tensors, form=None, *, size=(96, 64), optimise=True):
    """Also checks that each graph is valid ONNX, and that its outputs are what it declares."""

    def run_checked(graph, given):
        outputs = run_model(graph.onnx, given, optimise=optimise)
        for spec in graph.outputs:
            assert (outputs[spec.name].dtype, outputs[spec.name].shape) == (spec.dtype, spec.shape_at(*size))
        return outputs

    tensors = dict(tensors)
    for stage in bundle.stages:
        graph = bundle.graph(stage, form or Form())
        onnx.checker.check_model(graph.onnx, full_check=True)
        tensors |= run_for_window(stage, partial(run_checked, graph), tensors)
    return tensors


def inputs(*times, size=(96, 64)):
    return {"frames": pack(card_frames(*size)), "t": np.array(times, np.float32).reshape(-1, 1, 1, 1)}


@torch.no_grad()
def expected(net, tensors, boosts=None):
    """PyTorch's pictures, one t at a time."""
    boosts = net.settings.resolve_boosts(boosts)
    passes = [net(torch.from_numpy(tensors["frames"]), t, boosts)[-1] for t in torch.from_numpy(tensors["t"])]
    return {name: torch.cat([getattr(one, name) for one in passes]).numpy() for name in PICTURES}


def assert_close(actual, wanted, names=PICTURES):
    """The splat's floor and the warp's 0.999 rule are steps, so a few values may be far off."""
    for name in names:
        assert actual[name].shape == wanted[name].shape
        assert np.mean(np.abs(actual[name] - wanted[name]) <= 1e-4) >= 0.999, name


def parsed(bundle, stage, **form):
    return onnx.load_from_string(bundle.graph(stage, Form(**form)).onnx)


def element_types(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def count(model, op_type):
    return sum(node.op_type == op_type for node in model.graph.node)
