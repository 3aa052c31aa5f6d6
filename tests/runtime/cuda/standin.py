"""A `Driver` without a GPU, which fails where a real one might only now and then give a wrong result.

- Two operations whose reads and writes conflict must be ordered by a stream, an event or the host.
- A download arrives only when the host waits for it, and an upload's source must stay as it is until then.
- Memory starts as NaN and has guard bytes around it. Nothing may be freed while in use, or be left at the end.
"""

import ctypes
import itertools
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from demfi.runtime.cuda.driver import Gpu, gpu_full
from tests.runtime.cuda.host_kernels import numpy_type, shared_library, signatures

POISON = 0xFF
GUARD_BYTES = 4096


@dataclass(eq=False)
class Operation:
    name: str
    stream: int
    clock: Counter
    """How many operations of each stream are certain to have finished when this one has."""

    def is_before(self, clock):
        return clock[self.stream] >= self.clock[self.stream]

    def may_overlap(self, other):
        return not self.is_before(other.clock) and not other.is_before(self.clock)


class Allocation:
    def __init__(self, size_bytes):
        self.raw = np.full(size_bytes + 2 * GUARD_BYTES + 256, POISON, np.uint8)
        self.start = GUARD_BYTES + -self.raw.ctypes.data % 256
        self.data = self.raw[self.start : self.start + size_bytes]
        self.address = self.data.ctypes.data
        self.writer, self.readers = [], []

    def holds(self, address):
        return self.address <= address < self.address + self.data.size

    def check_guards(self):
        guards = self.raw[: self.start], self.raw[self.start + self.data.size :]
        assert all((guard == POISON).all() for guard in guards), "a write out of bounds"


@dataclass(eq=False)
class Event:
    clock: Counter = field(default_factory=Counter)


