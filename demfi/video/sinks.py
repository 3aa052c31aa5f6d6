"""Takes a run of finished frames: into a segment file, numbered images or Y4M."""

from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, Protocol

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from demfi.files import atomic_path
from demfi.video.colour import FULL, Converter, plane_array
from demfi.video.container import open_output
from demfi.video.encoding import Encoding
from demfi.video.images import frame_name

# Restored RGB, or an input frame that passes through.
Finished = np.ndarray | VideoFrame


class Sink(Protocol):
    def write(self, frame: Finished) -> None: ...

    def finish(self) -> None:
        """After the last frame."""

    def close(self) -> None:
        """Always, finished or not."""


class _Packer:
    def __init__(self, encoding: Encoding) -> None:
        self._converter, self._pixels, self._colour = Converter(), encoding.pixels, encoding.colour

    def __call__(self, frame: Finished) -> VideoFrame:
        if isinstance(frame, VideoFrame):
            return self._converter.repack(frame, self._pixels, self._colour)
        return self._converter.from_rgb(frame, self._pixels, self._colour)


class SegmentSink:
    """A file in which a frame's timestamp is its number over `rate`. The real times are given when joining."""

    def __init__(self, path: Path, encoding: Encoding, rate: Fraction) -> None:
        self._container = open_output(path, "mov" if encoding.encoder == "prores_ks" else "nut")
        stream = self._container.add_stream(encoding.encoder, rate)
        assert isinstance(stream, VideoStream)
        encoding.configure(stream.codec_context, rate)
        self._stream, self._pack, self._count = stream, _Packer(encoding), 0

    def write(self, frame: Finished) -> None:
        packed = self._pack(frame)
        packed.pts, packed.time_base = self._count, self._stream.codec_context.time_base
        self._count += 1
        self._container.mux(self._stream.encode(packed))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))

    def close(self) -> None:
        self._container.close()


class ImageSink:
    def __init__(self, folder: Path, encoding: Encoding, first: int) -> None:
        context = av.CodecContext.create("png", "w")
        assert isinstance(context, VideoCodecContext)
        encoding.configure(context, Fraction(1))
        self._folder, self._context, self._pack, self._next = folder, context, _Packer(encoding), first

    def write(self, frame: Finished) -> None:
        self._save(self._context.encode(self._pack(frame)))

    def finish(self) -> None:
        self._save(self._context.encode(None))

    def close(self) -> None:
        pass

    def _save(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            with atomic_path(self._folder / frame_name(self._next)) as scratch:
                scratch.write_bytes(bytes(packet))
            self._next += 1


class Y4mSink:
    """Frames only, so that segments join by concatenation under one `y4m_header`."""

    def __init__(self, file: BinaryIO, encoding: Encoding) -> None:
        self._file, self._pack, self._bits = file, _Packer(encoding), encoding.bits

    def write(self, frame: Finished) -> None:
        self._file.write(b"FRAME\n")
        for plane in self._pack(frame).planes:
            self._file.write(plane_array(plane, self._bits).tobytes())
        self._file.flush()

    def finish(self) -> None:
        pass

    def close(self) -> None:
        self._file.close()


def y4m_header(encoding: Encoding, rate: Fraction) -> bytes:
    sampling = encoding.pixels.removeprefix("yuv").removesuffix("le").removesuffix("p")
    aspect = encoding.pixel_aspect
    return (
        f"YUV4MPEG2 W{encoding.width} H{encoding.height} F{rate.numerator}:{rate.denominator} Ip "
        f"A{aspect.numerator}:{aspect.denominator} C{'420mpeg2' if sampling == '420' else sampling} "
        f"XCOLORRANGE={'FULL' if encoding.colour.range == FULL else 'LIMITED'}\n"
    ).encode()
