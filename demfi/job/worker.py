"""Runs tasks in this process, on one model that is loaded once."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from av.video.frame import VideoFrame

from demfi.bundle.tensors import round_up
from demfi.errors import DemfiError
from demfi.job.frame_io import open_sink
from demfi.job.output_spec import OutputSpec
from demfi.job.restore import restore
from demfi.job.task import BackendIdentity, Done, OnFrames, Task
from demfi.loading import load as models
from demfi.loading.options import ModelChoice
from demfi.runtime.restorer import Restorer
from demfi.timing import Moment
from demfi.video.cursor import Cursor
from demfi.video.source import Input

Loader = Callable[[ModelChoice], Restorer]


def load_model(choice: ModelChoice) -> Restorer:
    return models.open_model(choice)


class Worker:
    """The executor of a single process. On a cluster, each actor holds one."""

    def __init__(self, choice: ModelChoice, *, loader: Loader = load_model, restorer: Restorer | None = None) -> None:
        """A `restorer` that is given is used as it is, and stays open."""
        self._choice = self._loaded_as = choice
        self._loader, self._restorer, self._borrowed = loader, restorer, restorer is not None
        self._footage = uuid.uuid4()  # While it stays, a segment goes on from the last one's work.
        self._cursor: Cursor | None = None
        self._cursor_on: tuple[Input, int | None, Path | None] | None = None

    def restorer(self, choice: ModelChoice | None = None) -> Restorer:
        choice = choice or self._choice
        if self._restorer is None or (choice != self._loaded_as and not self._borrowed):
            self._unload()
            self._restorer, self._loaded_as = self._loader(choice), choice
        return self._restorer

    def engine(self) -> BackendIdentity:
        return BackendIdentity.of(self.restorer().info)

    def prepare(self, width: int, height: int) -> tuple[int, int] | None:
        self.restorer().prepare(width, height)
        return self.restorer().tile_for(width, height)

    def has_nvenc(self) -> bool:
        return self.engine().device == "cuda"

    def run(self, tasks: Iterable[Task], on_frames: OnFrames) -> Iterator[Done]:
        for task in tasks:
            yield Done(task, self.run_one(task, partial(on_frames, task.segment.index)))

    def run_one(self, task: Task, on_frames: Callable[[int], None]) -> tuple[int, int] | None:
        """Returns the tile in use at the end."""
        restorer, picture = self._restorer_for(task), task.spec.geometry.picture
        job = (task.input, task.entry_tick, task.path and task.path.parent)
        if self._cursor is None or job != self._cursor_on:
            self._drop_cursor()
            self._cursor = Cursor(
                task.input.open(), entry_tick=task.entry_tick, seekable=task.seekable, damaged=task.input.accept_damage
            )
            self._cursor_on, self._footage = job, uuid.uuid4()
        frames = zip(self._cursor.read(task.addresses, keep_from=task.shared_from), task.moments, strict=True)
        try:
            write_segment(frames, task.spec, restorer, task.path, task.segment.first_output, on_frames, self._footage)
        except BaseException:
            self._cursor = None  # Not closed, since the decoding thread may still be inside it.
            raise
        return restorer.tile_for(picture.width, picture.height)

    def close(self) -> None:
        self._drop_cursor()
        self._unload()

    def _restorer_for(self, task: Task) -> Restorer:
        """One with the plan's backend and tile, whatever `auto` and the free memory would give today."""
        engine, picture, tile = task.engine, task.spec.geometry.picture, task.segment.tile
        restorer = self._restorer or self.restorer()
        restorer.prepare(picture.width, picture.height)
        if self._borrowed or (BackendIdentity.of(restorer.info), restorer.tile_for(picture.width, picture.height)) == (
            engine,
            tile,
        ):
            return restorer
        device = self._choice.device or engine.device
        tile = tile or (round_up(picture.width), round_up(picture.height))
        try:
            restorer = self.restorer(
                replace(self._choice, backend=engine.backend, device=device, precision=engine.precision, tile=tile)
            )
        except DemfiError as error:
            raise DemfiError(
                f"this job was planned for {engine}, but {error} (naming a --backend starts afresh)"
            ) from None
        if BackendIdentity.of(restorer.info) != engine:
            raise DemfiError(
                f"this job was planned for {engine}, but got {restorer.info}; use one model on every machine"
            )
        return restorer

    def _drop_cursor(self) -> None:
        if self._cursor is not None:
            self._cursor.close()
        self._cursor = None

    def _unload(self) -> None:
        if self._restorer is not None and not self._borrowed:
            self._restorer.close()
            self._restorer = None


def write_segment(
    frames: Iterable[tuple[VideoFrame, Moment]],
    spec: OutputSpec,
    restorer: Restorer,
    path: Path | None,
    first_output: int,
    on_frames: Callable[[int], None],
    footage: Hashable = None,
) -> int:
    """Restore `frames` into `path`, which appears only when complete, or onto standard output."""
    with ExitStack() as stack:
        sink = open_sink(stack, spec, path, first_output)
        return restore(frames, spec, restorer, sink, on_frames, footage=footage or uuid.uuid4())
