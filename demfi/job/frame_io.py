"""Between the video's frames and the frame core's."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from av.video.frame import VideoFrame

from demfi.files import atomic_path
from demfi.job.output_spec import OutputSpec
from demfi.runtime.core.core import CoreSettings
from demfi.runtime.core.frame import Frame, InputFrame
from demfi.timing import Moment, shots
from demfi.video.alpha import alpha_of
from demfi.video.colour import Colour, Converter
from demfi.video.compare import over_chequerboard, side_by_side
from demfi.video.planes import as_frame, as_planes, coding_of
from demfi.video.sinks import ImageSink, SegmentSink, Sink, Y4mSink, y4m_header
from demfi.yuv import Yuv

FRAMES_FOLDER = "frames"


def core_settings(spec: OutputSpec, footage: Hashable, *, takes_yuv: bool) -> CoreSettings:
    encoding, coding = spec.encoding, None
    if takes_yuv and spec.deblur == 1 and not (spec.side_by_side or spec.restores_alpha):
        coding = coding_of(encoding.pixels, encoding.colour, encoding.width, encoding.height)
    return CoreSettings(
        pace=spec.pace,
        keep_originals=spec.keep_originals,
        deblur=spec.deblur,
        fill_backdrop=not spec.geometry.stored.contents.glows,
        coding=coding,
        footage=footage,
    )


def input_frames(
    frames: Iterable[tuple[VideoFrame, Moment]], spec: OutputSpec, *, planes: bool
) -> Iterator[InputFrame]:
    """With `planes`, a shot that starts in planar YUV goes to the backend as it is. Any other goes as RGB."""
    converter, deep, with_alpha = Converter(), spec.geometry.stored.bits > 8, spec.restores_alpha
    for shot in shots(frames):
        usual = None
        for frame, moment in spec.geometry.shot(shot):
            own = frame.format.name, Colour.of(frame)
            usual = usual or own
            pixels = as_planes(frame if own == usual else converter.repack(frame, *usual)) if planes else None
            yield InputFrame(
                pixels or converter.to_rgb(frame, deep=deep),
                moment,
                alpha=alpha_of(frame, deep=deep) if with_alpha else None,
                original=frame if spec.keep_originals else None,
            )


def write_frame(sink: Sink, frame: Frame, spec: OutputSpec) -> None:
    if spec.side_by_side:
        sink.write(side_by_side(*(over_chequerboard(shown.pixels, shown.alpha) for shown in (frame.source, frame))))
    elif frame.untouched:
        sink.write(frame.source.original, frame.alpha)
    elif isinstance(frame.pixels, Yuv):
        sink.write(as_frame(frame.pixels, spec.encoding.pixels, spec.encoding.colour))
    else:
        sink.write(frame.pixels, frame.alpha)


def open_sink(stack: ExitStack, spec: OutputSpec, path: Path | None, first_output: int) -> Sink:
    """For the segment `path`, which appears when `stack` closes without an error, or for standard output."""
    encoding = spec.encoding
    if path is None:
        # Not `sys.stdout.buffer`, whose lock a thread stuck on a full pipe would hold at exit.
        pipe = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
        if first_output == 0:
            pipe.write(y4m_header(encoding, spec.rate))
        return Y4mSink(pipe, encoding)
    scratch = stack.enter_context(atomic_path(path))
    if encoding.names:  # The segment's own file only marks it as finished.
        scratch.touch()
        return ImageSink(path.with_name(FRAMES_FOLDER), encoding, first_output)
    if encoding.encoder == "rawvideo":
        return Y4mSink(scratch.open("wb"), encoding)
    return SegmentSink(scratch, encoding, spec.rate)
