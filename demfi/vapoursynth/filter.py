"""`demfi.vapoursynth.restore`."""

import weakref
from fractions import Fraction
from typing import Any

import vapoursynth as vs

from demfi.bundle.tensors import padded_size
from demfi.errors import DemfiError
from demfi.limits import MAX_FACTOR
from demfi.loading.load import load
from demfi.runtime.pace import pace_of
from demfi.timing import Pace
from demfi.vapoursynth import colour
from demfi.vapoursynth.intervals import Intervals
from demfi.vapoursynth.timeline import Timeline

_MOST_FRAMES = 2**31 - 1


def restore(
    clip: vs.VideoNode, factor: int | None = None, *, fps: float | Fraction | str | None = None, **options: Any
) -> vs.VideoNode:
    """A sharp clip in the same format, with `factor` frames for each one (2 by default), or at `fps`.

    Nothing is interpolated across a cut that `_SceneChangeNext` or `_SceneChangePrev` marks. `options` go to
    `demfi.load`.
    """
    timeline = _timeline(clip, pace_of(factor, fps))
    restorer = load(**options)
    intervals = Intervals(restorer, timeline, length=len(clip), threads=vs.core.num_threads)
    weakref.finalize(intervals, restorer.close)

    def blank(like: vs.VideoNode) -> vs.VideoNode:
        rate = (timeline.input_rate or Fraction(0)) * timeline.ratio
        length = timeline.first(len(clip))
        return like.std.BlankClip(length=length, fpsnum=rate.numerator, fpsden=rate.denominator, keep=True)

    rgb = colour.to_rgb(clip)
    rgb.std.SetVideoCache(mode=1)  # Every frame is read for several output frames.
    canvas = blank(rgb)

    def restored(n: int) -> vs.VideoNode:
        near = intervals.needs(n)

        def draw(n: int, f: list[vs.VideoFrame]) -> vs.VideoFrame:
            return colour.filled(f[0], intervals.picture(n, dict(zip(near, f[1:], strict=True))))

        return canvas.std.ModifyFrame([canvas, *(rgb[index] for index in near)], draw)

    def stamped(n: int, f: list[vs.VideoFrame]) -> vs.VideoFrame:
        frame = f[0].copy()
        frame.props = f[1].props
        timeline.stamp(frame.props, n)
        return frame

    originals = blank(clip).std.FrameEval(lambda n: clip[timeline.source(n)], clip_src=clip)
    result = colour.from_rgb(canvas.std.FrameEval(restored, clip_src=rgb), originals)
    return originals.std.ModifyFrame([result, originals], stamped)


def _timeline(clip: vs.VideoNode, pace: Pace) -> Timeline:
    if not isinstance(clip, vs.VideoNode):
        raise DemfiError(f"clip is a {type(clip).__name__}; give a VapourSynth video clip")
    if not clip.format or not clip.width:
        raise DemfiError("the clip's format or size varies; resize it to one format and size first")
    padded_size((clip.width, clip.height))
    if pace.fps and not clip.fps:
        raise DemfiError("the clip's frame rate varies; give factor instead of fps, or set a rate with std.AssumeFPS")
    timeline = Timeline(ratio=pace.fps / clip.fps if pace.fps else Fraction(pace.factor), input_rate=clip.fps or None)
    if timeline.ratio > MAX_FACTOR:
        raise DemfiError(
            f"fps is {pace.fps}, over the limit of {MAX_FACTOR} times the clip's {float(clip.fps):.5g}; use a lower one"
        )
    if timeline.first(len(clip)) > _MOST_FRAMES:
        raise DemfiError(f"the result would pass VapourSynth's {_MOST_FRAMES:,} frames; trim the clip first")
    return timeline
