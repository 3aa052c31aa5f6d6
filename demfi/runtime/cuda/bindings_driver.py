"""The default driver, over NVIDIA's cuda-bindings."""

import ctypes
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from demfi.errors import DemfiError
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

log = logging.getLogger(__name__)


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Every binding returns a status, then its results."""
    status, *results = function(*arguments)
    if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise gpu_full()
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{function.__name__} failed with {status.name}; run `demfi doctor` to check the set-up")
    return results[0] if len(results) == 1 else results


def gpu_count() -> int:
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError:
        raise no_gpu("the NVIDIA driver is missing or too old") from None
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise no_gpu(status.name)
    return call(cuda.cuDeviceGetCount)


@functools.cache
def primary_context(index: int) -> Any:
    """Kept for the life of the process, as CUDA's own runtime keeps it."""
    return call(cuda.cuDevicePrimaryCtxRetain, call(cuda.cuDeviceGet, index))


class BindingsDriver:
    """Clean-up calls go unchecked: after a fault every call fails, and the first error is the one to report."""

    def __init__(self, *, index: int) -> None:
        check_index(index, gpu_count())
        device = call(cuda.cuDeviceGet, index)
        attribute = cuda.CUdevice_attribute
        major = call(cuda.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = call(cuda.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        self.gpu = Gpu(
            index=index,
            name=call(cuda.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(),
            capability=10 * major + minor,
            memory_bytes=call(cuda.cuDeviceTotalMem, device),
            cuda_version=version_text(call(cuda.cuDriverGetVersion)),
        )

    def bus_address(self) -> str:
        """The name for this GPU that NVML shares."""
        return call(cuda.cuDeviceGetPCIBusId, 32, call(cuda.cuDeviceGet, self.gpu.index)).partition(b"\0")[0].decode()

    @contextmanager
    def active(self) -> Iterator[None]:
        call(cuda.cuCtxPushCurrent, primary_context(self.gpu.index))
        try:
            yield
        finally:
            cuda.cuCtxPopCurrent()

    def free_bytes(self) -> int:
        return call(cuda.cuMemGetInfo)[0]

    def allocate(self, size_bytes: int, owner: ExitStack) -> int:
        check_room(self, size_bytes)
        address = int(call(cuda.cuMemAlloc, size_bytes))
        owner.callback(cuda.cuMemFree, address)
        return address

    def allocate_pinned(self, size_bytes: int, owner: ExitStack) -> np.ndarray:
        address = int(call(cuda.cuMemHostAlloc, size_bytes, 0))
        owner.callback(cuda.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(address))

    def create_stream(self, owner: ExitStack) -> int:
        stream = int(call(cuda.cuStreamCreate, int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        owner.callback(cuda.cuStreamDestroy, stream)
        return stream

    def create_event(self, owner: ExitStack) -> Event:
        # A waiting host sleeps instead of spinning, which leaves its core to the video encoder.
        event = call(cuda.cuEventCreate, int(cuda.CUevent_flags.CU_EVENT_BLOCKING_SYNC))
        owner.callback(cuda.cuEventDestroy, event)
        return event

    def load_kernels(self, image: bytes, names: Sequence[str], owner: ExitStack) -> list[Kernel]:
        module = call(cuda.cuModuleLoadData, image)
        owner.callback(cuda.cuModuleUnload, module)
        return [call(cuda.cuModuleGetFunction, module, name.encode()) for name in names]

    def upload(self, target: int, source: np.ndarray, stream: int) -> None:
        call(cuda.cuMemcpyHtoDAsync, target, source.ctypes.data, source.nbytes, stream)

    def download(self, target: np.ndarray, source: int, stream: int) -> None:
        call(cuda.cuMemcpyDtoHAsync, target.ctypes.data, source, target.nbytes, stream)

    def fill(self, target: int, word: int, count: int, stream: int) -> None:
        call(cuda.cuMemsetD32Async, target, word, count, stream)

    def launch(self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[np.generic], stream: int) -> None:
        values = [np.array(argument) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        call(cuda.cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers.ctypes.data, 0)

    def record(self, event: Event, stream: int) -> None:
        call(cuda.cuEventRecord, event, stream)

    def wait(self, stream: int, event: Event) -> None:
        call(cuda.cuStreamWaitEvent, stream, event, 0)

    def finish_event(self, event: Event) -> None:
        call(cuda.cuEventSynchronize, event)

    def finish_stream(self, stream: int) -> None:
        call(cuda.cuStreamSynchronize, stream)

    def elapsed_seconds(self, start: Event, end: Event) -> float:
        return call(cuda.cuEventElapsedTime, start, end) / 1000

    def capture(self, enqueue: Callable[[], None], stream: int, owner: ExitStack) -> Graph | None:
        # Thread-local, so that a video encoder's CUDA calls on another thread do not spoil the capture.
        call(cuda.cuStreamBeginCapture, stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            with ExitStack() as scratch:
                try:
                    enqueue()
                finally:
                    graph = call(cuda.cuStreamEndCapture, stream)
                    scratch.callback(cuda.cuGraphDestroy, graph)
                executable = call(cuda.cuGraphInstantiate, graph, 0)
        except DemfiError as error:
            log.debug("running without a CUDA graph: %s", error)
            return None
        owner.callback(cuda.cuGraphExecDestroy, executable)
        return executable

    def replay(self, graph: Graph, stream: int) -> None:
        call(cuda.cuGraphLaunch, graph, stream)
