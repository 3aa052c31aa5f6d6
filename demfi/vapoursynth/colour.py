"""Between a clip's own format and the RGB that the network takes. VapourSynth's resizer does the work."""

from functools import cache

import numpy as np
import vapoursynth as vs

from demfi.video.colour import UNSPECIFIED, Colour

_TAKEN_AS_THEY_ARE = (vs.RGB24, vs.RGB48, vs.RGBS)


def to_rgb(clip: vs.VideoNode) -> vs.VideoNode:
    if clip.format.id in _TAKEN_AS_THEY_ARE:
        return clip
    # `matrix_in` counts only for frames that state none.
    return clip.resize.Bicubic(format=vs.RGBS, matrix_in=_usual_matrix(clip))


def from_rgb(rgb: vs.VideoNode, like: vs.VideoNode) -> vs.VideoNode:
    """Each frame is coded as the frame of `like` with its number is, since a spliced clip may mix codings."""
    if like.format.id == rgb.format.id:
        return rgb

    @cache
    def coded(matrix: int, levels: int | None, chroma_location: int | None) -> vs.VideoNode:
        if like.format.color_family == vs.RGB or matrix in (UNSPECIFIED, vs.MATRIX_RGB):
            matrix = _usual_matrix(like)
        return rgb.resize.Bicubic(format=like.format.id, matrix=matrix, range=levels, chromaloc=chroma_location)

    def choose(n: int, f: vs.VideoFrame) -> vs.VideoNode:
        return coded(f.props.get("_Matrix", UNSPECIFIED), f.props.get("_Range"), f.props.get("_ChromaLocation"))

    return like.std.FrameEval(choose, prop_src=like, clip_src=rgb)


def _usual_matrix(clip: vs.VideoNode) -> int:
    return vs.MATRIX_RGB if clip.format.color_family == vs.RGB else Colour().matrix_at(clip.width, clip.height)


def pixels_of(frame: vs.VideoFrame) -> np.ndarray:
    """A copy, as HxWx3. Its planes stay whole, which is how both sides want them."""
    planes = np.stack([np.asarray(plane) for plane in frame])
    if planes.dtype.kind == "f":  # YUV can stand for colours outside RGB's range.
        planes.clip(0, 1, out=planes)
    return planes.transpose(1, 2, 0)


def filled(blank: vs.VideoFrame, pixels: np.ndarray) -> vs.VideoFrame:
    frame = blank.copy()
    for index, plane in enumerate(frame):
        np.asarray(plane)[:] = pixels[..., index]
    return frame
