"""Y4M on standard input, which cannot be scanned ahead."""

from collections.abc import Iterator

from av.video.frame import VideoFrame

from demfi.pipeline.job.options import Options
from demfi.pipeline.job.recipe import Recipe, choose_deinterlacing, choose_picture, make_recipe
from demfi.pipeline.job.task import Executor
from demfi.video.formats import Format
from demfi.video.scan import Range, mark_frames
from demfi.video.schedule import Moment
from demfi.video.source import Source


def piped_recipe(source: Source, target: Format, options: Options, executor: Executor) -> Recipe:
    geometry, encoding = choose_picture(source, target, options, nvenc=executor.has_nvenc())
    deinterlace = choose_deinterlacing(options.deinterlace, flagged=False, field_order=source.field_order)
    return make_recipe(
        geometry, encoding, target, options, input_rate=source.clock.rates[0], constant=True, deinterlace=deinterlace
    )


def piped_frames(source: Source, recipe: Recipe, options: Options) -> Iterator[tuple[VideoFrame, Moment]]:
    step_s = source.clock.time_base
    marked = mark_frames(Range(source, options.start_s, options.end_s), find_cuts=options.cuts)
    for index, (timed, cut, repeat) in enumerate(marked):
        yield timed.frame, Moment(index * step_s, (index + 1) * step_s, cut, repeat and recipe.smooths_repeats)
