"""The driver for programs that already use pycuda. It has no CUDA graphs."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from demfi.runtime.cuda.driver import (
    CudaError,
    Event,
    Gpu,
    Graph,
    Kernel,
    check_index,
    check_room,
    gpu_full,
    no_gpu,
    version_text,
)

try:
    from pycuda import driver as cuda
except ImportError as error:  # pycuda links the driver's library, so this is how a missing one shows.
    raise no_gpu(error) from None

NON_BLOCKING = 1


def call(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    try:
        return function(*arguments, **options)
    except cuda.MemoryError:
        raise gpu_full() from None
    except cuda.Error as error:
        raise CudaError(f"{error}; run `demfi doctor` to check the set-up") from None


@functools.cache
def primary_context(index: int) -> Any:
    """Kept for the life of the process, as CUDA's own runtime keeps it."""
    return call(cuda.Device(index).retain_primary_context)


class PycudaDriver:
    """pycuda destroys a stream, an event or a module when the last reference to it goes."""

    def __init__(self, *, index: int) -> None:
        try:
            cuda.init()
        except cuda.Error as error:
            raise no_gpu(error) from None
        check_index(index, cuda.Device.count())
        device = cuda.Device(index)
        major, minor = device.compute_capability()
        self.gpu = Gpu(
            index=index,
            name=device.name(),
            capability=10 * major + minor,
            memory_bytes=device.total_memory(),
            cuda_version=version_text(cuda.get_driver_version()),
        )
        self._held: dict[int, Any] = {}

    def _hold(self, key: int, resource: object, owner: ExitStack) -> int:
        self._held[key] = resource
        owner.callback(self._held.pop, key)
        return key

    @contextmanager
    def active(self) -> Iterator[None]:
        call(primary_context(self.gpu.index).push)
        try:
            yield
        finally:
            cuda.Context.pop()

    def free_bytes(self) -> int:
        return call(cuda.mem_get_info)[0]

    def allocate(self, size_bytes: int, owner: ExitStack) -> int:
        check_room(self, size_bytes)
        allocation = call(cuda.mem_alloc, size_bytes)
        owner.callback(allocation.free)
        return int(allocation)

    def allocate_pinned(self, size_bytes: int, owner: ExitStack) -> np.ndarray:
        array = call(cuda.pagelocked_empty, size_bytes, np.uint8)
        owner.callback(array.base.free)
        return array

    def create_stream(self, owner: ExitStack) -> int:
        stream = call(cuda.Stream, NON_BLOCKING)
        return self._hold(stream.handle, stream, owner)

    def create_event(self, owner: ExitStack) -> Event:
        event = call(cuda.Event, cuda.event_flags.BLOCKING_SYNC)
        return self._hold(id(event), event, owner)

    def load_kernels(self, image: bytes, names: Sequence[str], owner: ExitStack) -> list[Kernel]:
        module = call(cuda.module_from_buffer, image)
        self._hold(id(module), module, owner)
        return [call(module.get_function, name) for name in names]

    def upload(self, target: int, source: np.ndarray, stream: int) -> None:
        call(cuda.memcpy_htod_async, target, source, self._held[stream])

    def download(self, target: np.ndarray, source: int, stream: int) -> None:
        call(cuda.memcpy_dtoh_async, target, source, self._held[stream])

    def fill(self, target: int, word: int, count: int, stream: int) -> None:
        call(cuda.memset_d32_async, target, word, count, self._held[stream])

    def launch(self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[np.generic], stream: int) -> None:
        call(kernel, *arguments, grid=(blocks, 1), block=(threads, 1, 1), stream=self._held[stream])

    def record(self, event: Event, stream: int) -> None:
        call(self._held[event].record, self._held[stream])

    def wait(self, stream: int, event: Event) -> None:
        call(self._held[stream].wait_for_event, self._held[event])

    def finish_event(self, event: Event) -> None:
        call(self._held[event].synchronize)

    def finish_stream(self, stream: int) -> None:
        call(self._held[stream].synchronize)

    def elapsed_seconds(self, start: Event, end: Event) -> float:
        return call(self._held[start].time_till, self._held[end]) / 1000

    def capture(self, enqueue: Callable[[], None], stream: int, owner: ExitStack) -> Graph | None:
        return None

    def replay(self, graph: Graph, stream: int) -> None:
        raise TypeError("pycuda captures no graphs, so there is none to replay")
