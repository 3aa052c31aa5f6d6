"""The part of `pycuda.driver` (2026.1) that demfi calls, over the stand-in driver. pycuda itself needs a toolkit."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np

from demfi.errors import OutOfMemory


class Error(Exception):
    pass


class PycudaMemoryError(Error):
    pass


def pycuda_over(driver):
    contexts = []

    def push():
        contexts.append(ExitStack())
        contexts[-1].enter_context(driver.active())

    class Device:
        def __init__(self, index):
            self.name = lambda: driver.gpu.name
            self.compute_capability = lambda: divmod(driver.gpu.capability, 10)
            self.total_memory = lambda: driver.gpu.memory_bytes
            self.retain_primary_context = lambda: SimpleNamespace(push=push)

        count = staticmethod(lambda: 1)

    class DeviceAllocation(ExitStack):
        free = ExitStack.close

        def __init__(self, size_bytes):
            super().__init__()
            try:
                self.address = driver.allocate(size_bytes, self)
            except OutOfMemory:
                raise PycudaMemoryError from None

        def __int__(self):
            return self.address

    def pagelocked_empty(shape, dtype):
        owner = ExitStack()
        memory = driver.allocate_pinned(shape * np.dtype(dtype).itemsize, owner)
        return np.asarray(SimpleNamespace(__array_interface__=memory.__array_interface__, free=owner.close))

    class Stream(ExitStack):
        __del__ = ExitStack.close

        def __init__(self, flags):
            super().__init__()
            self.handle = driver.create_stream(self)

        def synchronize(self):
            driver.finish_stream(self.handle)

        def wait_for_event(self, event):
            driver.wait(self.handle, event.event)

    class Event:
        def __init__(self, flags):
            self.event = event = driver.create_event(None)
            self.record = lambda stream: driver.record(event, stream.handle)
            self.synchronize = lambda: driver.finish_event(event)
            self.time_till = lambda end: 1000 * driver.elapsed_seconds(event, end.event)

    def get_function(name):
        return lambda *values, grid, block, stream: driver.launch(name, grid[0], block[0], values, stream.handle)

    return SimpleNamespace(
        Error=Error,
        MemoryError=PycudaMemoryError,
        Device=Device,
        Stream=Stream,
        Event=Event,
        Context=SimpleNamespace(pop=lambda: contexts.pop().close()),
        event_flags=SimpleNamespace(BLOCKING_SYNC=1),
        init=lambda: None,
        get_driver_version=lambda: 13000,
        mem_get_info=lambda: (driver.free_bytes(), driver.gpu.memory_bytes),
        mem_alloc=DeviceAllocation,
        pagelocked_empty=pagelocked_empty,
        module_from_buffer=lambda image: SimpleNamespace(get_function=get_function),
        memcpy_htod_async=lambda target, source, stream: driver.upload(target, source, stream.handle),
        memcpy_dtoh_async=lambda target, source, stream: driver.download(target, source, stream.handle),
        memset_d32_async=lambda target, word, count, stream: driver.fill(target, word, count, stream.handle),
    )
