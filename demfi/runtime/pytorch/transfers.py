"""Frames to the device and results back. On a GPU each direction has its own stream, so both overlap the compute."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from demfi.runtime.backend import Pixels


def as_tensor(frame: Pixels) -> Tensor:
    return frame if isinstance(frame, Tensor) else torch.from_numpy(np.require(frame, requirements=("C", "W")))


class HostTransfers:
    depth = 0
    """How many passes to queue beyond the one whose result is awaited."""

    def upload(self, frame: Pixels) -> Tensor:
        return as_tensor(frame)

    def download(self, tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]]:
        """Start copying `tensors`, which may be overwritten afterwards. The returned call waits for the copies."""
        copies = [tensor.clone() for tensor in tensors]
        return lambda: copies

    def wait(self) -> None:
        """Until the device has finished."""


class CudaTransfers(HostTransfers):
    """PyTorch's allocators reuse the pinned and device buffers, so after the first window nothing is allocated."""

    depth = 2

    def __init__(self, *, device: torch.device) -> None:
        self._device = device
        self._up, self._down = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def upload(self, frame: Pixels) -> Tensor:
        if isinstance(frame, Tensor):
            return frame
        compute = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._up):
            tensor = as_tensor(frame).pin_memory().to(self._device, non_blocking=True)
        compute.wait_stream(self._up)
        tensor.record_stream(compute)
        return tensor

    def download(self, tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]]:
        copies = [tensor.clone() for tensor in tensors]
        pinned = [torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True) for tensor in copies]
        self._down.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._down):
            for target, source in zip(pinned, copies, strict=True):
                target.copy_(source, non_blocking=True)
                source.record_stream(self._down)
        done = self._down.record_event()

        def finish() -> Sequence[Tensor]:
            done.synchronize()
            # The caller may keep frames for long, and pinned memory is scarce.
            return [torch.from_numpy(tensor.numpy().copy()) for tensor in pinned]

        return finish

    def wait(self) -> None:
        torch.cuda.synchronize(self._device)
