"""What the pixels hold that their format does not tell, and that the output has to make room for."""

from dataclasses import dataclass

import numpy as np
from av.video.frame import VideoFrame

from demfi.video.alpha import is_transparent
from demfi.video.colour import FULL, Colour, bit_depth, is_yuv, plane_array
from demfi.video.filters import progressive
from demfi.video.light import is_linear, light_planes

_BLACK, _WHITE = 16, 235
_RINGING = 2  # Compression alone overshoots by this many 8-bit levels, and by more on single pixels beside an edge.
_FAINTEST_ALPHA = 1 / 64  # Light divided by less than this is mostly noise.


@dataclass(frozen=True, kw_only=True)
class Contents:
    transparent: bool = False
    beyond_range: bool = False  # Limited-range levels above white or below black, which cameras record.
    light: tuple[float, ...] = ()  # The lowest and the highest value, if the pixels are linear light.
    glows: bool = False  # There is light where alpha is zero, so it cannot be divided by alpha.

    def including(self, frame: VideoFrame) -> "Contents":
        """These contents and the frame's. What is already known is not looked for again."""
        if is_linear(frame):
            return self._including_light(light_planes(frame))
        frame = progressive(frame)
        return Contents(
            transparent=self.transparent or is_transparent(frame),
            beyond_range=self.beyond_range or _is_beyond_range(frame),
        )

    def _including_light(self, planes: list[np.ndarray]) -> "Contents":
        low, high = self.light or (0.0, 1.0)
        alpha = planes[3].astype(np.float32) if len(planes) == 4 else None
        glows = self.glows
        for plane in planes[:3]:
            light = np.nan_to_num(plane.astype(np.float32), copy=False, posinf=0, neginf=0)
            if alpha is not None:
                glows = glows or bool((np.abs(light[alpha <= 0]) > 1e-4).any())
                light /= np.fmax(np.minimum(alpha, 1), _FAINTEST_ALPHA, where=alpha > 0, out=np.ones_like(alpha))
            low, high = min(low, float(light.min())), max(high, float(light.max()))
        transparent = self.transparent or (alpha is not None and bool((alpha < 1).any()))
        return Contents(transparent=transparent, light=(max(low, -1e30), min(high, 1e30)), glows=glows)


def _is_beyond_range(frame: VideoFrame) -> bool:
    """Whether a patch of luma, some five pixels a side, is."""
    pixels = frame.format
    if not is_yuv(pixels) or Colour.of(frame).range == FULL:
        return False
    bits = bit_depth(pixels)
    if not pixels.name.startswith("yuv") or pixels.is_big_endian:  # Packed, as capture cards write it.
        frame, bits = frame.reformat(format="yuv420p", threads=1), 8
    rows, step = plane_array(frame.planes[0], bits)[::4], 2 ** (bits - 8)
    return _has_patch(rows > (_WHITE + _RINGING) * step) or _has_patch(rows < (_BLACK - _RINGING) * step)


def _has_patch(beyond: np.ndarray) -> bool:
    if not beyond.any():
        return False
    tall = beyond[1:] & beyond[:-1]
    pairs = tall[:, 1:] & tall[:, :-1]
    return bool((pairs[:, 2:] & pairs[:, :-2]).any())
