"""Our network against what the authors' computed."""

import pytest
import torch

from tests.model.reference import recorded, reference_net, share_within, stage_inputs


@pytest.fixture(scope="module")
def arrays():
    return recorded()


@pytest.fixture(scope="module")
def net():
    return reference_net().requires_grad_(False)


@pytest.fixture(scope="module")
def stages(net, arrays):
    frames, t = stage_inputs(arrays)
    features = net.encode(frames)
    return features, net.align(features["flows"], t), t


def pictures(frames):
    return torch.cat(frames).permute(0, 2, 3, 1).clamp(0, 1)


@pytest.mark.parametrize("boosts", [0, 1, 3])
def test_pictures(net, arrays, stages, boosts):
    (result,) = net.synthesize(*stages, boosts)
    assert share_within(pictures(result), arrays[f"output_boosts{boosts}"]) >= 0.999


def test_another_number_of_boosts_does_not_pass(net, arrays, stages):
    assert share_within(pictures(net.synthesize(*stages, 2)[-1]), arrays["output_boosts3"]) < 0.9


def test_training_pass_and_inner_values(net, arrays, stages):
    features, flows_t, t = stages
    trace = {}
    results = net.synthesize(features, flows_t, t, 3, every_boost=True, trace=trace)
    for boosts in (0, 1, 3):
        assert share_within(pictures(results[boosts]), arrays[f"output_boosts{boosts}"]) >= 0.999
    inner = {
        "F0_first4": features["feature0"][0, :4],
        "F1_first4": features["feature1"][0, :4],
        "f01": features["flows"][0, :2],
        "f10": features["flows"][0, 2:],
        "occlusion_logit": features["occlusion"][0],
        "A0_first4": features["bolstered0"][0, :4],
        "A1_first4": features["bolstered1"][0, :4],
        "ft0_ft1": flows_t[0],
        "refined_flows": trace["motion0"][0, :4],
        "boosted_flows_3": trace["motion3"][0, :4],
    }
    for name, value in inner.items():
        assert share_within(value, arrays[name]) >= 0.999, name
