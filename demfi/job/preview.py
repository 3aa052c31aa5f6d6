"""A few seconds of a video, before and after, side by side."""

import os
from fractions import Fraction
from typing import Unpack

from demfi.errors import DemfiError
from demfi.job.options import Keywords, Number, parse_rate, parse_time
from demfi.job.process import process
from demfi.job.progress import Progress, Result
from demfi.video.container import PIPE
from demfi.video.source import Input


def preview(
    src: str | os.PathLike[str],
    dst: str | os.PathLike[str],
    *,
    seconds: Number = 3,
    progress: Progress | None = None,
    **keywords: Unpack[Keywords],
) -> Result:
    """With no `start` it shows the middle, since videos often open on a title."""
    length_s = parse_time(seconds, "--seconds")
    if not length_s:
        raise DemfiError(f"--seconds is {seconds}; give a length above zero")
    start_s = parse_time(keywords.get("start"), "--start")
    if start_s is None and src != PIPE:
        source = Input(path=os.fspath(src), rate=parse_rate(keywords.get("input_fps"), "--input-fps")).open()
        start_s = max(Fraction(0), (source.stated_duration_s - length_s) / 2)
    keywords.update({"start": start_s, "end": (start_s or 0) + length_s, "side_by_side": True})
    return process(src, dst, progress=progress, **keywords)
