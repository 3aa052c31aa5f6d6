"""Runs a backend beside a reference, and measures the differences. `verdict` judges them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from demfi.bundle.tensors import PICTURES, STAGES, run_for_window
from demfi.errors import DemfiError
from demfi.psnr import decibels, mean_square, psnr
from demfi.runtime.backend import Backend, BackendInfo, NotFinite, Pass, Window
from demfi.runtime.parity import measures
from demfi.runtime.parity.measures import Region, Spread
from demfi.runtime.pixels import pack, unpack

FLOAT32 = np.dtype("float32")
Arrays = dict[str, np.ndarray]


class ParityCase(NamedTuple):
    name: str
    frames: Sequence[np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TensorError:
    stage: str
    name: str
    sample: str
    error: Spread
    size: float
    """The root mean square of the reference's values."""


@dataclass(frozen=True, kw_only=True)
class FrameError:
    sample: str
    t: float
    name: str
    rounded: bool
    """Made in an integer type, whose rounding is not counted as error."""
    psnr_db: float
    error: Spread
    worst_region: Region


class Pictures(NamedTuple):
    expected: np.ndarray
    actual: np.ndarray
    error: np.ndarray


@dataclass(kw_only=True)
class Comparison:
    backend: BackendInfo
    reference: BackendInfo
    tensors: list[TensorError] = field(default_factory=list)
    frames: list[FrameError] = field(default_factory=list)
    worst_pictures: Pictures | None = None
    closer_boosts: int | None = None
    """Another count of boosts, if the backend's results are clearly nearer to what that gives."""

    @property
    def worst_frame(self) -> FrameError:
        return min(self.frames, key=lambda frame: frame.psnr_db)


def compare(
    backend: Backend,
    reference: Backend,
    samples: Sequence[ParityCase],
    times: Sequence[float],
    *,
    rivals: Sequence[Backend] = (),
) -> Comparison:
    """Each stage is given the reference's inputs, so a fault shows in its own stage and in no later one.

    The pictures come from `run`, frames to frames, which also covers the wiring and the transfers. `rivals` are the
    reference with other counts of boosts: one boost more or less can change the picture less than FP16 may.
    """
    comparison = Comparison(backend=backend.info, reference=reference.info)
    for sample in samples:
        height, width = sample.frames[0].shape[:2]
        inputs = {"frames": pack(sample.frames, backend.max_size)}
        features = _compare_features(comparison, backend, reference, inputs, sample.name)
        expected: list[Arrays] = []
        for t in times:
            inputs = features | {"t": np.full((1, 1, 1, 1), t, np.float32)}
            inputs |= _compare_stage(comparison, backend, reference, "align", inputs, sample.name)[1]
            actual, wanted = _compare_stage(comparison, backend, reference, "synthesize", inputs, sample.name)
            if sample is samples[0] and not expected:
                comparison.closer_boosts = _closer_boosts(actual["st"], wanted["st"], rivals, inputs)
            expected.append(
                {name: unpack(wanted[name], width=width, height=height, dtype=FLOAT32) for name in PICTURES}
            )
        del features, inputs
        _compare_pictures(comparison, backend, sample, [Pass(t, ends=True) for t in times], FLOAT32, expected)
        if sample is samples[-1]:  # As most of a video's frames are made: St alone, and in the frames' own type.
            _compare_pictures(comparison, backend, sample, [Pass(times[0])], sample.frames[0].dtype, expected)
    comparison.tensors.sort(key=lambda tensor: STAGES.index(tensor.stage))
    return comparison


def _compare_features(
    comparison: Comparison, backend: Backend, reference: Backend, frames: Arrays, sample: str
) -> Arrays:
    """The stages that do not depend on t. Returns the reference's outputs."""

    def expected(stage: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        return _compare_stage(comparison, backend, reference, stage, dict(inputs), sample)[1]

    stages = reference.settings.description.stages
    if backend.settings.description.stages != stages:
        raise _different_networks(stages[0])
    features: Arrays = {}
    for stage in stages[: stages.index("align")]:
        features |= run_for_window(stage, partial(expected, stage), features or frames)
    return features


def _different_networks(stage: str) -> DemfiError:
    return DemfiError(
        f"the model and the reference are different networks, whose `{stage}` outputs do not compare; "
        "give the weights that the bundle was exported from"
    )


def _compare_stage(
    comparison: Comparison, backend: Backend, reference: Backend, stage: str, inputs: Arrays, sample: str
) -> tuple[Arrays, Arrays]:
    expected = reference.run_stage(stage, inputs).outputs
    actual = backend.run_stage(stage, inputs).outputs
    if _shapes(actual) != _shapes(expected):
        raise _different_networks(stage)
    for name, wanted in expected.items():
        error = Spread.of(measures.errors(actual[name], wanted))
        size = mean_square(wanted) ** 0.5
        comparison.tensors.append(TensorError(stage=stage, name=name, sample=sample, error=error, size=size))
    return actual, expected


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def _closer_boosts(actual: np.ndarray, expected: np.ndarray, rivals: Sequence[Backend], inputs: Arrays) -> int | None:
    margin_db = 3
    least = psnr(actual, expected) + margin_db
    for rival in rivals:
        if psnr(actual, rival.run_stage("synthesize", inputs).outputs["st"]) > least:
            return rival.info.boosts
    return None


def _compare_pictures(
    comparison: Comparison,
    backend: Backend,
    sample: ParityCase,
    passes: Sequence[Pass],
    dtype: np.dtype,
    expected: Sequence[Mapping[str, np.ndarray]],
) -> None:
    windows = [Window(frames=sample.frames, passes=passes, dtype=dtype)]
    if backend.settings.fac == "released" and not passes[0].ends:
        # Tiles have an `encode` of their own. Given the frame's own corner, it must give the same.
        windows.append(replace(windows[0], tile=1))
    try:
        results = list(backend.run(windows))[-len(passes) :]
    except NotFinite:
        results = None
    for index, one in enumerate(passes):
        for name in PICTURES if one.ends else ["st"]:
            wanted = expected[index][name]
            actual = getattr(results[index], name) if results else np.full_like(wanted, np.nan)
            error = measures.errors_beyond_rounding(actual, wanted)
            frame = FrameError(
                sample=sample.name,
                t=one.t,
                name=name,
                rounded=dtype != FLOAT32,
                psnr_db=decibels(mean_square(error)),
                error=Spread.of(error),
                worst_region=measures.worst_region(error),
            )
            comparison.frames.append(frame)
            if comparison.worst_frame is frame:
                comparison.worst_pictures = Pictures(wanted, actual, error)
