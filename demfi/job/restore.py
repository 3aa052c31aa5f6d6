"""Decoded frames through the frame core and into a sink, with decoding and encoding on threads of their own."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing

from av.video.frame import VideoFrame

from demfi.job.output_spec import OutputSpec
from demfi.runtime.core.core import CoreSettings
from demfi.runtime.core.frame import Frame, InputFrame
from demfi.runtime.restorer import Restorer
from demfi.timing import Moment, shots
from demfi.video.colour import Converter
from demfi.video.compare import side_by_side
from demfi.video.sinks import Finished, Sink
from demfi.video.threads import read_ahead, write_behind

_QUEUE_BYTES = 64 * 2**20


def restore(
    frames: Iterable[tuple[VideoFrame, Moment]],
    spec: OutputSpec,
    restorer: Restorer,
    sink: Sink,
    on_frames: Callable[[int], None],
    *,
    footage: Hashable,
) -> int:
    """Write every output frame of `frames` to `sink`, close it, and return their number."""
    picture = spec.geometry.picture
    depth = min(max(_QUEUE_BYTES // (picture.width * picture.height * 3), 2), 16)
    core = restorer.frame_core(CoreSettings(pace=spec.pace, keep_originals=spec.keep_originals, footage=footage))
    count = 0

    def write(frame: Frame | None) -> None:
        sink.finish() if frame is None else sink.write(_finished(frame, spec))

    # The network stays on the calling thread, which owns its device.
    with (
        write_behind(write, sink.close, depth) as put,
        closing(read_ahead(_prepared(frames, spec), depth)) as prepared,
        closing(core.run(prepared, look_ahead=restorer.works_ahead)) as restored,
    ):
        for count, frame in enumerate(restored, start=1):
            put(frame)
            on_frames(count)
        put(None)
    return count


def _prepared(frames: Iterable[tuple[VideoFrame, Moment]], spec: OutputSpec) -> Iterator[InputFrame]:
    converter, deep = Converter(), spec.geometry.stored.bits > 8
    for shot in shots(frames):
        for frame, moment in spec.geometry.shot(shot):
            original = frame if spec.keep_originals else None
            yield InputFrame(converter.to_rgb(frame, deep=deep), moment, original=original)


def _finished(frame: Frame, spec: OutputSpec) -> Finished:
    if spec.side_by_side:
        return side_by_side(frame.source.pixels, frame.pixels)
    return frame.source.original if frame.untouched else frame.pixels
