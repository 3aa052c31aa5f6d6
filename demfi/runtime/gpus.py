"""Asks NVIDIA's driver about the GPUs. It needs no package, so choosing a backend imports nothing large in vain."""

import ctypes
import sys
from functools import cache

from demfi.errors import OutOfMemory
from demfi.runtime.backend import Unavailable


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None


def names() -> list[str]:
    """Of the visible GPUs, by index."""
    count, name, found = ctypes.c_int(), ctypes.create_string_buffer(256), []
    if driver := _driver():
        driver.cuDeviceGetCount(ctypes.byref(count))
        for index in range(count.value):
            driver.cuDeviceGetName(name, len(name), _handle(driver, index))
            found.append(name.value.decode())
    return found


def index_of(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def require(device: str) -> str:
    """The name of the GPU `cuda:N`."""
    found = names()
    if not found:
        raise Unavailable("no NVIDIA GPU was found; check the driver with nvidia-smi, or use --device cpu")
    if index_of(device) >= len(found):
        raise Unavailable(f"there is no {device}; the last GPU here is cuda:{len(found) - 1}")
    return found[index_of(device)]


def free_memory(device: str) -> int:
    driver = _driver()
    assert driver is not None
    handle, context = _handle(driver, index_of(device)), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle) != 0:
        raise OutOfMemory(f"{device} is full or in exclusive use; close other programs, or use another --device")
    driver.cuCtxPushCurrent_v2(context)
    driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(handle)
    return free.value


def _handle(driver: ctypes.CDLL, index: int) -> ctypes.c_int:
    handle = ctypes.c_int()
    driver.cuDeviceGet(ctypes.byref(handle), index)
    return handle
