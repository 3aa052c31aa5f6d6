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
from demfi.bundle.settings import SIZE_MULTIPLE
from demfi.bundle.tensors import Size, Stage
from demfi.runtime.cuda.driver import Gpu
from demfi.runtime.tensorrt.library import Library, TensorRTError

BUILD_VERSION = 1
"""Part of every key. Raise it whenever the builder's settings change."""

RTX_PORTABLE = (80, 86, 89, 120, 121)
"""The compute capabilities that one TensorRT for RTX engine serves by default."""


class Profile(NamedTuple):
    """The padded frame sizes that an engine takes. It is tuned for `best`."""

    smallest: Size
    best: Size
    largest: Size

    @classmethod
    def fixed(cls, size: Size) -> "Profile":
        return cls(size, size, size)

    def covers(self, size: Size) -> bool:
        return all(low <= side <= high for low, side, high in zip(self.smallest, size, self.largest, strict=True))

    def __str__(self) -> str:
        return " to ".join(f"{width}x{height}" for width, height in dict.fromkeys([self.smallest, self.largest]))


ANY_SIZE = Profile((SIZE_MULTIPLE, SIZE_MULTIPLE), (1280, 736), (1920, 1920))
"""Up to 1080p, upright or on its side."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    graph: Graph
    profile: Profile
    library: str
    target: str
    """The GPUs that can run it."""

    @cached_property
    def key(self) -> str:
        system = [platform.system(), platform.machine()]
        parts = [BUILD_VERSION, self.graph.sha256, self.profile, self.library, self.target, system]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def target_of(library: Library, gpu: Gpu | None) -> str:
    if library.rtx and (gpu is None or gpu.capability in RTX_PORTABLE):
        return "portable"
    if gpu is None:
        raise TensorRTError(f"{library.name} needs a GPU to build engines; the `tensorrt-rtx` extra builds without one")
    return "SM75" if library.rtx and gpu.capability == 75 else f"{gpu.name}, SM{gpu.capability}"


def recipes_for(
    bundle: Bundle,
    *,
    profile: Profile,
    library: Library,
    gpu: Gpu | None,
    precision: Precision | None = None,
    sampling: Sampling | None = None,
) -> list[Recipe]:
    """Engines take and give FP32 planes, so that one set serves 8-bit, 16-bit and float frames."""
    target = target_of(library, gpu)
    form = Form(precision=precision, sampling=sampling, size=profile.best if len(set(profile)) == 1 else None)
    variants: dict[str, tuple[Stage, Form]] = {"encode": ("encode", form)}
    if bundle.settings.fac == "released":
        variants["encode-tile"] = ("encode", dataclasses.replace(form, corner=True))
    variants["synthesize"] = ("synthesize", form)
    variants["synthesize-st"] = ("synthesize", dataclasses.replace(form, st_only=True))
    return [
        Recipe(name=name, graph=bundle.graph(*variant), profile=profile, library=library.name, target=target)
        for name, variant in variants.items()
    ]
