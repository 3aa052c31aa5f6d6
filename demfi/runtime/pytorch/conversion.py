"""Between a codec's planes and RGB, on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from demfi.yuv import Arithmetic, Coding


class DeviceArithmetic(Arithmetic):
    """16-bit planes travel as int16, which every device supports."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._constants: dict[int, tuple[np.ndarray, Tensor]] = {}

    def constant(self, values: np.ndarray) -> Tensor:
        """Each is uploaded once. Keeping the array keeps its identity from being used again."""
        if id(values) not in self._constants:
            self._constants[id(values)] = values, torch.tensor(values, device=self._device)
        return self._constants[id(values)][1]

    def take(self, plane: Tensor, index: np.ndarray, axis: int) -> Tensor:
        return plane.index_select(axis, self.constant(index))

    def frame_of(self, planes: Sequence[Tensor], coding: Coding) -> Tensor:
        """HxWx3 float32."""
        height, width = planes[0].shape
        codes = [(plane if coding.bits == 8 else plane.int() & 0xFFFF).float() for plane in planes]
        return torch.stack(self.to_rgb(codes, coding, width, height), dim=2)

    def planes_of(self, frame: Tensor, coding: Coding) -> list[Tensor]:
        height, width, _ = frame.shape
        codes = self.to_codes(frame.unbind(2), coding, width, height)
        return [plane.to(torch.uint8) if coding.bits == 8 else plane.int().to(torch.int16) for plane in codes]


def signed(plane: np.ndarray) -> np.ndarray:
    return plane.view(np.int16) if plane.dtype == np.uint16 else plane
