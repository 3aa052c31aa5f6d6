"""Decoded frames through the frame core and into a sink, with decoding and encoding on threads of their own."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing

from av.video.frame import VideoFrame

from demfi.job.output_spec import OutputSpec
from demfi.runtime.core.core import CoreSettings
from demfi.runtime.core.frame import Frame, InputFrame
from demfi.runtime.restorer import Restorer
from demfi.timing import Moment, shots
from demfi.video.colour import Colour, Converter
from demfi.video.compare import side_by_side
from demfi.video.planes import as_frame, as_planes, coding_of
from demfi.video.sinks import Finished, Sink
from demfi.video.threads import read_ahead, write_behind
from demfi.yuv import Yuv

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
    encoding, coding = spec.encoding, None
    if restorer.backend.takes_yuv and not spec.side_by_side:
        coding = coding_of(encoding.pixels, encoding.colour, picture.width, picture.height)
    core = restorer.frame_core(
        CoreSettings(pace=spec.pace, keep_originals=spec.keep_originals, coding=coding, footage=footage)
    )
    count = 0

    def write(frame: Frame | None) -> None:
        sink.finish() if frame is None else sink.write(_finished(frame, spec))

    # The network stays on the calling thread, which owns its device.
    with (
        write_behind(write, sink.close, depth) as put,
        closing(read_ahead(_prepared(frames, spec, planes=bool(coding)), depth)) as prepared,
        closing(core.run(prepared, look_ahead=restorer.works_ahead)) as restored,
    ):
        for count, frame in enumerate(restored, start=1):
            put(frame)
            on_frames(count)
        put(None)
    return count


def _prepared(frames: Iterable[tuple[VideoFrame, Moment]], spec: OutputSpec, *, planes: bool) -> Iterator[InputFrame]:
    """With `planes`, a shot that starts in planar YUV goes to the backend as it is. Any other goes as RGB."""
    converter, deep = Converter(), spec.geometry.stored.bits > 8
    for shot in shots(frames):
        usual = None
        for frame, moment in spec.geometry.shot(shot):
            own = frame.format.name, Colour.of(frame)
            usual = usual or own
            pixels = as_planes(frame if own == usual else converter.repack(frame, *usual)) if planes else None
            original = frame if spec.keep_originals else None
            yield InputFrame(pixels or converter.to_rgb(frame, deep=deep), moment, original=original)


def _finished(frame: Frame, spec: OutputSpec) -> Finished:
    if spec.side_by_side:
        return side_by_side(frame.source.pixels, frame.pixels)
    if frame.untouched:
        return frame.source.original
    if isinstance(frame.pixels, Yuv):
        return as_frame(frame.pixels, spec.encoding.pixels, spec.encoding.colour)
    return frame.pixels