class StandInDriver:
    def __init__(self, *, capability=89, memory_bytes=2**31, graphs=True):
        self.gpu = Gpu(index=0, name="stand-in", capability=capability, memory_bytes=memory_bytes, cuda_version="13.0")
        self.limit_bytes = memory_bytes
        self.graphs = graphs
        self.backwards = False
        """Runs each kernel's blocks in the opposite order."""
        self.device, self.pinned, self.streams = [], [], {}
        self.history, self.calls = [], Counter()
        self._host = Counter()
        self._at_finish = []
        self._recording = None
        self._handles = itertools.count(1000)
        self._thread = threading.local()
        self._library = ctypes.CDLL(shared_library())

    @contextmanager
    def active(self):
        outer, self._thread.active = self.is_active, True
        try:
            yield
        finally:
            self._thread.active = outer

    @property
    def is_active(self):
        return getattr(self._thread, "active", False)

    def called(self, name):
        assert self.is_active, f"{name} while the GPU is not active on this thread"
        self.calls[name] += 1

    def check_all_released(self):
        assert not (self.device or self.pinned or self.streams), "memory or streams were never released"

    def free_bytes(self):
        self.called("free_bytes")
        return self.limit_bytes - sum(item.data.size for item in self.device)

    def allocate(self, size_bytes, owner):
        if size_bytes > self.free_bytes():
            raise gpu_full()
        return self._allocate(self.device, size_bytes, owner).address

    def allocate_pinned(self, size_bytes, owner):
        return self._allocate(self.pinned, size_bytes, owner).data

    def _allocate(self, pool, size_bytes, owner):
        self.called("allocate")
        assert size_bytes > 0 and self._recording is None
        item = Allocation(size_bytes)
        pool.append(item)

        @owner.callback
        def free():
            self.called("free")
            pool.remove(item)
            assert all(use.is_before(self._host) for use in item.writer + item.readers), "freed while in use"

        return item

    def create_stream(self, owner):
        self.called("create_stream")
        stream = next(self._handles)
        self.streams[stream] = Counter()
        owner.callback(self.streams.pop, stream)
        return stream

    def create_event(self, owner):
        self.called("create_event")
        return Event()

    def load_kernels(self, image, names, owner):
        self.called("load_kernels")
        assert all(name.encode() in image for name in names)
        return list(names)

    def find(self, address):
        item = next((item for item in self.device + self.pinned if item.holds(address)), None)
        assert item, "an address outside every allocation"
        return item

    def view(self, address, size_bytes):
        item = self.find(address)
        assert item in self.device, "a host address where a device address belongs"
        assert size_bytes and item.holds(address + size_bytes - 1), "an access out of bounds"
        return item.data[address - item.address :][:size_bytes]

    def submit(self, name, stream, work, *, reads=(), writes=()):
        """Queue one operation on these addresses."""
        self.called(name)
        if self._recording is not None:
            self._recording.append((name, work, reads, writes))
            return None
        clock = self.streams[stream] = (self.streams[stream] | self._host) + Counter([stream])
        operation = Operation(name, stream, clock)
        read, written = [self.find(address) for address in reads], [self.find(address) for address in writes]
        conflicts = [use for item in read + written for use in item.writer]
        conflicts += [use for item in written for use in item.readers]
        for use in conflicts:
            assert use.is_before(clock), f"a race: {name} does not wait for {use.name}"
        for item in read:
            item.readers = [use for use in item.readers if use.stream != stream] + [operation]
        for item in written:
            item.writer, item.readers = [operation], []
        work()
        for item in written:
            item.check_guards()
        self.history.append(operation)
        return operation

    def _pinned(self, array):
        assert array.flags.c_contiguous
        return [item.address for item in self.pinned if item.holds(array.ctypes.data)]

    def upload(self, target, source, stream):
        pinned, sent = self._pinned(source), source.tobytes()

        def work():
            self.view(target, len(sent))[:] = np.frombuffer(sent, np.uint8)

        def check():
            assert source.tobytes() == sent, "a race: the host changed an upload's source"

        operation = self.submit("upload" if pinned else "pageable upload", stream, work, reads=pinned, writes=[target])
        self._at_finish.append((operation, check))

    def download(self, target, source, stream):
        pinned, host = self._pinned(target), target.reshape(-1).view(np.uint8)
        name = "download" if pinned else "pageable download"
        operation = self.submit(name, stream, lambda: host.fill(POISON), reads=[source], writes=pinned)
        data = self.view(source, target.nbytes).copy()
        self._at_finish.append((operation, lambda: np.copyto(host, data)))

    def fill(self, target, word, count, stream):
        self.submit("fill", stream, lambda: self.view(target, 4 * count).view(np.uint32).fill(word), writes=[target])

    def launch(self, kernel, blocks, threads, arguments, stream):
        types = signatures()[kernel]
        assert [type(argument) for argument in arguments] == [numpy_type(name) for name in types]
        assert 0 < threads <= 1024 and 0 < blocks < 2**31
        values = [np.array(argument) for argument in arguments]

        def work():
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            getattr(self._library, f"launch_{kernel}")(blocks, threads, pointers, self.backwards)

        pointers = [(int(value), name) for value, name in zip(values, types, strict=True) if name.endswith("*")]
        reads = [address for address, name in pointers if name.startswith("const")]
        writes = [address for address, name in pointers if not name.startswith("const")]
        self.submit(kernel, stream, work, reads=reads, writes=writes)

    def record(self, event, stream):
        event.clock = self.submit("record", stream, lambda: None).clock

    def wait(self, stream, event):
        self.called("wait")
        self.streams[stream] = self.streams[stream] | event.clock

    def finish_event(self, event):
        self._finish(event.clock)

    def finish_stream(self, stream):
        self._finish(self.streams[stream])

    def _finish(self, clock):
        self.called("finish")
        assert self._recording is None, "the host waits during a capture"
        self._host = self._host | clock
        waiting, self._at_finish = self._at_finish, []
        for operation, action in waiting:
            if operation.is_before(self._host):
                action()
            else:
                self._at_finish.append((operation, action))

    def elapsed_seconds(self, start, end):
        """Not a time: it counts operations."""
        assert start.clock and start.clock <= end.clock <= self._host, "an event has not happened yet"
        return (end.clock.total() - start.clock.total()) * 1e-6

    def capture(self, enqueue, stream, owner):
        if not self.graphs:
            return None
        self._recording = graph = []
        try:
            enqueue()
        finally:
            self._recording = None
        return graph

    def replay(self, graph, stream):
        self.called("replay")
        for name, work, reads, writes in graph:
            self.submit(name, stream, work, reads=reads, writes=writes)
