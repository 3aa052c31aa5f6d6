"""Which engines a bundle needs, and everything that goes into each."""

import dataclasses
import hashlib
import json
import platform
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from demfi.bundle.form import Form, Graph, Precision, Sampling
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import SIZE_MULTIPLE, Size, Stage
from demfi.runtime.cuda.driver import Gpu
from demfi.runtime.tensorrt.library import Library, TensorRTError

BUILD_VERSION = 1
"""Part of every key. Raise it whenever the builder's settings change."""

RTX_PORTABLE = (80, 86, 89, 120, 121)
"""The compute capabilities that one TensorRT for RTX engine serves."""

FP8_CAPABILITY = 89


class Profile(NamedTuple):
    """The padded frame sizes that an engine takes. It is tuned for `best`."""

    smallest: Size
    best: Size
    largest: Size

    @classmethod
    def fixed(cls, size: Size) -> "Profile":
        return cls(size, size, size)

    @property
    def is_fixed(self) -> bool:
        return self.smallest == self.largest

    def covers(self, size: Size) -> bool:
        return all(low <= side <= high for low, side, high in zip(self.smallest, size, self.largest, strict=True))

    def __str__(self) -> str:
        return " to ".join(f"{width}x{height}" for width, height in dict.fromkeys([self.smallest, self.largest]))


ANY_SIZE = Profile((SIZE_MULTIPLE, SIZE_MULTIPLE), (1280, 736), (1920, 1920))
"""Up to 1080p, upright or on its side."""


@dataclass(frozen=True, kw_only=True)
class EngineSpec:
    name: str
    graph: Graph
    profile: Profile
    library: str
    target: tuple[int, ...] | str
    """The compute capabilities that can run it, or else the one model of GPU that it is built on."""

    @cached_property
    def key(self) -> str:
        system = [platform.system(), platform.machine()]
        parts = [BUILD_VERSION, self.graph.sha256, self.profile, self.library, self.target, system]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def target_of(library: Library, gpu: Gpu | None, precision: Precision) -> tuple[int, ...] | str:
    least = FP8_CAPABILITY if precision == "fp8" else 0
    if gpu and gpu.capability < least:
        raise TensorRTError(f"{gpu.name} has no FP8, which needs compute capability 8.9; use an int8 or fp16 bundle")
    if library.rtx and (gpu is None or gpu.capability in RTX_PORTABLE):
        return tuple(capability for capability in RTX_PORTABLE if capability >= least)
    if gpu is None:
        raise TensorRTError(f"{library.name} needs a GPU to build engines; the `tensorrt-rtx` extra builds without one")
    return (75,) if library.rtx and gpu.capability == 75 else f"{gpu.name}, SM{gpu.capability}"


def engine_specs_for(
    bundle: Bundle,
    *,
    profile: Profile,
    library: Library,
    gpu: Gpu | None,
    precision: Precision | None = None,
    sampling: Sampling | None = None,
) -> list[EngineSpec]:
    """Engines take and give FP32 planes, so that one set serves 8-bit, 16-bit and float frames."""
    target = target_of(library, gpu, precision or bundle.precision)
    size = profile.best if profile.is_fixed else None
    form = Form(precision=precision, sampling=sampling, size=size, target="tensorrt")
    variants: dict[str, tuple[Stage, Form]] = {
        stage: (stage, form) for stage in ("deblur", "encode") if stage in bundle.stages
    }
    if bundle.settings.fac == "released":
        variants["encode-tile"] = ("encode", dataclasses.replace(form, corner=True))
    variants["synthesize"] = ("synthesize", form)
    if not bundle.settings.description.ends_are_free:
        variants["synthesize-st"] = ("synthesize", dataclasses.replace(form, st_only=True))
    return [
        EngineSpec(name=name, graph=bundle.graph(*variant), profile=profile, library=library.name, target=target)
        for name, variant in variants.items()
    ]
