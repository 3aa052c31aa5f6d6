"""Frames to and from the GPU through pinned memory, each way on its own stream, so that copies overlap compute."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demfi.runtime.backend import NotFinite, Pixels, Sharp
from demfi.runtime.cuda.driver import Driver, Event
from demfi.runtime.cuda.kernels import FrameLayout, Kernels
from demfi.runtime.pixels import enlarge_flows
from demfi.runtime.tensorrt.chain import ALIGNMENT, StageChain

INPUT_SLOTS = 8
"""The running window's frames and the next one's, which are all new when the windows are tiles."""

RESULT_SLOTS = 3
"""One being computed, one being downloaded, and one that the host is reading."""

HEADER_BYTES = ALIGNMENT
"""A result slot starts with zeros, unless one of its frames was not finite."""


@dataclass(kw_only=True, eq=False)
class Slot:
    host: np.ndarray
    device: int
    copied: Event
    """The transfer has finished."""
    computed: Event
    """The compute stream has finished reading or writing `device`."""
    frame: Pixels = None
    """The caller's frame that an input slot holds."""


def make_slots(count: int, size_bytes: int, driver: Driver, owner: ExitStack) -> list[Slot]:
    return [
        Slot(
            host=driver.allocate_pinned(size_bytes, owner),
            device=driver.allocate(size_bytes, owner),
            copied=driver.create_event(owner),
            computed=driver.create_event(owner),
        )
        for _ in range(count)
    ]


class Uploader:
    """A frame goes up once, in its own type and size, however many windows it is in."""

    def __init__(self, *, frame_bytes: int, driver: Driver, kernels: Kernels, stream: int, owner: ExitStack) -> None:
        self._driver, self._kernels, self._stream = driver, kernels, stream
        self._slots = make_slots(INPUT_SLOTS, frame_bytes, driver, owner)  # The least recently used first.
        self.size_bytes = INPUT_SLOTS * frame_bytes

    def send(self, frames: Sequence[Pixels], layout: FrameLayout, chain: StageChain) -> None:
        """Queue everything that puts a window's frames into the chain's `frames`."""
        stride = chain.specs["frames"].bytes_at(*chain.size) // len(frames)
        for index, frame in enumerate(frames):
            slot = next((slot for slot in self._slots if slot.frame is frame), None) or self._upload(frame, layout)
            self._slots.remove(slot)
            self._slots.append(slot)
            planes = chain.addresses["frames"] + index * stride
            self._driver.wait(chain.stream, slot.copied)
            self._kernels.pack(frame=slot.device, planes=planes, layout=layout, padded=chain.size, stream=chain.stream)
            self._driver.record(slot.computed, chain.stream)

    def _upload(self, frame: Pixels, layout: FrameLayout) -> Slot:
        slot = self._slots[0]
        self._driver.finish_event(slot.computed)  # Its last reader came after its last upload, so both are over.
        host = slot.host[: layout.size_bytes]
        layout.write(frame, host)
        self._driver.upload(slot.device, host, self._stream)
        self._driver.record(slot.copied, self._stream)
        slot.frame = frame
        return slot

    def forget(self) -> None:
        """After a run, its frames are the caller's to change."""
        for slot in self._slots:
            slot.frame = None


class Download(NamedTuple):
    slot: Slot
    layout: FrameLayout
    names: tuple[str, ...]
    flows: np.ndarray | None


class Downloader:
    """At most `RESULT_SLOTS` downloads may be started and not yet collected."""

    def __init__(self, *, frame_bytes: int, driver: Driver, kernels: Kernels, stream: int, owner: ExitStack) -> None:
        self._driver, self._kernels, self._stream = driver, kernels, stream
        self._slots = itertools.cycle(make_slots(RESULT_SLOTS, HEADER_BYTES + 3 * frame_bytes, driver, owner))
        self.size_bytes = RESULT_SLOTS * (HEADER_BYTES + 3 * frame_bytes)

    def start(self, names: tuple[str, ...], layout: FrameLayout, chain: StageChain, *, flows: bool) -> Download:
        slot = next(self._slots)
        self._driver.fill(slot.device, 0, HEADER_BYTES // 4, chain.stream)
        for index, name in enumerate(names):
            self._kernels.unpack(
                planes=chain.addresses[name],
                frame=slot.device + HEADER_BYTES + index * layout.size_bytes,
                not_finite=slot.device,
                layout=layout,
                padded=chain.size,
                stream=chain.stream,
            )
        self._driver.record(slot.computed, chain.stream)
        self._driver.wait(self._stream, slot.computed)
        self._driver.download(slot.host[: HEADER_BYTES + len(names) * layout.size_bytes], slot.device, self._stream)
        self._driver.record(slot.copied, self._stream)
        width, height = layout.size
        moves = enlarge_flows(chain.read("flows_t"), width=width, height=height, padded=chain.size) if flows else None
        return Download(slot, layout, names, moves)

    def collect(self, download: Download) -> Sharp:
        slot, layout, names, flows = download
        self._driver.finish_event(slot.copied)
        if slot.host[0]:
            raise NotFinite
        blocks = slot.host[HEADER_BYTES:][: len(names) * layout.size_bytes].reshape(len(names), -1)
        frames = dict(zip(names, map(layout.read, blocks), strict=True))
        return Sharp(frames.get("s0"), frames["st"], frames.get("s1"), flows)
