"""Fine-tuning holds footage out, and says whether it helped."""

import numpy as np
import pytest
import torch
from PIL import Image

from demfi.loading.model_files import BUILTIN_WEIGHTS
from demfi.model.weights import load_weights, save_weights
from demfi.train.comparison import NEW, Comparison, compare, held_out_scenes
from demfi.train.footage import split_windows
from demfi.train.recipe import read_recipe
from tests.train.made import pan, write_lossless

QUICK = ("steps=1", "crop=32", "batch=1", "validation_samples=1", "data.0.stride=2")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for seed, name in enumerate(("a.mkv", "b.mkv")):
        write_lossless(folder / name, pan(9, seed=seed))
    return folder


def windows(length, span):
    return (np.arange(length) <= length - span).astype(float)


@pytest.mark.parametrize(("count", "held"), [(2, [1]), (4, [3]), (10, [4, 9])])
def test_whole_videos_are_held_out(count, held):
    train, test = split_windows([windows(30, 9)] * count, 0.2, 9)
    assert [index for index, own in enumerate(test) if own.any()] == held
    assert [index for index, own in enumerate(train) if not own.any()] == held


@pytest.mark.parametrize("length", [18, 30, 200])
def test_a_lone_video_gives_its_end_and_shares_no_frame(length):
    (train,), (test,) = split_windows([windows(length, 9)], 0.2, 9)
    assert np.flatnonzero(train)[-1] + 9 == np.flatnonzero(test)[0]


def test_a_lone_short_video_is_all_for_training():
    (train,), (test,) = split_windows([windows(17, 9)], 0.2, 9)
    assert (train.sum(), test.sum()) == (9, 0)


def test_one_command_trains_and_compares(cli, clips, tmp_path):
    settings = [f"--set={setting}" for setting in QUICK]
    result = cli("train", "fine-tune", "--init=lite", "--data", clips, "--out", tmp_path, "--device=cpu", *settings)
    assert result.status == 0, result.err
    assert "Held out: b.mkv\n" in result.out
    assert "no real difference" in result.out
    assert result.out.splitlines()[-1].endswith("best.safetensors")
    with Image.open(tmp_path / "comparison.png") as picture:
        assert np.asarray(picture).std() > 20


def test_it_says_when_the_new_model_is_worse(clips, tmp_path):
    net = load_weights(BUILTIN_WEIGHTS)
    with torch.no_grad():
        net.deblur.second_look.head.weights.bias += 3
    save_weights(net, tmp_path / "spoilt.safetensors")
    scenes = held_out_scenes(read_recipe("fine-tune", QUICK), clips)
    models = {"built-in": BUILTIN_WEIGHTS, NEW: tmp_path / "spoilt.safetensors"}
    assert "worse. Keep the built-in model" in str(compare(scenes, models, tmp_path / "sheet.png", device="cpu"))


def test_it_says_when_the_new_model_is_better():
    scores = {"cross-fade": {"average": 28.0}, "built-in": {"average": 30.0}, NEW: {"average": 30.4}}
    assert str(Comparison(clips=["a"], psnr=scores)).endswith("0.40 dB better than the built-in model.")
