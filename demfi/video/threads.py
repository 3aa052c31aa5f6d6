"""Bounded queues that let decoding and encoding run beside the network."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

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


@contextmanager
def write_behind(write: Callable[[T], None], close: Callable[[], None], depth: int) -> Iterator[Callable[[T], None]]:
    """Yield a function that queues an item for `write` on another thread, which ends by calling `close`."""
    waiting: queue.Queue[T] = queue.Queue(depth)
    failures: list[BaseException] = []

    def consume() -> None:
        while (item := waiting.get()) is not _END:
            if not failures:
                try:
                    write(item)
                except BaseException as error:
                    failures.append(error)
        try:
            close()
        except BaseException as error:
            failures.append(error)

    def put(item: T) -> None:
        if failures:
            raise failures[0]
        waiting.put(item)

    thread = threading.Thread(target=consume, name="demfi-encode", daemon=True)
    thread.start()
    try:
        yield put
        waiting.put(_END)
        thread.join()
    except BaseException as error:
        failures.append(error)
        with suppress(queue.Empty):
            while True:
                waiting.get_nowait()
        waiting.put(_END)
        thread.join(_PATIENCE_S)
        raise
    if failures:
        raise failures[0]
