"""Opens files through FFmpeg so that a path is only ever a path."""

import os
import sys
import warnings
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import Container, InputContainer, OutputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from demfi.errors import DemfiError

PIPE = "-"
# Old files have tags that are not UTF-8. PyAV 19 keeps their bytes by itself, and 18 has to be told.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "surrogateescape"} if av.__version__.startswith("18.") else {}
# demfi words its own message for an option that nothing takes.
warnings.filterwarnings("ignore", ".* did not use these options", module=r"demfi\.")


def fraction(rational: Any) -> Fraction:
    """One of PyAV's rates, time bases or aspect ratios, whose type depends on its version. Zero if it is unknown."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


class StandardInput:
    """Counts what is read, since FFmpeg takes half a frame for the end."""

    def __init__(self) -> None:
        self.size = 0

    def read(self, most: int) -> bytes:
        data = os.read(sys.stdin.fileno(), most)  # Not `sys.stdin`, whose lock a waiting thread would hold at exit.
        self.size += len(data)
        return data


def open_input(path: str | Path | StandardInput, *, probe: bool = True) -> InputContainer:
    """Open a media file, or Y4M on standard input. Without `probe`, no frame is decoded to learn its pixel format."""
    if isinstance(path, StandardInput):
        try:
            return av.open(path, "r", "yuv4mpegpipe", buffer_size=2**20)
        except av.FFmpegError:
            raise DemfiError(
                "standard input is not Y4M; send it with `ffmpeg -i IN -strict -1 -f yuv4mpegpipe -`"
            ) from None
    path = Path(path)
    if not path.is_file():
        raise DemfiError(f"{path} is not a file that exists; check the path")
    if path.stat().st_size == 0:
        raise DemfiError(f"{path} is empty; copy or download it again")
    # A `%d` is not a pattern, and a playlist cannot reach the network.
    options = {"protocol_whitelist": "file"} | ({"pattern_type": "none"} if "%" in str(path.absolute()) else {})
    decoding = {} if probe else {"skip_frame": "all"}
    try:
        return av.open(f"file:{path.absolute()}", "r", options=decoding, container_options=options, **ANY_TAGS)
    except av.FFmpegError as error:
        raise DemfiError(
            f"{path} is not a video, or is truncated ({error.strerror}); check that it plays, or copy it again"
        ) from None


def open_output(path: Path, muxer: str, options: dict[str, str] | None = None) -> OutputContainer:
    return av.open(f"file:{path.absolute()}", "w", muxer, container_options=options, **ANY_TAGS)


def clock_may_jump(container: Container) -> bool:
    """In MPEG-TS and the like, a leap in the timestamps is a join between recordings, not a pause."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def main_video(container: InputContainer, name: str | Path) -> VideoStream:
    """The stream that a player would show: the default one, then the largest, and never cover art."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    videos = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not videos:
        raise DemfiError(f"{name} has no video stream; give a video file or a folder of images")
    videos = [stream for stream in videos if stream.codec_context is not None]
    if not videos:
        raise DemfiError(f"{name} has a video codec that cannot be decoded; convert it to H.264 or FFV1 first")
    return max(
        videos,
        key=lambda s: (bool(s.disposition & Disposition.default), s.codec_context.width * s.codec_context.height),
    )
