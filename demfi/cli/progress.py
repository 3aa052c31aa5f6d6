"""Shows a job's progress on stderr: a bar on a terminal, and otherwise plain lines."""

import logging
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from demfi.job.progress import Status

if TYPE_CHECKING:
    from rich.progress import Progress

_LINE_EVERY_S = 10.0
_BAR_EVERY_S = 0.1


class Display:
    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._bar: Progress | None = None
        self._stage = ""
        self._began = self._shown = 0.0
        self._base = 0

    def __call__(self, status: Status) -> None:
        now = time.monotonic()
        if status.stage != self._stage:
            self.close()
            self._stage, self._began, self._shown, self._base = status.stage, now, now, status.done
            return
        finished = status.stage == "restoring" and status.done == status.total and self._shown != float("inf")
        if finished or now - self._shown >= (_BAR_EVERY_S if self._terminal else _LINE_EVERY_S):
            self._shown = float("inf") if finished else now
            self._show(status, (status.done - self._base) / max(now - self._began, 1e-9))

    def _show(self, status: Status, speed: float) -> None:
        text = f"{status.done}/{status.total} frames" if status.total else f"{status.done} frames"
        text += f", {speed:.{1 if speed >= 1 else 3}f} frames/s"
        if status.total and speed > 0:
            text += f", {timedelta(seconds=round(max(0, status.total - status.done) / speed))} left"
        if not self._terminal:
            print(f"{status.stage}: {text}", file=sys.stderr, flush=True)
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            columns = TextColumn(status.stage), BarColumn(), TextColumn("{task.description}")
            # Standard output may be carrying the video.
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(text)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=text, completed=status.done, total=status.total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = None

    def _make_room(self, record: logging.LogRecord) -> bool:
        """Take the bar down before a log line is written. The next frame puts it back."""
        self.close()
        return True

    def __enter__(self) -> Self:
        for handler in logging.getLogger("demfi").handlers:
            handler.addFilter(self._make_room)
        return self

    def __exit__(self, *_: object) -> None:
        for handler in logging.getLogger("demfi").handlers:
            handler.removeFilter(self._make_room)
        self.close()
