"""From a source to the loss."""

import numpy as np
import pytest
import torch

from demfi.model.ops import warp
from demfi.model.stages import Frames
from demfi.train.augment import TrainingSample, make_sample
from demfi.train.clips import Clip
from demfi.train.data import Samples
from demfi.train.loss import training_loss
from demfi.train.recipe import Augmentation, LossSettings, SourceSettings


def test_flips_in_space_and_time_keep_inputs_targets_and_t_in_step():
    """Red gives a frame's time, and green and blue each pixel's place."""
    place = torch.arange(8, dtype=torch.uint8)

    def frames(times):
        planes = [(torch.full((8, 8), 8 + time), place.expand(8, 8), place[:, None].expand(8, 8)) for time in times]
        return torch.stack([torch.stack(frame) for frame in planes]).byte()

    clip, seen = Clip(blurry=frames([-8, 0, 8, 16]), sharp=frames(range(9))), set()
    for seed in range(500):
        sample = make_sample(clip, np.random.default_rng(seed), Augmentation(flips=True))
        pictures = (255 * torch.cat([sample.frames.unflatten(0, (4, 3)), sample.targets])).round()
        t, backwards = 8 * float(sample.t), bool(pictures[0, 0, 0, 0])
        times = pictures[:, 0, 0, 0] - 8
        assert (8 - times if backwards else times).tolist() == [-8, 0, 8, 16, 0, t, 8]
        assert (pictures[:, 1:] == pictures[0, 1:]).all()
        seen.add((t, backwards, *pictures[0, 1:, 0, 0].tolist()))
    assert {t for t, *_ in seen} == set(range(1, 8))
    assert len(seen) == 7 * 2 * 2 * 2


def test_rendered_flows_explain_the_frames_after_any_flip(data):
    source = SourceSettings(kind="photos", path="photos", exposures=(0,), max_speed=8)
    samples = Samples(sources=[source], root=data, crop=64, augmentation=Augmentation(transpose=True), seed=0)
    moved = still = torch.zeros(4)
    for index in range(12):
        sample = samples[index]
        frames = sample.frames.unflatten(0, (4, 3))
        flows = torch.nn.functional.interpolate(sample.flows.unflatten(0, (4, 2)), scale_factor=4, mode="bilinear")
        own, other = frames[[1, 2, 1, 2]], frames[[2, 1, 0, 3]]
        moved = moved + (warp(other, flows, "border") - own).abs().mean(dim=(1, 2, 3))
        still = still + (other - own).abs().mean(dim=(1, 2, 3))
    assert (moved < 0.4 * still).all()


def test_the_published_loss_sums_the_decoders_mean_l1_on_pixels_from_minus_one_to_one():
    targets, results = torch.rand(2, 3, 3, 8, 8), [Frames(*torch.rand(3, 2, 3, 8, 8)) for _ in range(4)]
    expected = sum(
        torch.nn.functional.l1_loss(2 * frame - 1, 2 * targets[:, index] - 1) / 3
        for frames in results
        for index, frame in enumerate(frames)
    )
    sample = TrainingSample(frames=None, t=None, targets=targets, flows=None, exposure=None, overlay=None)
    assert float(training_loss(results, {}, sample, LossSettings())) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(("kind", "path", "expected"), [("photos", "photos", 0.6), ("videos", "videos", 0.5)])
def test_a_sample_knows_the_exposure_that_it_was_really_given(data, kind, path, expected):
    source = SourceSettings(kind=kind, path=path, exposures=(0.6,), stride=4)
    samples = Samples(sources=[source], root=data, crop=32, augmentation=Augmentation(), seed=0)
    assert float(samples[0].exposure) == pytest.approx(expected)


def test_an_unknown_exposure_adds_no_loss():
    targets, estimate = torch.rand(2, 3, 3, 8, 8), torch.ones(2, 2, 2, 2, requires_grad=True)
    exposure = torch.tensor([0.5, torch.nan])
    sample = TrainingSample(frames=None, t=None, targets=targets, flows=None, exposure=exposure, overlay=None)
    loss = training_loss([Frames(*targets.unbind(1))], {"exposure": estimate}, sample, LossSettings(exposure=2))
    loss.backward()
    assert loss.item() == pytest.approx(0.5)
    assert (estimate.grad[0] > 0).all()
    assert (estimate.grad[1] == 0).all()
