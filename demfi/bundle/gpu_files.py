"""What the manifest says about the files that only a GPU runs: TensorRT engines, and the flow reversal's kernels."""

from dataclasses import dataclass
from typing import Literal

from demfi.bundle.form import Precision
from demfi.bundle.tensors import Size, Stage, TensorSpec


@dataclass(frozen=True)
class Profile:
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


@dataclass(frozen=True, kw_only=True)
class EngineEntry:
    """What one engine is for. A manifest of format 1 did not record the fields that may be None."""

    stage: Stage
    sizes: Profile
    precision: Precision
    library: str | None = None
    """TensorRT, or TensorRT for RTX."""
    version: str | None = None
    gpu: str | None = None
    """The one model that can run it. None where every GPU of `compute_capabilities` can."""
    compute_capabilities: tuple[str, ...] | None = None
    system: str | None = None
    inputs: tuple[TensorSpec, ...] | None = None
    outputs: tuple[TensorSpec, ...] | None = None
    key: str
    """A hash of all this and of the graph. demfi loads the engine where it would itself build one with this key."""

    @property
    def needs(self) -> str:
        """The machine that runs it, in words."""
        if not self.library:
            return "a TensorRT and a GPU that the manifest does not name"
        gpu = self.gpu or f"compute capability {', '.join(self.compute_capabilities or ())}"
        return f"{self.library} {self.version} on {self.system}, with {gpu}"


@dataclass(frozen=True)
class KernelArgument:
    name: str
    """A tensor of the stage, or `scratch`, `height`, `width` or `full_scale`."""
    type: Literal["pointer", "int32", "float32"]


@dataclass(frozen=True, kw_only=True)
class KernelLaunch:
    """A one-dimensional launch with no shared memory. The last block may be partly idle."""

    kernel: str
    threads_per_pixel: int
    threads_per_block: int
    arguments: tuple[KernelArgument, ...]


@dataclass(frozen=True, kw_only=True)
class LaunchContract:
    """How a program runs a stage from CUDA source: it zeroes the scratch buffer, then launches in order."""

    file: str
    stage: Stage
    compiler_options: tuple[str, ...]
    pixels_of: str
    """The tensor whose last two sides are `height` and `width`, and whose pixels are counted."""
    scratch_bytes_per_pixel: int
    full_scale: str
    launches: tuple[KernelLaunch, ...]
