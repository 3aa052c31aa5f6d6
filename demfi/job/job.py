"""One input to one output."""

import errno
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

import av

from demfi.errors import DemfiError
from demfi.job.assemble import assemble
from demfi.job.destination import Destination
from demfi.job.input_stamp import InputStamp
from demfi.job.notes import notes
from demfi.job.options import Options
from demfi.job.piped import piped_frames, piped_spec
from demfi.job.plan import Plan, make_plan
from demfi.job.progress import Progress, Result, Status
from demfi.job.task import BackendIdentity, Executor, Task
from demfi.job.worker import Worker, write_segment
from demfi.job.workspace import Workspace
from demfi.video.container import PIPE
from demfi.video.mux import Others
from demfi.video.source import Input, VideoFile

log = logging.getLogger(__name__)

_LONGEST_PIPE_FRAMES = 10**6  # A pipe's length is unknown, so this many names are checked before it starts.


class Job:
    """Making one checks the input and the output, and writes nothing."""

    def __init__(self, src: str, dst: str, options: Options, progress: Progress | None = None) -> None:
        self._began = time.monotonic()
        self._first_frame_s: float | None = None
        self._progress = progress or (lambda status: None)
        self.options = options
        self._stamp = InputStamp.of(src)
        self.destination = Destination.of(dst, source=self._stamp, overwrite=options.overwrite)
        given = Input(path=src, rate=options.input_fps, accept_damage=options.accept_damage)
        self.input = replace(given, path=self._stamp.path)
        out = self.destination.path
        self.workspace = Workspace(out, self._stamp, options) if out else None
        if self.workspace:
            self.destination.check(self.workspace.folder)
        self.source = given.open()

    def run(self, executor: Executor) -> Result:
        if not isinstance(executor, Worker) and (self.input.path == PIPE or self.workspace is None):
            raise DemfiError("a pipe cannot be shared between workers; use files, or drop --workers and --ray-address")
        with self._explained():
            if self.workspace is None:
                return self._run(executor)
            with self.workspace.claimed(private=self.destination.is_private()):
                return self._run(executor)

    def plan(self, executor: Executor) -> tuple[Plan, bool]:
        """The plan, and whether it is an earlier run's."""
        saved = self.workspace.load() if self.workspace else None
        if saved is not None and saved.engine.model_hash == executor.engine().model_hash:
            return saved, True
        return make_plan(
            self.input, self.source, self.destination.format, self.options, executor, self._progress
        ), False

    def _run(self, executor: Executor) -> Result:
        if self.input.path == PIPE:
            assert isinstance(executor, Worker)
            return self._run_piped(executor)
        workspace = self.workspace
        plan, resumed = self.plan(executor)
        self._stamp.check()
        if workspace and resumed and self.destination.is_published(workspace.folder):
            return self._result(plan.frames, plan.frames, plan.engine)  # Stopped while it was tidying up.
        if workspace and not resumed:
            if workspace.has_other_work():
                log.info("starting afresh, since the unfinished run had another input or other options")
            workspace.reset()
            workspace.save(plan)
        if workspace:
            self.destination.check(workspace.folder, plan.spec.file_names(plan.frames))
        for note in [*plan.notes, *(track for track in plan.tracks if track.action in ("convert", "drop"))]:
            log.info("%s", note)
        finished = {s.index: s.outputs for s in plan.segments if workspace and workspace.segment(s.index).exists()}
        if finished:
            log.info("resuming: %d of %d segments are finished", len(finished), len(plan.segments))
        self._run_segments(plan, executor, finished)
        if workspace:
            self._progress(Status("joining", plan.frames, plan.frames))
            others = None
            if isinstance(self.source, VideoFile):
                others = Others(
                    path=plan.input.path, tracks=plan.tracks, retiming=plan.retiming, video_start_s=plan.scan.start_s
                )
            paths = [workspace.segment(segment.index) for segment in plan.segments]
            assemble(paths, plan.spec, self.destination, frames=plan.frames, times_s=plan.times_s(), others=others)
        return self._result(plan.frames, sum(finished.values()), plan.engine)

    def _run_segments(self, plan: Plan, executor: Executor, finished: dict[int, int]) -> None:
        workspace, counts, total = self.workspace, dict(finished), sum(finished.values())
        waiting = [segment.index for segment in plan.segments if segment.index not in finished]

        def on_frames(index: int, count: int) -> None:
            nonlocal total
            total += count - counts.get(index, 0)
            counts[index] = count
            self._report(total, plan.frames)

        self._progress(Status("restoring", total, plan.frames))
        started: set[int] = set()

        def tasks() -> Iterator[Task]:
            for index in waiting:
                started.add(index)
                yield plan.task(plan.segments[index], workspace.segment(index) if workspace else None)

        for task, tile in executor.run(tasks(), on_frames):
            on_frames(task.segment.index, task.segment.outputs)
            if isinstance(self.source, VideoFile):  # A folder is too slow to list this often.
                self._stamp.check()
            if tile != task.segment.tile:  # Memory ran out. The segments to come start with the smaller tile.
                for index in {task.segment.index, *waiting} - (started - {task.segment.index}):
                    plan.segments[index] = replace(plan.segments[index], tile=tile)
                if workspace:
                    workspace.save(plan)

    def _run_piped(self, worker: Worker) -> Result:
        """Standard input can be read only once, so it is one segment, with cuts found on the way."""
        spec = piped_spec(self.source, self.destination.format, self.options, worker)
        for note in notes(spec, self.destination.format, self.options):
            log.info("%s", note)
        path = None
        if self.workspace:
            self.workspace.reset()
            self.destination.check(self.workspace.folder, spec.file_names(_LONGEST_PIPE_FRAMES))
            path = self.workspace.segment(0)
        self._progress(Status("restoring"))
        frames = piped_frames(self.source, spec, self.options)
        count = write_segment(frames, spec, worker.restorer(), path, 0, lambda done: self._report(done, None))
        if path:
            times_s = (Fraction(number) / spec.rate for number in range(count + 1))
            assemble([path], spec, self.destination, frames=count, times_s=times_s)
        return self._result(count, 0, worker.engine())

    def _report(self, done: int, total: int | None) -> None:
        if self._first_frame_s is None:
            self._first_frame_s = time.monotonic() - self._began
        self._progress(Status("restoring", done, total))

    def _result(self, frames: int, resumed: int, engine: BackendIdentity) -> Result:
        seconds = time.monotonic() - self._began
        return Result(
            frames=frames,
            resumed_frames=resumed,
            seconds=seconds,
            first_frame_s=self._first_frame_s,
            backend=str(engine),
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._stamp.blamed():
                yield
        except BrokenPipeError:
            raise DemfiError("the program that reads standard output has stopped; see its own message") from None
        except (OSError, av.FFmpegError) as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            cause, remedy = ("the disk is full", "free some space") if full else (error.strerror or error, "mend that")
            raise DemfiError(
                f"cannot finish {self.destination.name}: {cause}; {remedy} and run the same command to continue"
            ) from error
