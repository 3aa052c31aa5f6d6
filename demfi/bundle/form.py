"""The variants in which a backend can ask for a bundle's graphs."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from demfi.bundle.tensors import Size, Stage, TensorSpec
from demfi.errors import DemfiError

Precision = Literal["fp32", "fp16", "int8", "fp8"]
Sampling = Literal["native", "gather"]
Target = Literal["any", "cpu", "tensorrt"]
PixelLayout = Literal["planar", "uint8", "float32"]


def check_precision(asked: str | None, offered: tuple[Precision, ...], *, model: str) -> None:
    if asked not in (None, *offered):
        maker = "export" if asked in ("fp32", "fp16") else "calibrate"
        raise DemfiError(
            f"{model} gives {' or '.join(offered)}, not {asked}; "
            f"make a bundle from its weights with `demfi {maker} --precision {asked}`, and give that to --model"
        )


@dataclass(frozen=True, kw_only=True)
class Form:
    """The default is the graph as stored. Every other form is derived from it, without PyTorch.

    Give all stages the same form, except that `st_only` and `batch` may differ from call to call.
    """

    precision: Precision | None = None
    """None is the bundle's own. An FP32 bundle also gives FP16."""
    sampling: Sampling | None = None
    """None is the bundle's own. A `native` bundle also gives `gather`."""
    pixels: PixelLayout = "planar"
    """planar: `frames` is float32 (1, 12, H, W); `s0`, `st` and `s1` are float32 (N, 3, H, W), not clipped.

    uint8, float32: `frames` is (4, H, W, 3) and the results are (N, H, W, 3), clipped, and for uint8 rounded.
    `deblur` takes three frames instead of four. TensorRT has no 16-bit integers, so 16-bit frames go
    through float32, in [0, 1].
    """
    size: Size | None = None
    """Fix the padded frame's width and height, so that a runtime can fold everything that depends on them."""
    batch: int = 1
    """N, the number of t in one call of `align` and `synthesize`. What `encode` gives keeps a batch of 1."""
    st_only: bool = False
    """`synthesize` gives `st` alone, and skips the work that only `s0` and `s1` need. It may then take fewer inputs."""
    corner: bool = False
    """`encode` takes `corner` instead of giving it: for tiles of a `released` model, other than the top-left one."""
    target: Target = "any"
    """Rearrange the arithmetic for ONNX Runtime's CPU provider or for TensorRT. Only rounding changes."""


@dataclass(frozen=True, kw_only=True)
class Graph:
    """One stage in one form, ready for a runtime."""

    stage: Stage
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    onnx: bytes
    """The serialised model, weights included."""

    @cached_property
    def sha256(self) -> str:
        """The same in every process, and different whenever the graph or its weights are."""
        return hashlib.sha256(self.onnx).hexdigest()

    def __repr__(self) -> str:
        return f"Graph({self.stage}, {self.inputs} -> {self.outputs})"
