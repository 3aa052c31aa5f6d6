"""Folders of images, in and out."""

import io
import re
from collections.abc import Generator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import VideoFrame

from demfi.errors import DemfiError
from demfi.video.colour import BT601, LUMA, Colour, Converter, bit_depth, is_yuv
from demfi.video.container import ANY_TAGS
from demfi.video.geometry import turn_upright
from demfi.video.picture import Picture, check_size, display_matrix
from demfi.video.timestamps import Clock

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".dpx"}
FRAME_NAME = re.compile(r"\d{8}\.png")
_PNG = b"\x89PNG"


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sorts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.stem.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def list_images(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted((path for path in found if not path.name.startswith(".") and path.is_file()), key=natural_key)


def frame_name(index: int) -> str:
    return f"{index + 1:08d}.png"


class ImageFolder:
    """The images in natural order, as RGB at the depth of the deepest."""

    field_order: str | None = None

    def __init__(self, folder: Path, *, rate: Fraction) -> None:
        self.name = str(folder)
        self.files = list_images(folder)
        if not self.files:
            raise DemfiError(f"{folder} holds no images; give a video, or a folder of PNG, JPEG or TIFF frames")
        self.clock = Clock(time_base=1 / rate, rates=(rate,))
        self.stated_duration_s = len(self.files) / rate
        first = Picture.of(_read(self.files[0]))
        check_size(first.width, first.height, self.files[0])
        bits = 16 if any(map(_is_deep, self.files)) else 8
        colour = Colour(primaries=first.colour.primaries, transfer=first.colour.transfer)
        self.picture = replace(first, bits=bits, chroma="rgb", colour=colour, display_matrix=())

    def decode(self, near_tick: int | None = None, *, strict: bool = True) -> Generator[VideoFrame, None, None]:
        converter, deep = Converter(chroma_location="center"), self.picture.bits > 8
        for index in range(min(max(near_tick or 0, 0), len(self.files) - 1), len(self.files)):
            image = _read(self.files[index])
            if (image.width, image.height) != (self.picture.width, self.picture.height):
                raise DemfiError(
                    f"{self.files[index]} is {image.width}x{image.height}, but {self.files[0].name} is "
                    f"{self.picture.width}x{self.picture.height}; remove it, or give every image the same size"
                )
            frame = VideoFrame.from_numpy_buffer(converter.to_rgb(image, deep=deep), "rgb48le" if deep else "rgb24")
            frame.pts = index
            yield frame


def _read(path: Path) -> VideoFrame:
    try:
        with av.open(io.BytesIO(path.read_bytes()), "r", **ANY_TAGS) as container:
            stream = container.streams.video[0]
            stream.codec_context.options = {"err_detect": "explode"}
            frame = next(container.decode(stream))
    except (av.FFmpegError, StopIteration, IndexError, EOFError):
        raise DemfiError(f"{path} is not a readable image; replace it or remove it") from None
    if is_yuv(frame.format) and frame.colorspace not in LUMA:
        frame.colorspace = BT601
    matrix = display_matrix(frame)  # EXIF orientation.
    return turn_upright(frame, matrix) if matrix else frame


def _is_deep(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(25)
    if head.startswith(_PNG):
        return head[24:] == b"\x10"
    return path.suffix.lower() not in (".jpg", ".jpeg", ".bmp", ".webp") and bit_depth(_read(path).format) > 8
