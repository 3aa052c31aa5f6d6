"""Takes the alpha plane out of a decoded frame, and puts it into one that is to be encoded."""

import numpy as np
from av.video.format import VideoFormat
from av.video.frame import VideoFrame

from demfi.video.colour import bit_depth, is_yuv, plane_array


def has_alpha(pixels: VideoFormat) -> bool:
    return any(component.is_alpha for component in pixels.components)


def is_transparent(frame: VideoFrame) -> bool:
    """Whether any pixel is. Many files have an alpha plane that is opaque all over."""
    if not (has_alpha(frame.format) or frame.format.has_palette):
        return False
    stored, white = _stored(frame)
    return int(stored.min()) < white - (white >> 8)  # ProRes reads an opaque 10-bit plane a little under white.


def alpha_of(frame: VideoFrame, *, deep: bool) -> np.ndarray:
    """HxW, as uint16 if `deep` and otherwise uint8. It is opaque for a frame that has none."""
    return _rescaled(*_stored(frame), 65535 if deep else 255)


def add_alpha(colours: VideoFrame, alpha: np.ndarray, pixels: str) -> VideoFrame:
    """A frame in the format `pixels` from one in `without_alpha(pixels)`."""
    target = VideoFormat(pixels)
    bits = bit_depth(target)
    if not is_yuv(target):
        matte = _rescaled(alpha, np.iinfo(alpha.dtype).max, 255 if bits == 8 else 65535)
        packed = np.dstack([colours.to_ndarray(), matte])
        return VideoFrame.from_ndarray(packed, "rgba" if bits == 8 else "rgba64le").reformat(format=pixels, threads=1)
    frame = VideoFrame(colours.width, colours.height, pixels)
    planes = [plane_array(plane, bits) for plane in colours.planes]
    for plane, samples in zip(
        frame.planes, [*planes, _rescaled(alpha, np.iinfo(alpha.dtype).max, 2**bits - 1)], strict=True
    ):
        plane_array(plane, bits)[:] = samples
    return frame


def without_alpha(pixels: str) -> str:
    target = VideoFormat(pixels)
    return pixels.replace("yuva", "yuv") if is_yuv(target) else "rgb24" if bit_depth(target) == 8 else "rgb48le"


def _stored(frame: VideoFrame) -> tuple[np.ndarray, int]:
    """The samples, and the value that is opaque."""
    bits = bit_depth(frame.format)
    if len(frame.planes) == 4 and not frame.format.is_big_endian:
        return plane_array(frame.planes[3], bits), 2**bits - 1
    packed = frame.reformat(format="rgba" if bits == 8 else "rgba64le", threads=1)
    return packed.to_ndarray()[..., 3], 255 if bits == 8 else 65535


def _rescaled(samples: np.ndarray, white: int, new_white: int) -> np.ndarray:
    kind = np.uint8 if new_white == 255 else np.uint16
    if white == new_white:
        return samples.astype(kind)
    return (samples * np.float32(new_white / white) + np.float32(0.5)).astype(kind)
