"""Peak memory, on the host and on a GPU."""

import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

SAMPLE_S = 0.02


def host_peak_bytes() -> int | None:
    """This process's largest resident size, on Linux. `getrusage` would count the parent's too."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else None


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
