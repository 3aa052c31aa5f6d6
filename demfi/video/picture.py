"""What a video's frames look like: size, sampling, colour and how a player shows them."""

import struct
from dataclasses import dataclass
from fractions import Fraction

from av.sidedata.sidedata import SideDataContainer
from av.video.frame import VideoFrame

from demfi.errors import DemfiError
from demfi.video.colour import Colour, bit_depth, is_yuv

MAX_SIDE = 8192
# Side data that describes single frames, and so cannot be given to new ones.
_PER_FRAME = {
    "DOVI_METADATA": "Dolby Vision metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "A53_CC": "closed captions inside the video",
    "SPHERICAL": "360-degree metadata",
}


@dataclass(frozen=True, kw_only=True)
class StaticHdr:
    """The mastering display and the content's light level."""

    # Red, green, blue and white as x and y, then the lowest and the highest luminance in cd/m2.
    display: tuple[Fraction, ...] = ()
    # MaxCLL and MaxFALL.
    light: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.display or self.light)


@dataclass(frozen=True, kw_only=True)
class Picture:
    width: int
    height: int
    bits: int
    chroma: str  # 420, 422, 444, or rgb for everything that is not YUV.
    colour: Colour
    hdr: StaticHdr
    pixel_aspect: Fraction
    display_matrix: tuple[int, ...]  # Empty when the frames are shown as stored.
    lost: tuple[str, ...] = ()  # What the frames carry that restored ones cannot.

    @classmethod
    def of(cls, frame: VideoFrame, pixel_aspect: Fraction | None = None) -> "Picture":
        pixels = frame.format
        side_data = _side_data(frame)
        lost = [name for key, name in _PER_FRAME.items() if key in side_data]
        has_alpha = any(component.is_alpha for component in pixels.components)
        if has_alpha and frame.to_ndarray(format="rgba")[..., 3].min() < 255:
            lost.append("transparency")
        chroma = "420" if pixels.chroma_height(2) == 1 else "422" if pixels.chroma_width(2) == 1 else "444"
        return cls(
            width=frame.width,
            height=frame.height,
            bits=bit_depth(pixels),
            chroma=chroma if is_yuv(pixels) else "rgb",
            colour=Colour.of(frame),
            hdr=_static_hdr(side_data),
            pixel_aspect=pixel_aspect or Fraction(1),
            display_matrix=display_matrix(frame),
            lost=tuple(lost),
        )


def check_size(width: int, height: int, name: object) -> None:
    if max(width, height) > MAX_SIDE:
        raise DemfiError(f"{name} is {width}x{height}, over the limit of {MAX_SIDE} pixels a side; scale it down first")


def display_matrix(frame: VideoFrame) -> tuple[int, ...]:
    data = _side_data(frame).get("DISPLAYMATRIX")
    matrix = struct.unpack("9i", data) if data else ()
    return matrix if matrix and (matrix[1] or matrix[3] or matrix[0] < 0 or matrix[4] < 0) else ()


def _side_data(frame: VideoFrame) -> dict[str, bytes]:
    # Not `frame.side_data`, which ties the frame into a reference cycle.
    entries = SideDataContainer(frame)  # type: ignore[call-arg]
    return {kind.name: bytes(entries[kind]) for kind in entries}


def _static_hdr(side_data: dict[str, bytes]) -> StaticHdr:
    display: tuple[Fraction, ...] = ()
    if data := side_data.get("MASTERING_DISPLAY_METADATA"):
        numbers = struct.unpack_from("20i", data)
        display = tuple(Fraction(top, bottom or 1) for top, bottom in zip(numbers[::2], numbers[1::2], strict=True))
    light = side_data.get("CONTENT_LIGHT_LEVEL")
    return StaticHdr(display=display, light=struct.unpack_from("2I", light) if light else ())
