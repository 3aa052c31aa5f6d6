"""Decoded frames through the frame core and into a sink, with decoding and encoding on threads of their own."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import closing

from av.video.frame import VideoFrame

from demfi.job.frame_io import core_settings, input_frames, write_frame
from demfi.job.output_spec import OutputSpec
from demfi.runtime.core.frame import Frame
from demfi.runtime.restorer import Restorer
from demfi.timing import Moment
from demfi.video.sinks import Sink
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
    settings = core_settings(spec, footage, takes_yuv=restorer.backend.takes_yuv)
    core = restorer.frame_core(settings)
    count = 0

    def write(frame: Frame | None) -> None:
        sink.finish() if frame is None else write_frame(sink, frame, spec)

    # The network stays on the calling thread, which owns its device.
    with (
        write_behind(write, sink.close, depth) as put,
        closing(read_ahead(input_frames(frames, spec, planes=bool(settings.coding)), depth)) as prepared,
        closing(core.run(prepared, look_ahead=restorer.works_ahead)) as restored,
    ):
        for count, frame in enumerate(restored, start=1):
            put(frame)
            on_frames(count)
        put(None)
    return count
