"""Who runs the sessions: the calling thread, or two threads that each have half of the CPU's cores.

Warps and arithmetic on single planes use one core however many a session has. Two windows at a time use them all.
"""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

SIDE_BY_SIDE = 2


class Seat(NamedTuple):
    """Sessions are made for each seat, since a session's threads cannot serve two runs well."""

    number: int
    threads: int


class _Inline(Executor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(work(*arguments, **keywords))
        return done


class Workers:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._local = threading.local()

    @property
    def seat(self) -> Seat:
        """The calling thread's."""
        return getattr(self._local, "seat", Seat(0, self._threads))

    def open(self, count: int) -> Executor:
        """With a count of 1, work runs as it is submitted."""
        if count == 1:
            return _Inline()
        numbers = itertools.count()

        def sit() -> None:
            number = next(numbers)
            threads = (self._threads + number) // count
            # A session of one thread has no pool, so both can use the same one.
            self._local.seat = Seat(number if threads > 1 else 0, threads)

        return ThreadPoolExecutor(count, "demfi-network", sit)
