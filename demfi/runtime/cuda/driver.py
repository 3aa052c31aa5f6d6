"""The CUDA calls that demfi makes."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from demfi.errors import DemfiError, OutOfMemory

Event: TypeAlias = Any
Kernel: TypeAlias = Any
Graph: TypeAlias = Any

SPILLS = sys.platform == "win32"
"""Whether the driver meets a full GPU with system memory, which is many times slower, instead of with an error."""


class CudaError(DemfiError):
    """There is no usable GPU, or a CUDA call failed."""


@dataclass(frozen=True, kw_only=True)
class Gpu:
    index: int
    name: str
    capability: int
    """The compute capability without its dot: 90 for an H100."""
    memory_bytes: int
    cuda_version: str
    """The newest CUDA that the installed driver runs."""


class Driver(Protocol):
    """One GPU, through its primary context, which PyTorch and ONNX Runtime share.

    Make every call inside `active()`. Addresses and streams are CUDA's own integers. What a call creates lives until
    its `owner` closes. Calls that take a stream only queue their work. A failed allocation raises `OutOfMemory`.
    """

    gpu: Gpu

    def active(self) -> AbstractContextManager[None]:
        """Makes the GPU current on this thread. May be nested."""

    def free_bytes(self) -> int: ...

    def allocate(self, size_bytes: int, owner: ExitStack) -> int:
        """Device memory, aligned to 256 bytes."""

    def allocate_pinned(self, size_bytes: int, owner: ExitStack) -> np.ndarray:
        """Page-locked host bytes. Do not touch them once `owner` has closed."""

    def create_stream(self, owner: ExitStack) -> int:
        """A stream that never waits for the default one."""

    def create_event(self, owner: ExitStack) -> Event: ...

    def load_kernels(self, image: bytes, names: Sequence[str], owner: ExitStack) -> list[Kernel]: ...

    def upload(self, target: int, source: np.ndarray, stream: int) -> None:
        """Host arrays are contiguous. Only a transfer from or to pinned memory overlaps other work."""

    def download(self, target: np.ndarray, source: int, stream: int) -> None: ...

    def fill(self, target: int, word: int, count: int, stream: int) -> None:
        """Writes a 32-bit word `count` times."""

    def launch(self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[np.generic], stream: int) -> None:
        """Each argument is a NumPy scalar of its parameter's type; a pointer is a uint64."""

    def record(self, event: Event, stream: int) -> None: ...

    def wait(self, stream: int, event: Event) -> None:
        """Holds the stream's later work until the event has happened. The host goes on."""

    def finish_event(self, event: Event) -> None:
        """Holds the host until the event has happened."""

    def finish_stream(self, stream: int) -> None: ...

    def elapsed_seconds(self, start: Event, end: Event) -> float: ...

    def capture(self, enqueue: Callable[[], None], stream: int, owner: ExitStack) -> Graph | None:
        """Records what `enqueue` queues as a CUDA graph, without running it. None if that cannot be done."""

    def replay(self, graph: Graph, stream: int) -> None: ...


def check_index(index: int, count: int) -> None:
    if not 0 <= index < count:
        raise CudaError(f"there is no GPU cuda:{index}, since CUDA sees {count}; choose another --device")


def check_room(driver: Driver, size_bytes: int) -> None:
    """Where a full GPU would spill, fail as it does elsewhere, so that smaller tiles are tried."""
    if SPILLS and size_bytes > driver.free_bytes():
        raise gpu_full()


def no_gpu(cause: object) -> CudaError:
    return CudaError(f"no NVIDIA GPU is usable ({cause}); check that `nvidia-smi` works, or use --device cpu")


def gpu_full() -> OutOfMemory:
    return OutOfMemory("the GPU is out of memory; close other programs that use it, or set a lower --max-memory")


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
