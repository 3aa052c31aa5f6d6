import dataclasses
import math

import pytest
import torch

from demfi.bundle.settings import PRESETS
from demfi.errors import DemfiError
from demfi.model.network import DeMFI
from tests.conftest import TINY_PAPER

FACS = ["guided", "released", "no-flow", "off"]


def tiny(**changes):
    torch.manual_seed(0)
    return DeMFI(dataclasses.replace(TINY_PAPER, **changes))


def millions(**changes):
    with torch.device("meta"):
        return sum(p.numel() for p in DeMFI(dataclasses.replace(PRESETS["paper"], **changes)).parameters()) / 1e6


def test_parameter_counts_are_the_published_ones():
    assert millions() == 7.408284
    assert round(millions(train_boosts=0, boosts=0), 2) == 5.96
    assert round(millions() - millions(fac="off"), 2) == 0.09


def test_xavier_scale_is_that_of_the_published_layers_before_any_split_or_join():
    torch.manual_seed(0)
    state = DeMFI(PRESETS["paper"]).state_dict()
    published = {
        "encode.extractor.stem": (48, 96, 25),
        "encode.extractor.taps.7": (1152, 96, 1),
        "encode.extractor.motion_head": (64, 133, 9),
        "encode.fac.query": (64, 64, 1),
        "encode.refiner_share": (201, 64, 16),
        "synthesize.refiner.down1": (201, 64, 16),
        "synthesize.refiner.feature_head": (64, 133, 9),
        "synthesize.booster.mix_motion": (64, 32, 9),
        "synthesize.booster.row_gru.gates": (128, 64, 5),
    }
    for name, (inputs, outputs, taps) in published.items():
        weight, std = state[f"{name}.weight"], math.sqrt(2 / ((inputs + outputs) * taps))
        assert weight.std() == pytest.approx(std, rel=0.04), name
        assert weight.abs().max() > 2.5 * std, "a uniform distribution ends at 1.73"
    assert not any(tensor.any() for name, tensor in state.items() if name.endswith("bias"))


@pytest.mark.parametrize("fac", FACS)
def test_every_parameter_learns(fac):
    net = tiny(fac=fac)
    results = net(torch.rand(2, 12, 32, 64), torch.tensor([0.25, 0.5]))
    assert [frame.shape for result in results for frame in result] == [(2, 3, 32, 64)] * 9
    sum(frame.abs().mean() for result in results for frame in result).backward()
    assert [name for name, p in net.named_parameters() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize(("fac", "follows"), [("guided", True), ("released", True), ("no-flow", False), ("off", False)])
def test_which_fac_follows_the_flow(fac, follows):
    net, frames = tiny(fac=fac).requires_grad_(False), torch.rand(1, 12, 32, 32)
    before = net.encode(frames)["bolstered0"]
    net.encode.extractor.motion_head.bias += 3
    assert torch.equal(before, net.encode(frames)["bolstered0"]) != follows


def test_baseline_has_no_booster():
    net = tiny(train_boosts=0, boosts=0)
    assert not [name for name in net.state_dict() if "booster" in name or "pixel_decoder" in name]
    assert len(net(torch.rand(1, 12, 32, 32), torch.tensor(0.5))) == 1
    with pytest.raises(DemfiError, match="baseline"):
        net(torch.rand(1, 12, 32, 32), torch.tensor(0.5), boosts=1)


def test_samples_of_a_batch_do_not_mix():
    net, frames, t = tiny().requires_grad_(False), torch.rand(2, 12, 32, 32), torch.tensor([0.125, 0.75])
    torch.testing.assert_close(net(frames, t)[-1].st[1:], net(frames[1:], t[1:])[-1].st, atol=1e-4, rtol=0)


def test_a_released_tile_needs_the_frames_corner():
    net, frames = tiny(fac="released").requires_grad_(False), torch.rand(1, 12, 32, 320)
    net.encode.extractor.motion_head.bias += 4
    whole = net.encode(frames)["bolstered0"][..., -32:]
    corner = net.encode(frames[..., :96])["corner"]
    torch.testing.assert_close(net.encode(frames[..., -96:], corner)["bolstered0"][..., -32:], whole)
    assert (net.encode(frames[..., -96:])["bolstered0"][..., -32:] - whole).abs().max() > 0.01


@pytest.mark.parametrize("fac", FACS)
def test_autocast_keeps_motion_and_pictures_in_fp32(fac):
    net, frames, t = tiny(fac=fac).requires_grad_(False), torch.rand(1, 12, 32, 32), torch.tensor(0.5)
    trace = {}
    with torch.autocast("cpu", torch.float16):
        features = net.encode(frames)
        result = net(frames, t, trace=trace)[-1]
    assert features["bolstered0"].dtype == torch.float16
    assert {x.dtype for x in (features["flows"], trace["motion0"], trace["motion2"], *result)} == {torch.float32}
    assert (result.st - net(frames, t)[-1].st).abs().median() < 1e-3
