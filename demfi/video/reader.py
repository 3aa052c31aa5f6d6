"""The simple way to read a video."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from demfi.video.colour import Converter
from demfi.video.container import main_video, open_input


def read_frames(path: str | Path) -> Iterator[np.ndarray]:
    """The main video's frames as HxWx3 RGB uint8."""
    converter = Converter()
    with open_input(path) as container:
        for frame in container.decode(main_video(container, path)):
            yield converter.to_rgb(frame)
