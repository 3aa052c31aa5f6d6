import pytest
import torch
from PIL import Image

from demfi.model.network import DeMFI
from demfi.model.weights import save_weights
from tests.conftest import TINY_PAPER
from tests.train.made import pan, texture, write_lossless, write_scene


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """photos/, videos/ and, in adobe/, the authors' layout. Do not write to it."""
    root = tmp_path_factory.mktemp("data")
    (root / "photos").mkdir()
    for seed in range(2):
        Image.fromarray(texture(seed, 96, 80)).save(root / "photos" / f"{seed}.png")
        write_scene(root / "adobe", "train", f"scene{seed}", pan(43, seed=seed))
        write_scene(root / "adobe", "test", f"scene{seed}", pan(43 + 8 * seed, seed=2 + seed))
    write_lossless(root / "videos" / "pan.mkv", pan(43, seed=2))
    return root


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    torch.manual_seed(0)
    save_weights(DeMFI(TINY_PAPER), path)
    return path
