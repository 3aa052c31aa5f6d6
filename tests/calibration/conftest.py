import numpy as np
import pytest
from PIL import Image

from demfi.runtime.parity.card import card_frames


def write_folder(folder, frames):
    """A folder of images is a video that keeps every pixel."""
    folder.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{index}.png", compress_level=0)
    return folder


def pan(count, *, step=1, size=(64, 32), seed=0):
    """A smooth random texture in a tint of its own, sliding `step` px a frame."""
    random = np.random.default_rng(seed)
    width = size[0] + count * step
    coarse = random.random((size[1] // 8 + 1, width // 8 + 1, 1)) * np.roll([255, 150, 40], seed)
    wide = np.asarray(Image.fromarray(coarse.astype(np.uint8)).resize((width, size[1]), Image.Resampling.BICUBIC))
    return [wide[:, index * step : index * step + size[0]] for index in range(count)]


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("footage") / "clip", card_frames(64, 64, 24))
