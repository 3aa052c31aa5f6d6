"""Frames as callers give them: NumPy arrays or PyTorch tensors. PyTorch is never imported for this."""

import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from demfi.errors import DemfiError
from demfi.limits import MAX_SIDE_PX
from demfi.runtime.backend import Pixels

TYPES = ("uint8", "uint16", "float16", "float32", "float64")


def is_tensor(frame: object) -> bool:
    return isinstance(frame, getattr(sys.modules.get("torch"), "Tensor", ()))


def library(frame: Pixels) -> ModuleType:
    """NumPy or PyTorch, whichever holds `frame`. The calls that we make are spelled alike in both."""
    return sys.modules["torch"] if is_tensor(frame) else np


def copy(frame: Pixels) -> Pixels:
    return frame.clone() if is_tensor(frame) else frame.copy()


def type_name_of(frame: Pixels) -> str:
    return str(frame.dtype).removeprefix("torch.") if is_tensor(frame) else str(frame.dtype.name)


def pixel_type(frame: Pixels) -> np.dtype[Any]:
    return np.dtype(type_name_of(frame))


@dataclass(frozen=True, kw_only=True)
class FrameKind:
    """What the frames of one call have in common, and how they get to a backend and back."""

    width: int
    height: int
    type_name: str
    device: str | None
    """A tensor's device; None for an array."""
    channels_first: bool = False

    @classmethod
    def of(cls, frame: Pixels) -> "FrameKind":
        if not isinstance(frame, np.ndarray) and not is_tensor(frame):
            raise DemfiError(f"a frame is a {type(frame).__name__}; give a NumPy array or a PyTorch tensor")
        shape = tuple(frame.shape)
        if len(shape) != 3 or 3 not in (shape[0], shape[2]) or 0 in shape:
            raise DemfiError(f"a frame has the shape {shape}; give RGB as (height, width, 3) or (3, height, width)")
        if channels_first := shape[2] != 3:  # Where both would fit, the channels are last.
            shape = (*shape[1:], 3)
        if max(shape) > MAX_SIDE_PX:
            raise DemfiError(f"a frame is {shape[1]}x{shape[0]}; the limit is {MAX_SIDE_PX} pixels a side")
        type_name = type_name_of(frame)
        if type_name not in TYPES:
            raise DemfiError(f"a frame has the type {type_name}; use one of {', '.join(TYPES)}")
        device = str(frame.device) if is_tensor(frame) else None
        return cls(width=shape[1], height=shape[0], type_name=type_name, device=device, channels_first=channels_first)

    def __str__(self) -> str:
        holder = f"tensor on {self.device}" if self.device else "array"
        return f"a {self.width}x{self.height} {self.type_name} {'channels-first ' * self.channels_first}{holder}"

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type in which backends get these frames."""
        return np.dtype("float32" if self.type_name.startswith("float") else self.type_name)

    def take(self, frame: Pixels, tensor_device: str | None) -> Pixels:
        """A checked copy for a backend. It is a copy because cameras and decoders often reuse one buffer."""
        if (kind := FrameKind.of(frame)) != self:
            raise DemfiError(f"{kind} follows {self}; give frames of one size and type, or start a new stream")
        if self.device is not None:
            frame = frame.detach() if self.device == tensor_device else frame.numpy(force=True)
        xp = library(frame)
        frame = xp.moveaxis(frame, 0, 2) if self.channels_first else frame
        frame = xp.asarray(frame, dtype=getattr(xp, self.dtype.name), device=frame.device, copy=True)
        # Colour conversion and resizing overshoot a little. Another scale, such as 0 to 255, is far outside.
        if self.dtype.kind == "f" and not -0.5 <= (low := float(frame.min())) <= float(frame.max()) <= 2:
            raise DemfiError(f"a float frame has values from {low:g} to {float(frame.max()):g}; scale them to [0, 1]")
        return frame

    def give(self, frame: Pixels, type_name: str | None = None) -> Pixels:
        """A backend's result as the caller's kind of frame."""
        xp = np if self.device is None else sys.modules["torch"]
        frame = xp.asarray(frame, dtype=getattr(xp, type_name or self.type_name), device=self.device or "cpu")
        return xp.moveaxis(frame, 2, 0) if self.channels_first else frame
