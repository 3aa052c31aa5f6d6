"""Parity must fail for each of these faults, and name the stage. Each is put into real exported graphs."""

import dataclasses

import onnx
import pytest
from onnx import TensorProto

from demfi.bundle.manifest import Bundle
from demfi.bundle.rewrite.edit import Builder
from demfi.errors import DemfiError
from demfi.runtime.ort.backend import OrtBackend
from demfi.runtime.parity.card import card_frames
from demfi.runtime.parity.compare import ParityCase, compare
from demfi.runtime.parity.limits import LIMITS
from demfi.runtime.parity.verdict import Verdict
from demfi.runtime.pytorch.backend import TorchBackend
from tests.bundles import random_net, tiny
from tests.conftest import TINY_LITE, TINY_PAPER

each_precision = pytest.mark.parametrize("precision", ["fp32", "fp16"])
each_network = pytest.mark.parametrize("settings", [TINY_PAPER, TINY_LITE], ids=["paper", "lite"])


def judge(backend, net, *, size=(96, 32), rivals=()):
    reference = TorchBackend(net, reference=True)
    return Verdict(compare(backend, reference, [ParityCase("card", card_frames(*size))], [0.375], rivals=rivals))


def damage(monkeypatch, op_type, change):
    """`change(node, builder)` is applied to every such node of every graph that a backend gets."""
    sound = Bundle.graph

    def graph(bundle, stage, form):
        made = sound(bundle, stage, form)
        model = onnx.ModelProto.FromString(made.onnx)
        build = Builder(model.graph)
        for node in model.graph.node:
            if node.op_type == op_type:
                change(node, build)
            build.nodes.append(node)
        build.finish()
        return dataclasses.replace(made, onnx=model.SerializeToString())

    monkeypatch.setattr(Bundle, "graph", graph)


def set_attribute(name, value):
    def change(node, _):
        kept = [item for item in node.attribute if item.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])

    return change


@each_precision
@each_network
def test_other_weights(settings, precision):
    report = judge(OrtBackend(tiny(settings)[1], precision=precision), random_net(settings, seed=1))
    assert not report.passed and report.first_departure == "encode"


def test_another_network():
    with pytest.raises(DemfiError, match="different networks"):
        judge(OrtBackend(tiny(TINY_PAPER)[1]), random_net(TINY_LITE))


@each_precision
@pytest.mark.parametrize("boosts", [1, 3])
def test_a_wrong_number_of_boosts(boosts, precision):
    net = random_net(TINY_PAPER)
    rivals = [TorchBackend(net, boosts=count) for count in (1, 3)]
    report = judge(TorchBackend(net, boosts=boosts, precision=precision), net, rivals=rivals)
    assert report.first_departure == "synthesize"
    assert f"synthesize: its results are those of {boosts} boosts, not 2" in report.failures
    assert judge(TorchBackend(net, precision=precision), net, rivals=rivals).passed


@each_precision
@each_network
def test_an_fp16_grid_on_wide_frames(settings, precision, monkeypatch):
    def round_grid(node, build):
        node.input[1] = build.op("Cast", build.op("Cast", node.input[1], to=TensorProto.FLOAT16), to=TensorProto.FLOAT)

    net, bundle = tiny(settings)
    assert judge(OrtBackend(bundle, precision=precision), net, size=(1920, 32)).passed
    damage(monkeypatch, "GridSample", round_grid)
    assert judge(OrtBackend(bundle, precision=precision), net, size=(1920, 32)).first_departure


@each_precision
@each_network
def test_nearest_sampling(settings, precision, monkeypatch):
    net, bundle = tiny(settings)
    damage(monkeypatch, "GridSample", set_attribute("mode", b"nearest"))
    assert judge(OrtBackend(bundle, precision=precision), net).first_departure == "encode"


@each_precision
@each_network
def test_a_splat_that_does_not_add(settings, precision, monkeypatch):
    net, bundle = tiny(settings)
    damage(monkeypatch, "ScatterElements", set_attribute("reduction", b"none"))
    report = judge(OrtBackend(bundle, precision=precision), net)
    assert [check.tensor.name for check in report.checks if not check.passed] == ["flows_t"]
    assert report.first_departure == "align"


def test_fp16_passed_off_as_fp32():
    net, bundle = tiny(TINY_PAPER)
    comparison = judge(OrtBackend(bundle, precision="fp16"), net).comparison
    assert Verdict(comparison).passed and not Verdict(comparison, LIMITS["fp32"]).passed


def test_overflow_is_reported_with_its_stage():
    net = random_net(TINY_PAPER)
    net.synthesize.pixel_decoder.exit.weight.data *= 1e4
    net.synthesize.pixel_decoder.entry.weight.data *= 1e3
    report = judge(TorchBackend(net, precision="fp16"), net)
    assert report.first_departure == "synthesize" and "synthesize: st is not finite" in report.failures


def test_a_fault_outside_the_stages_is_found_and_located():
    class Smudged(TorchBackend):
        def run(self, windows):
            for sharp in super().run(windows):
                if sharp.s0 is None:  # Only the path that gives St alone.
                    sharp.st[5:15, 70:80] = 0
                yield sharp

    net = random_net(TINY_PAPER)
    report = judge(Smudged(net), net)
    worst = report.comparison.worst_frame
    assert not report.passed and report.first_departure is None
    assert (worst.name, worst.worst_region.x, worst.worst_region.y) == ("st", 64, 0)
