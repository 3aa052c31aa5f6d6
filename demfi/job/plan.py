"""Everything that decides a job's frames. It is made once and saved, so that a second run makes the same ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from demfi.job.options import Options
from demfi.job.output_spec import OutputSpec, choose_deinterlacing, choose_picture, make_output_spec, picture_notes
from demfi.job.progress import Progress, Status
from demfi.job.segments import Segment, split
from demfi.job.task import BackendIdentity, Executor, Task
from demfi.timing import Moment
from demfi.video.cursor import Address
from demfi.video.formats import Format
from demfi.video.scan import Scan, scan
from demfi.video.source import Input, Source, VideoFile
from demfi.video.stream_copy import Retiming
from demfi.video.tracks import Track, plan_tracks

FORMAT_VERSION = 1
CONTEXT_FRAMES = 2


@dataclass(frozen=True, kw_only=True)
class Plan:
    format_version: int = FORMAT_VERSION
    input: Input
    engine: BackendIdentity
    spec: OutputSpec
    retiming: Retiming
    tracks: list[Track]
    notes: list[str]
    segments: list[Segment]
    scan: Scan

    @property
    def frames(self) -> int:
        return self.segments[-1].first_output + self.segments[-1].outputs

    @cached_property
    def moments(self) -> list[Moment]:
        return self.scan.moments()

    def times_s(self) -> Iterator[Fraction]:
        """When each output frame is shown, and then when the video ends."""
        if self.spec.constant_rate:
            yield from (number / self.spec.rate for number in range(self.frames + 1))
            return
        for moment in self.moments:
            yield from (time_s * self.spec.stretch for time_s in self.spec.pace.times_s(moment))
        yield self.scan.duration_s * self.spec.stretch

    def task(self, segment: Segment, path: Path | None) -> Task:
        frames = range(segment.context_first, segment.context_stop)
        following = self.segments[segment.index + 1 : segment.index + 2]
        return Task(
            segment=segment,
            input=self.input,
            entry_tick=self.scan.entry_tick,
            seekable=self.scan.seekable,
            addresses=[Address(self.scan.ticks[index], self.scan.checksums[index]) for index in frames],
            moments=[
                self.moments[index]._replace(context=not segment.first <= index < segment.stop) for index in frames
            ],
            shared_from=(following[0].context_first if following else frames.stop) - frames.start,
            spec=self.spec,
            engine=self.engine,
            path=path,
        )


def make_plan(
    given: Input, source: Source, target: Format, options: Options, executor: Executor, progress: Progress
) -> Plan:
    geometry, encoding = choose_picture(source, target, options, nvenc=False)  # Before the model loads.
    tile = executor.prepare(geometry.picture.width, geometry.picture.height)
    if executor.has_nvenc():
        geometry, encoding = choose_picture(source, target, options, nvenc=True)

    stated_s = min(source.stated_duration_s, options.end_s or source.stated_duration_s) - (options.start_s or 0)
    guess = max(0, round(stated_s * source.clock.rates[0])) or None
    found = scan(
        source,
        start_s=options.start_s,
        end_s=options.end_s,
        find_cuts=options.cuts,
        on_frame=lambda done: progress(Status("scanning", done, guess)),
    )
    spec = make_output_spec(
        geometry,
        encoding,
        target,
        options,
        input_rate=found.mean_rate,
        constant=found.rate is not None,
        deinterlace=choose_deinterlacing(options.deinterlace, flagged=found.interlaced, field_order=source.field_order),
    )
    if not spec.smooths_repeats:
        found = replace(found, repeats=[])
    retiming = Retiming(
        origin_s=found.start_s if options.start_s else min(source.clock.start_s, found.start_s),
        cut_start=bool(options.start_s),
        end_s=None if options.end_s is None else found.start_s + found.duration_s,
        stretch=spec.stretch,
    )
    tracks = plan_tracks(given.path, target, retiming) if isinstance(source, VideoFile) else []

    notes = list(picture_notes(spec, target))
    if found.size_changes:
        notes.append(
            f"the size changes midway; all frames are scaled to {source.picture.width}x{source.picture.height}"
        )
    if found.rate is None and not target.variable_rate:
        notes.append(f"{target.name} has a constant rate, so the variable rate becomes {float(spec.rate):.5g} fps")
    # The deinterlacer reads one frame further than the network.
    segments = split(found.moments(), spec.pace, context=CONTEXT_FRAMES + bool(spec.geometry.deinterlace))
    return Plan(
        input=given,
        engine=executor.engine(),
        spec=spec,
        retiming=retiming,
        tracks=tracks,
        notes=notes,
        segments=[replace(segment, tile=tile) for segment in segments],
        scan=found,
    )
