from collections import Counter

import numpy as np
import pytest

from demfi.calibration.footage import sample_footage
from demfi.errors import DemfiError
from tests.calibration.conftest import pan, write_folder


def sample(tmp_path, *videos, count=12, patch=(64, 32)):
    folders = [write_folder(tmp_path / f"video{index}", frames) for index, frames in enumerate(videos)]
    return sample_footage(folders, tmp_path, count=count, patch=patch)


def test_samples_cover_shots_motions_and_times_and_never_cross_a_cut(tmp_path):
    first, second = pan(62, seed=0) + pan(17, seed=1), pan(40, step=4, seed=2)
    footage = sample(tmp_path, first, second)
    samples = footage.calibration + footage.held_out
    assert Counter(item.window[:2] for item in samples) == {(0, 0): 4, (0, 1): 4, (1, 0): 4}
    assert len({item.t for item in footage.calibration}) == 7
    motions = [item.window.motion for item in footage.calibration]
    assert max(motions) > 2 * min(motions)
    for item in samples:
        video, _, start, _ = item.window
        assert not (video == 0 and start < 62 < start + 4)
        np.testing.assert_array_equal(np.load(item.path), (first, second)[video][start : start + 4])


def test_held_out_patches_share_no_frame_with_the_others_even_in_a_short_video(tmp_path):
    footage = sample(tmp_path, pan(13, size=(96, 64)), patch=(32, 32))
    used, held = ({item.window.start + index for item in group for index in range(4)} for group in footage)
    assert (len(footage.calibration), len(footage.held_out)) == (8, 4)
    assert used.isdisjoint(held)
    assert len({np.load(item.path).tobytes() for item in footage.held_out}) > 1


def test_patches_are_cut_where_something_moves(tmp_path):
    frames = [np.pad(frame, [(96, 0), (0, 160), (0, 0)]) for frame in pan(12, size=(32, 32))]
    for item in sample(tmp_path, frames, patch=(32, 32)).calibration:
        patch = np.load(item.path)
        assert patch.shape == (4, 32, 32, 3)
        assert (patch[0] != patch[3]).mean() > 0.1


def test_a_video_named_twice_counts_once(tmp_path):
    video = write_folder(tmp_path / "video", pan(8))
    with pytest.raises(DemfiError, match=r"too little footage.*there are 2"):
        sample_footage([video, video / ".." / "video"], tmp_path, count=6, patch=(32, 32))


@pytest.mark.parametrize("frames", [1, 3, 11])
def test_too_little_footage_is_named(tmp_path, frames):
    with pytest.raises(DemfiError, match="too little footage"):
        sample(tmp_path, pan(frames))


@pytest.mark.parametrize("noise", [0, 4])
def test_a_still_is_not_motion_even_with_noise(tmp_path, noise):
    random, still = np.random.default_rng(0), pan(1, size=(128, 96))[0]
    frames = [(still + random.normal(0, noise, still.shape)).clip(0, 255).astype(np.uint8) for _ in range(16)]
    with pytest.raises(DemfiError, match="has no motion"):
        sample(tmp_path, frames)
