"""Hands a decoded frame's own planes to a backend that converts colours on its device, and takes planes back."""

import re

import numpy as np
from av.video.frame import VideoFrame

from demfi.video.colour import FULL, Colour, plane_array, rgb_to_yuv
from demfi.yuv import Coding, Yuv

_PLANAR = re.compile(r"yuvj?(420|422|444)p(?:(9|10|12|14|16)le)?")
_STEPS = {"420": (2, 2), "422": (2, 1), "444": (1, 1)}


def coding_of(pixels: str, colour: Colour, width: int, height: int) -> Coding | None:
    """None unless the pixel format is three planes of YUV."""
    if not (planar := _PLANAR.fullmatch(pixels)):
        return None
    bits = int(planar[2] or 8)
    matrix, offset = rgb_to_yuv(colour.matrix_at(width, height), colour.range == FULL, bits)
    return Coding(bits, _STEPS[planar[1]], tuple(np.column_stack([matrix, offset]).ravel().tolist()))


def as_planes(frame: VideoFrame) -> Yuv | None:
    """Views, not copies."""
    coding = coding_of(frame.format.name, Colour.of(frame), frame.width, frame.height)
    return Yuv([plane_array(plane, coding.bits) for plane in frame.planes], coding) if coding else None


def as_frame(planes: Yuv, pixels: str, colour: Colour) -> VideoFrame:
    frame = VideoFrame(planes.shape[1], planes.shape[0], pixels)
    for target, source in zip(frame.planes, planes.planes, strict=True):
        plane_array(target, planes.coding.bits)[:] = source
    colour.tag(frame)
    return frame
