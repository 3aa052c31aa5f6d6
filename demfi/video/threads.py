"""Bounded queues that let decoding and encoding run beside the network."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
_END: Any = object()
# A thread may be stuck on a pipe that nobody reads or writes. It must not hold up Ctrl-C or an error.
_PATIENCE_S = 5


def read_ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The same items, made by another thread that stays at most `depth` ahead. Close it to stop the thread."""
    ready: queue.Queue[T] = queue.Queue(depth)
    stop, failures = threading.Event(), list[BaseException]()

    def produce() -> None:
        try:
            for item in items:
                ready.put(item)
                if stop.is_set():
                    return
        except BaseException as error:
            failures.append(error)
        ready.put(_END)

    thread = threading.Thread(target=produce, name="demfi-decode", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not _END:
            yield item
        if failures:
            raise failures[0]
    finally:
        stop.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
        thread.join(_PATIENCE_S)


class _Abandoned(Exception):
    """Raised inside a writer whose items will never be complete."""


class Writers(Generic[T]):
    """Threads that each write one run of items, such as a segment's frames, while the caller makes the next run.

    At most `count` write at once, and at most `depth` items wait for them in all. Leaving the `with` block waits for
    them. After an error, the runs that are complete still get a moment to be written.
    """

    def __init__(self, *, count: int, depth: int, may_stick: bool = False) -> None:
        """A writer that `may_stick`, as one on a pipe does, is left behind after an error if it does not stop."""
        self._count, self._room, self._may_stick = count, threading.Semaphore(depth), may_stick
        self._threads: list[threading.Thread] = []
        self._failures: list[BaseException] = []

    @contextmanager
    def start(self, write: Callable[[Iterator[T]], None]) -> Iterator[Callable[[T], None]]:
        """Yield a function that queues an item for `write`. If the block fails, `write`'s iterator raises."""
        waiting: queue.SimpleQueue[T] = queue.SimpleQueue()
        abandoned = threading.Event()
        self._threads = self._threads[-self._count :]
        before = self._threads[0] if len(self._threads) == self._count else None

        def take() -> Iterator[T]:
            while (item := waiting.get()) is not _END:
                self._room.release()
                yield item

        def checked(items: Iterator[T]) -> Iterator[T]:
            while (item := next(items, _END)) is not _END and not (abandoned.is_set() or self._failures):
                yield item
            if item is not _END or abandoned.is_set():
                raise _Abandoned

        def consume() -> None:
            items = take()
            if before:
                before.join()
            try:
                write(checked(items))
            except _Abandoned:
                pass
            except BaseException as error:
                self._failures.append(error)
            for _ in items:  # Or the caller would wait for room for ever.
                pass

        def put(item: T) -> None:
            self._room.acquire()
            waiting.put(item)
            self._raise_failure()

        self._threads.append(threading.Thread(target=consume, name="demfi-encode", daemon=True))
        self._threads[-1].start()
        try:
            yield put
        except BaseException:
            abandoned.set()
            raise
        finally:
            waiting.put(_END)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._join(None if error is None else _PATIENCE_S)
            if error is None:
                self._raise_failure()
        finally:
            self._failures.append(_Abandoned())  # Stops any that are left.
            self._join(0 if self._may_stick else None)

    def _join(self, patience_s: float | None) -> None:
        began = time.monotonic()
        for thread in self._threads:
            thread.join(patience_s and max(0, began + patience_s - time.monotonic()))

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]
