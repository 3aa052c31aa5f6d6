"""Peak memory, on the host and on a GPU."""

import ctypes
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from demfi.runtime.gpus import index_of

SAMPLE_S = 0.02


def host_peak_bytes() -> int | None:
    """This process's largest resident size, on Linux. `getrusage` would count the parent's too."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else None


def gpu_meter(device: str) -> Callable[[], int] | None:
    """Reads the bytes in use on a whole GPU through NVML, which makes no CUDA context and so counts ours."""
    if device == "cpu":
        return None
    names = ("nvcuda.dll", "nvml.dll") if sys.platform == "win32" else ("libcuda.so.1", "libnvidia-ml.so.1")
    try:
        cuda, nvml = map(ctypes.CDLL, names)
    except OSError:
        return None
    # The two number GPUs differently, so go by the bus address.
    number, bus, handle = ctypes.c_int(), ctypes.create_string_buffer(32), ctypes.c_void_p()
    total_free_used = (ctypes.c_ulonglong * 3)()
    if (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(number), index_of(device))
        or cuda.cuDeviceGetPCIBusId(bus, len(bus), number)
        or nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(handle))
        or nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used)
    ):
        return None

    def used_bytes() -> int:
        nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used)
        return total_free_used[2]

    return used_bytes


class PeakWatch:
    """How far `meter` rises above its first reading while the block runs. None without a meter."""

    def __init__(self, meter: Callable[[], int] | None) -> None:
        self.peak_bytes: int | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(meter, meter()), daemon=True) if meter else None

    def _watch(self, meter: Callable[[], int], start: int) -> None:
        stopping = False
        while not stopping:
            stopping = self._stop.wait(SAMPLE_S)
            self.peak_bytes = max(self.peak_bytes or 0, meter() - start)

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()
