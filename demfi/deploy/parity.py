"""The job behind `demfi parity`: a model on any backend against its weights in PyTorch FP32."""

import dataclasses
import logging
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from demfi.bundle.tensors import Size, round_up
from demfi.errors import DemfiError, OutOfMemory
from demfi.files import sha256_file
from demfi.loading.backends import Opener
from demfi.loading.model_files import BUILTIN_WEIGHTS, ModelFiles
from demfi.loading.options import ModelChoice
from demfi.runtime.backend import Backend
from demfi.runtime.memory import bytes_per_pixel
from demfi.runtime.parity.card import card_frames
from demfi.runtime.parity.compare import ParityCase, compare
from demfi.runtime.parity.limits import LIMITS
from demfi.runtime.parity.verdict import Verdict
from demfi.runtime.pytorch import library as pytorch

log = logging.getLogger(__name__)

TIMES = (0.125, 0.5, 0.875)
SAMPLE_SIZE = (320, 192)
SEARCHED_FRAMES = 1000
"""Windows are spread over this many frames at most, so that a film is not decoded to its end."""


def parity(
    model: Path | None = None,
    *,
    weights: Path | None = None,
    video: Path | None = None,
    backend: str = "auto",
    device: str | None = None,
    boosts: int | None = None,
    precision: str | None = None,
    reference: Literal["torch", "onnxruntime"] = "torch",
    windows: int = 3,
    times: Sequence[float] = TIMES,
    size: Size | None = None,
    min_psnr_db: float | None = None,
) -> Verdict:
    """Without a `video`, the frames are the project's own sample. A test card of the same size is always added."""
    if windows < 1:
        raise DemfiError(f"windows is {windows}; use 1 or more")
    if not times or not all(0 < t < 1 for t in times):
        raise DemfiError(f"t is {', '.join(map(str, times))}; use times above 0 and below 1")
    if weights and reference != "torch":
        raise DemfiError("--weights needs the torch reference; leave out --weights or --reference")
    files = ModelFiles(model, boosts=boosts)
    truth = _weights_of(files, weights) if reference == "torch" else ModelFiles(files.bundle.folder)
    with ExitStack() as stack:
        # Engines are not checked first: one that fails is just what this has to explain.
        tested = Opener(ModelChoice(backend=backend, device=device, precision=precision), files).open(
            check_engines=False
        )
        stack.callback(tested.close)
        samples = _samples(video, windows, size, tested.max_size)
        count = tested.info.boosts
        counts = [count]
        if reference == "torch" and truth.net.settings.train_boosts:
            counts += [other for other in (count - 1, count + 1) if other >= 0]
        plain, *rivals = (
            stack.enter_context(closing(Opener(ModelChoice(), truth).reference(boosts=n))) for n in counts
        )
        if plain.info.model_hash != tested.info.model_hash:
            log.warning("%s was not made from the weights in %s", files.name, truth.name)
        _check_memory(tested, plain, samples[0].frames[0])
        comparison = compare(tested, plain, samples, times, rivals=rivals)
    limits = LIMITS[tested.info.precision]
    return Verdict(comparison, limits if min_psnr_db is None else dataclasses.replace(limits, picture_db=min_psnr_db))


def _weights_of(files: ModelFiles, weights: Path | None) -> ModelFiles:
    alone = "or pass --reference onnxruntime to check only that the backend runs the bundle's graphs rightly"
    if not pytorch.installed():
        raise DemfiError(f"the reference is PyTorch; install demfi with the `export` extra, {alone}")
    if weights:
        if weights.is_dir():
            raise DemfiError(f"{weights} is a folder; give --weights a .safetensors file or the authors' .pt")
        return ModelFiles(weights)
    if files.weights:
        return files
    if files.bundle.weights_sha256 == sha256_file(BUILTIN_WEIGHTS):
        return ModelFiles(None)
    raise DemfiError(f"a bundle holds no PyTorch weights; give --weights the file that it was exported from, {alone}")


def _samples(video: Path | None, count: int, size: Size | None, max_size: Size | None) -> list[ParityCase]:
    frames: Iterable[np.ndarray]
    if video is None:
        from demfi.footage.street import blurry_frames

        frames = blurry_frames(*(size or max_size or SAMPLE_SIZE), count + 3)
    else:
        from demfi.video.reader import read_frames

        frames = islice(read_frames(video), SEARCHED_FRAMES)
    limits = [limit for limit in (size, max_size) if limit]
    samples = spread_windows((_crop(frame, limits) for frame in frames), count)
    if not samples:
        raise DemfiError(f"{video} has no frames; give a video or a folder of images")
    height, width = samples[0].frames[0].shape[:2]
    return [*samples, ParityCase("test card", card_frames(width, height))]


def _crop(frame: np.ndarray, limits: Sequence[Size]) -> np.ndarray:
    for width, height in limits:
        top, left = max(frame.shape[0] - height, 0) // 2, max(frame.shape[1] - width, 0) // 2
        frame = frame[top : top + height, left : left + width]
    return np.ascontiguousarray(frame)


def spread_windows(frames: Iterable[np.ndarray], count: int) -> list[ParityCase]:
    """Up to `count` windows from all over `frames`, in one pass that never holds more than twice as many."""
    recent: deque[np.ndarray] = deque(maxlen=4)
    kept: list[ParityCase] = []
    stride = 1
    for index, frame in enumerate(frames):
        recent.append(frame)
        if index >= 3 and (index - 3) % stride == 0:
            kept.append(ParityCase(f"frames {index - 3}-{index}", list(recent)))
            if len(kept) == 2 * count:
                kept, stride = kept[::2], 2 * stride
    if recent and not kept:
        return [ParityCase(f"frames 0-{len(recent) - 1}", [recent[0]] * (4 - len(recent)) + list(recent))]
    return [kept[index] for index in dict.fromkeys(np.linspace(0, len(kept) - 1, count).round().astype(int)) if kept]


def _check_memory(tested: Backend, plain: Backend, frame: np.ndarray) -> None:
    """Parity uses no tiles, since they would hide the faults that only wide frames show."""
    height, width = frame.shape[:2]
    on_host = [each for each in (tested, plain) if each.info.device == "cpu"]
    rate = sum(bytes_per_pixel(each.settings, each.info) for each in on_host)
    rows = plain.free_memory() // (rate * round_up(width))
    if rows < height:
        raise OutOfMemory(
            f"comparing {width}x{height} frames needs more memory than is free; "
            f"compare a band of them with --size {width}x{max(rows // 64 * 32, 32)}"
        )
