from fractions import Fraction

import numpy as np
import pytest

from demfi.errors import DemfiError
from demfi.evaluation.clip_list import ClipSettings, read_clip_list
from demfi.evaluation.metrics import psnr
from demfi.evaluation.protocol import cross_fade
from demfi.evaluation.scenes import find_scenes
from tests.conftest import ROOT
from tests.train.made import blurred, pan, write_lossless


def windows(path, **options):
    return list(find_scenes(path, **options)[0].windows())


@pytest.mark.parametrize("source", ["videos", "adobe"])
def test_only_windows_with_four_real_frames(data, source):
    frames, found = pan(43, seed=2), windows(data / source)
    assert [window.last for window in found] == [False, True]
    for b0, window in zip((13, 21), found, strict=True):
        np.testing.assert_array_equal(window.sharp, frames[b0 : b0 + 9])
        np.testing.assert_array_equal(window.blurry, [blurred(frames, b0 + 8 * step) for step in (-1, 0, 1, 2)])


def test_options_choose_the_part_and_the_blur(data):
    (window,) = windows(data / "videos", start=7, count=16, stride=4, exposure=0)
    np.testing.assert_array_equal(window.blurry, pan(43, seed=2)[7:20:4])
    assert windows(data / "videos", long_side=40)[0].sharp[0].shape == (24, 40, 3)


def test_each_shot_is_blurred_on_its_own(tmp_path):
    first, second = pan(15, seed=1), pan(13, seed=2)
    first[..., 0], second[..., 0] = 0, 255
    found = windows(write_lossless(tmp_path / "cut.mkv", np.concatenate([first, second])), stride=3, exposure=1)
    reds = [np.unique(np.stack(window.blurry)[..., 0]).tolist() for window in found]
    assert (reds, [window.last for window in found]) == ([[0], [0], [255]], [False, True, True])


def test_the_cross_fade_scores_on_the_evaluation_clips(media):
    """The expected figures were measured independently, with OpenCV's decoding and resizing."""
    scenes = find_scenes(media / "eval", clip_list=ROOT / "benchmarks" / "eval-clips.toml")
    scores = [
        np.mean(
            [
                psnr(cross_fade(*window.blurry[1:3], Fraction(step, 8)), window.sharp[step])
                for window in scene.windows()
                for step in range(8)
            ]
        )
        for scene in scenes
    ]
    assert scores == pytest.approx([35.22, 29.31, 31.90, 22.45], abs=0.05)


def test_a_clips_settings_go_before_the_lists_and_options_before_both(tmp_path):
    text = 'count=50\r\nstart=1\r\n[[clips]]\r\npath="a.mkv"\r\n[[clips]]\r\npath="b.mkv"\r\nstart=9\r\nstride=2'
    (tmp_path / "list.toml").write_text(text, encoding="utf-8-sig")
    assert read_clip_list(tmp_path / "list.toml", {"stride": 4}) == [
        ("a.mkv", ClipSettings(count=50, start=1, stride=4)),
        ("b.mkv", ClipSettings(count=50, start=9, stride=4)),
    ]


def test_a_clip_listed_twice_is_two_scenes(data, tmp_path):
    (tmp_path / "list.toml").write_text('clips = [{path = "pan.mkv"}, {path = "pan.mkv", start = 3}]')
    names = [scene.name for scene in find_scenes(data / "videos", clip_list=tmp_path / "list.toml")]
    assert names == ["pan.mkv", "pan.mkv (2)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("count = 3", "lists no clips"),
        ("[[clips]]\nstart = 3", "clip 1 .* missing .*path"),
        ('[[clips]]\npath = "pan.mkv"\nstrat = 3', "unknown field 'strat'"),
        ('[[clips]]\npath = "pan.mkv"\nstart = "3"', "`int`.*start"),
        ('[[clips]]\npath = "pan.mkv"\nexposure = 11', "1.375"),
        ('[[clips]]\npath = "absent.mkv"', "absent.mkv does not exist"),
        ("[[clips]]\npath = pan.mkv", "not TOML"),
    ],
)
def test_a_wrong_list(data, tmp_path, text, message):
    (tmp_path / "list.toml").write_text(text)
    with pytest.raises(DemfiError, match=message):
        find_scenes(data / "videos", clip_list=tmp_path / "list.toml")


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("videos", {"start": 20}, "35 frames"),
        ("adobe", {"long_side": 32}, "leave out --long-side"),
        ("adobe/test_blur", {}, "give the folder above"),
        ("photos", {}, "holds no videos"),
    ],
)
def test_wrong_data(data, folder, options, message):
    with pytest.raises(DemfiError, match=message):
        windows(data / folder, **options)
