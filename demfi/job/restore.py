"""The heart of a job: decoded frames in, finished frames into a sink, with the three stages overlapped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np
from av.video.frame import VideoFrame

from demfi.job.output_spec import OutputSpec
from demfi.runtime.restorer import Restorer
from demfi.timing import Moment, Step, shots, steps
from demfi.video.colour import Converter
from demfi.video.compare import side_by_side
from demfi.video.sinks import Finished, Sink
from demfi.video.threads import read_ahead, write_behind

_QUEUE_BYTES = 64 * 2**20


class _Frame(NamedTuple):
    rgb: np.ndarray
    original: VideoFrame | None  # Only if it is to pass through.


def restore(
    frames: Iterable[tuple[VideoFrame, Moment]],
    spec: OutputSpec,
    restorer: Restorer,
    sink: Sink,
    on_frames: Callable[[int], None],
) -> int:
    """Write every output frame of `frames` to `sink`, close it, and return their number."""
    picture = spec.geometry.picture
    depth = min(max(_QUEUE_BYTES // (picture.width * picture.height * 3), 2), 16)
    count = 0

    def write(frame: Finished | None) -> None:
        sink.finish() if frame is None else sink.write(frame)

    # The network stays on the calling thread, which owns its device.
    with (
        write_behind(write, sink.close, depth) as put,
        closing(read_ahead(_prepare(frames, spec), depth)) as prepared,
    ):
        for first in prepared:
            for frame in _restore_shot(_until_last(chain([first], prepared)), spec, restorer):
                put(frame)
                count += 1
                on_frames(count)
        put(None)
    return count


def _prepare(frames: Iterable[tuple[VideoFrame, Moment]], spec: OutputSpec) -> Iterator[Step[_Frame]]:
    converter, deep = Converter(), spec.geometry.stored.bits > 8
    for shot in shots(frames):
        for frame, times, last in steps(spec.geometry.shot(shot), spec.pace):
            original = frame if spec.keep_originals else None
            yield Step(_Frame(converter.to_rgb(frame, deep=deep), original), times, last)


def _until_last(steps: Iterator[Step[_Frame]]) -> Iterator[Step[_Frame]]:
    for step in steps:
        yield step
        if step.last:
            return


def _restore_shot(shot: Iterator[Step[_Frame]], spec: OutputSpec, restorer: Restorer) -> Iterator[Finished]:
    # One entry for each frame asked of the network: its input frame, how many originals go before it, and whether
    # it is wanted. A step with only originals still asks for one frame, so that the network never reads far ahead.
    asked: deque[tuple[_Frame, int, bool]] = deque()

    def items() -> Iterator[tuple[np.ndarray, list[Fraction]]]:
        for frame, times, last in shot:
            originals = 0 if frame.original is None else len(times) if last else times[:1].count(Fraction(0))
            wanted = times[originals:]
            times = wanted or times[:1]
            asked.extend((frame, 0 if position else originals, bool(wanted)) for position in range(len(times)))
            yield frame.rgb, times

    with closing(restorer.shot(items())) as results:
        for restored in results:
            frame, originals, wanted = asked.popleft()
            for _ in range(originals):
                assert frame.original is not None
                yield side_by_side(frame.rgb, frame.rgb) if spec.side_by_side else frame.original
            if wanted:
                yield side_by_side(frame.rgb, restored) if spec.side_by_side else restored
