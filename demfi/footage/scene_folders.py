"""The layout of the authors' Adobe240 and GoPro data: SPLIT/ and SPLIT_blur/, with one folder for each scene."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from demfi.errors import DemfiError
from demfi.footage.sampling import visible_files


@dataclass(frozen=True, kw_only=True)
class SceneFolder:
    """Frames by number. A blurry frame has the number of the sharp frame at its centre."""

    name: str
    sharp: dict[int, Path]
    blurry: dict[int, Path]
    windows: list[range]
    """The numbers of each four blurry frames in a row, where the sharp frames between the middle two all exist."""


def numbered_frames(folder: Path) -> dict[int, Path]:
    files = visible_files(folder, (".png", ".jpg", ".jpeg"))
    frames: dict[int, Path] = {}
    for file in files:
        if not file.stem.isdecimal():
            raise DemfiError(f"{file} is not named by its frame number, as 00017.png is; rename or remove it")
        if frames.setdefault(int(file.stem), file) != file:
            raise DemfiError(f"{file} and {frames[int(file.stem)]} have the same frame number; remove one")
    return frames


def read_scene(sharp_folder: Path, blurry_folder: Path) -> SceneFolder:
    sharp, blurry = numbered_frames(sharp_folder), numbered_frames(blurry_folder)
    numbers = sorted(blurry)
    if len(numbers) < 4:
        raise DemfiError(f"{blurry_folder} has {len(numbers)} frames, and a window needs 4; remove the scene")
    stride = int(np.diff(numbers).min())
    if stride == 1:
        raise DemfiError(
            f"{blurry_folder} has consecutive numbers; name each blurry frame after the sharp frame at its centre"
        )
    windows = [range(first, first + 4 * stride, stride) for first in numbers]
    windows = [window for window in windows if all(number in blurry for number in window)]
    windows = [window for window in windows if all(number in sharp for number in range(window[1], window[2] + 1))]
    if not windows:
        raise DemfiError(
            f"{sharp_folder} lacks the sharp frames between the blurry ones of {blurry_folder}; copy the scene again"
        )
    return SceneFolder(name=blurry_folder.name, sharp=sharp, blurry=blurry, windows=windows)


def read_scenes(root: Path, split: str) -> list[SceneFolder]:
    sharp, blurry = root / split, root / f"{split}_blur"
    if not sharp.is_dir() or not blurry.is_dir():
        raise DemfiError(f"{root} does not hold {split}/ and {split}_blur/; give the folder that has both")
    names = sorted(folder.name for folder in blurry.glob("[!.]*") if folder.is_dir())
    if not names:
        raise DemfiError(f"{blurry} holds no scenes; put each scene's frames in a folder of its own")
    return [read_scene(sharp / name, blurry / name) for name in names]


def read_images(paths: list[Path]) -> np.ndarray:
    """(N, H, W, 3) RGB uint8."""
    frames = []
    for path in paths:
        try:
            with Image.open(path) as image:
                frames.append(np.asarray(image.convert("RGB")))
        except OSError as error:
            raise DemfiError(f"{path} cannot be read as an image ({error}); replace it") from error
        if frames[-1].shape != frames[0].shape:
            raise DemfiError(f"{path} and {paths[0]} differ in size; give sharp and blurry frames the same size")
    return np.stack(frames)
