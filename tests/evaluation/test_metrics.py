import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from demfi.errors import DemfiError
from demfi.evaluation.metrics import optical_flow, psnr, ssim, tof
from tests.train.made import pan, texture


@pytest.mark.parametrize("noise", [1, 10, 80])
def test_psnr_and_ssim_are_scikit_images(noise):
    truth = texture(0, 53, 37)
    frame = (truth + np.random.default_rng(0).normal(0, noise, truth.shape)).clip(0, 255).astype(np.uint8)
    expected = structural_similarity(
        frame, truth, channel_axis=2, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
    )
    assert ssim(frame, truth) == pytest.approx(expected, abs=1e-9)
    assert psnr(frame, truth) == pytest.approx(peak_signal_noise_ratio(truth, frame), abs=1e-4)


def test_an_exact_frame_has_finite_scores():
    frame = texture(0, 16, 16)
    assert (psnr(frame, frame), ssim(frame, frame)) == (100, pytest.approx(1))


def test_a_frame_smaller_than_ssims_window():
    with pytest.raises(DemfiError, match="--metric psnr"):
        ssim(texture(0, 16, 8), texture(0, 16, 8))


def test_tof_is_the_error_of_the_motion_in_pixels():
    frames = pan(4, width=128, height=96)
    truth = optical_flow(frames[0], frames[3])
    errors = [tof(optical_flow(frames[0], frame), truth) for frame in frames]
    assert errors == pytest.approx([3, 2, 1, 0], abs=0.1)
