"""Turns sharp high-frame-rate footage into what a slower, smaller camera would have seen."""

import math
from pathlib import Path

import numpy as np

from demfi.errors import DemfiError

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mxf", ".y4m")


def visible_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files in and below `folder`, in order, without hidden ones such as macOS's `._` companions."""
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in suffixes and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )


def find_videos(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise DemfiError(f"{path} does not exist; give a video or a folder of them")
    if not (files := visible_files(path, VIDEO_SUFFIXES)):
        raise DemfiError(f"{path} holds no videos; give a folder of {', '.join(VIDEO_SUFFIXES)} files")
    return files


def exposure_offsets(frames: int) -> np.ndarray:
    """The sharp frames to average, counted from the centre, for an exposure of this many.

    An even exposure has no middle frame. To stay centred it takes half of the frame at each end, by listing the
    others twice.
    """
    offsets = np.arange(-(frames // 2), frames // 2 + 1)
    return offsets if frames % 2 or not frames else np.repeat(offsets, 2)[1:-1]


def shrunk_size(width: int, height: int, long_side: int | None) -> tuple[int, int]:
    """Width and height with at most `long_side` pixels, rounded down to multiples of 8. None keeps the size."""
    if long_side is None:
        return width, height
    longest = max(width, height, long_side)
    return max(8, width * long_side // longest // 8 * 8), max(8, height * long_side // longest // 8 * 8)


def shrink(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an HxWx3 uint8 frame by area: each new pixel is the mean of what it covers."""
    if frame.shape[1::-1] == size:
        return frame
    columns = _shrink_rows(np.ascontiguousarray(_shrink_rows(frame, size[1]).swapaxes(0, 1)), size[0])
    return np.ascontiguousarray(columns.round().astype(np.uint8).swapaxes(0, 1))


def _shrink_rows(image: np.ndarray, count: int) -> np.ndarray:
    step = len(image) / count
    starts = np.arange(count) * step
    total = np.zeros((count, *image.shape[1:]), np.float32)
    for offset in range(math.ceil(step) + 1):
        rows = starts.astype(int) + offset
        covered = (np.minimum(rows + 1, starts + step) - np.maximum(rows, starts)).clip(0) / step
        if covered.any():
            total += covered.astype(np.float32)[:, None, None] * image[rows.clip(max=len(image) - 1)]
    return total
