"""What the shipped weights promise, on footage that they were not trained on."""

from fractions import Fraction

import numpy as np
import pytest

import demfi
from demfi.bundle.settings import PRESETS
from demfi.footage import street
from demfi.model.cost import count_cost
from demfi.psnr import psnr

WIDTH, HEIGHT = 320, 184


@pytest.fixture(scope="module")
def net():
    with demfi.load(backend="onnxruntime", device="cpu") as restorer:
        yield restorer


def truth(time):
    return street.sharp_frame(WIDTH, HEIGHT, Fraction(time)) / 255


def exposed(count):
    offsets = [Fraction(step - count // 2, 8) for step in range(count)]
    return [np.rint(255 * np.mean([truth(n + at) for at in offsets], axis=0)).astype(np.uint8) for n in range(4, 8)]


def sharpness(frame):
    return np.sqrt(np.mean(np.diff(frame, axis=1) ** 2))


@pytest.mark.parametrize("count", [5, 7, 11])
def test_it_deblurs_and_beats_a_cross_fade(net, count):
    frames = exposed(count)
    s0, st, _ = net.window(frames, t=0.5)
    assert psnr(s0, truth(5)) > psnr(frames[1] / 255, truth(5)) + 0.5
    assert psnr(st, truth(5.5)) > psnr(frames[1] / 510 + frames[2] / 510, truth(5.5)) + 1.5


def test_sharp_moving_frames_are_kept(net):
    frames = exposed(1)
    for restored, frame in zip(net.stream(frames, factor=1), frames, strict=True):
        assert psnr(restored / 255, frame / 255) >= 38


def test_a_still_scene_comes_back_unchanged(net):
    still = exposed(1)[0]
    assert all(np.array_equal(frame, still) for frame in net.stream([still] * 3, factor=3))


def test_sharpness_does_not_pulse_and_the_rim_is_not_dark(net):
    frames = np.array(list(net.stream(exposed(7), factor=4))[4:9]) / 255
    truths = np.array([truth(5 + Fraction(step, 4)) for step in range(5)])
    ratios = [sharpness(frame) / sharpness(true) for frame, true in zip(frames, truths, strict=True)]
    assert min(ratios) > 0.9 * max(ratios)
    for edge in (np.s_[:, :2], np.s_[:, -2:], np.s_[:, :, :2], np.s_[:, :, -2:]):
        assert frames[edge].mean() == pytest.approx(truths[edge].mean(), abs=0.01)


def test_it_stays_within_its_arithmetic_budget():
    assert count_cost(PRESETS["lite"], width=640, height=352).macs_per_output_pixel(8) <= 60_000


def test_the_demo_writes_its_video_and_reports_a_gain(cli, tmp_path):
    from demfi.video.reader import read_frames

    out = tmp_path / "demo.mp4"
    result = cli("demo", "--out", out, "--backend", "onnxruntime")
    assert float(result.out.split("Gain")[1].split()[0]) > 1.5
    assert "onnxruntime" in result.out
    assert next(read_frames(out)).shape == (288, 1024, 3)
    assert "--overwrite" in cli("demo", "--out", out).err
