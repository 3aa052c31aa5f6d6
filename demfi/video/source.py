"""Where frames come from: a video file, a folder of images, or Y4M on standard input."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Protocol

import av
from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from demfi.errors import DemfiError
from demfi.video.container import PIPE, clock_may_jump, fraction, main_video, open_input
from demfi.video.damage import Damaged, is_truncated
from demfi.video.images import ImageFolder
from demfi.video.picture import Picture, check_size
from demfi.video.timestamps import Clock

DEFAULT_RATE = Fraction(30)
_FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}


class Source(Protocol):
    name: str
    picture: Picture  # Of the first frame.
    clock: Clock
    stated_duration_s: Fraction  # A hint only; zero if unknown.
    field_order: str | None  # `tff` or `bff`, if the stream's header says that it is interlaced.

    def decode(self, near_tick: int | None = None, *, strict: bool = True) -> Generator[VideoFrame, None, None]:
        """Frames from the start, or from about `near_tick`. Damage raises `Damaged` only if `strict`."""


@dataclass(frozen=True, kw_only=True)
class Input:
    """All that another process needs to open the same source."""

    path: str
    rate: Fraction | None = None  # For frames that have no times of their own.
    accept_damage: bool = False

    def open(self) -> Source:
        if self.path != PIPE and Path(self.path).is_dir():
            return ImageFolder(Path(self.path), rate=self.rate or DEFAULT_RATE)
        return VideoFile(self)


class VideoFile:
    def __init__(self, given: Input) -> None:
        self._given = given
        self.name = "standard input" if given.path == PIPE else given.path
        container = open_input(given.path)
        stream = main_video(container, self.name)
        check_size(stream.codec_context.width, stream.codec_context.height, self.name)
        self.stream_index = stream.index
        self.field_order = _FIELD_ORDERS.get(stream.codec_context.field_order)
        pixel_aspect = fraction(stream.sample_aspect_ratio)
        time_base = fraction(stream.time_base) or Fraction(1, 90000)
        whole_s = Fraction(container.duration or 0, av.time_base)
        self.stated_duration_s = stream.duration * time_base if stream.duration else whole_s
        rates = tuple(fraction(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate) or (DEFAULT_RATE,)
        starts = [max(0, (s.start_time or 0) * fraction(s.time_base)) for s in container.streams.audio]
        end_tick, may_jump = _stated_end(container, stream), clock_may_jump(container)

        frames = self._frames(container, strict=given.path == PIPE)
        first = next(frames, None)
        if first is None:
            raise DemfiError(f"{self.name} has no frame that can be decoded; check that it plays, or copy it again")
        check_size(first.width, first.height, self.name)
        self.picture = Picture.of(first, pixel_aspect)
        if first.best_effort_timestamp is None or given.path == PIPE:
            rate = given.rate or rates[0]
            self.clock = Clock(time_base=1 / rate, rates=(rate,), counted=True)
        elif given.rate:
            raise DemfiError(f"{self.name} has its own timestamps; --input-fps is for images, pipes and raw streams")
        else:
            start_s = min([first.best_effort_timestamp * time_base, *starts])
            self.clock = Clock(
                time_base=time_base, rates=rates, start_s=Fraction(start_s), end_tick=end_tick, may_jump=may_jump
            )
        if given.path == PIPE:
            self._piped = [first], frames
        else:
            frames.close()

    def decode(self, near_tick: int | None = None, *, strict: bool = True) -> Generator[VideoFrame, None, None]:
        if self._given.path == PIPE:
            first, rest = self._piped
            with closing(rest):
                yield first.pop()
                yield from rest
            return
        container = open_input(self._given.path)
        stream = container.streams[self.stream_index]
        for other in container.streams:
            if other is not stream:
                other.discard = av.stream.Discard.all
        if self._given.accept_damage:
            stream.codec_context.thread_count = 1  # With threads, damage is patched differently each time.
        else:
            stream.codec_context.thread_type = av.codec.context.ThreadType.AUTO
        if near_tick is not None:
            try:
                container.seek(near_tick, stream=stream)
            except av.FFmpegError:
                container.close()
                return
        yield from self._frames(container, strict=strict, sought=near_tick is not None)

    def _frames(
        self, container: InputContainer, *, strict: bool, sought: bool = False
    ) -> Generator[VideoFrame, None, None]:
        strict = strict and not self._given.accept_damage
        with container:
            stream = main_video(container, self.name)
            # A broadcast recording begins anywhere, and flags each join as corrupt.
            broadcast = clock_may_jump(container)
            started, read_to = False, 0
            try:
                # Mid-stream, an empty packet is a dropped frame, but it would end the decoder.
                for packet in chain((packet for packet in container.demux(stream) if packet.size), [None]):
                    if packet is not None:
                        read_to = max(read_to, (packet.pos or 0) + packet.size)
                        if strict and packet.is_corrupt and not broadcast:
                            raise Damaged("truncated or corrupt")
                    try:
                        frames = stream.codec_context.decode(packet)
                    except av.FFmpegError:
                        if strict and started:
                            raise
                        continue
                    for frame in frames:
                        if strict and frame.is_corrupt and (started or not (broadcast or sought)):
                            raise Damaged("truncated or corrupt")
                        started |= not frame.is_corrupt
                        yield frame
            except av.FFmpegError:
                if strict:
                    raise Damaged("truncated or corrupt") from None
            if strict and self._given.path != PIPE and is_truncated(Path(self._given.path), container, read_to):
                raise Damaged("truncated")


def _stated_end(container: InputContainer, stream: VideoStream) -> int | None:
    """Only MP4, and Matroska with one stream, say exactly how long the last frame is shown."""
    if "mp4" in container.format.name and stream.duration:
        return (stream.start_time or 0) + stream.duration
    if "matroska" in container.format.name and len(container.streams) == 1 and container.duration and stream.time_base:
        return round(Fraction(container.duration, av.time_base) / fraction(stream.time_base))
    return None
