"""A training run from start, or from its last checkpoint, to its last step or the end of its time."""

import logging
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from pkgutil import resolve_name

import torch
from filelock import FileLock, Timeout
from torch.utils.data import DataLoader

from demfi.errors import DemfiError
from demfi.model.network import DeMFI
from demfi.model.weights import save_weights, weights_hash
from demfi.train.augment import TrainingSample
from demfi.train.checkpoint import Checkpoint, save_checkpoint
from demfi.train.data import Samples, open_videos
from demfi.train.distributed import Ranks, join_team
from demfi.train.monitor import Monitor
from demfi.train.recipe import SIZES, Augmentation, TrainingRecipe
from demfi.train.run_folder import RunFolder
from demfi.train.trainer import Trainer

log = logging.getLogger(__name__)


def train(
    recipe: TrainingRecipe,
    *,
    data: Path,
    out: Path,
    init: DeMFI | None = None,
    minutes: float | None = None,
    device: str | None = None,
    workers: int = 0,
) -> Path:
    """Train into the folder `out`, resuming if it holds a checkpoint. Returns the path of the latest weights."""
    torch.set_flush_denormal(True)  # Where nothing moves the gradients underflow, which slows a CPU badly.
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    folder = RunFolder(out)
    best, best_step, origin = -math.inf, None, None if init is None else weights_hash(init)
    if saved := folder.saved():
        recipe = saved.resumed_recipe(recipe)
        if origin not in (None, saved.origin):
            raise DemfiError(f"the run in {out} did not start from these --init weights; use another --out")
        best, best_step, origin = saved.best, saved.best_step, saved.origin
    with join_team(device) as ranks, ExitStack() as stack:
        if recipe.batch % ranks.size:
            raise DemfiError(f"batch {recipe.batch} does not divide among {ranks.size} processes; use --set batch=N")
        trainer = Trainer(net=_starting_net(recipe, init), recipe=recipe, ranks=ranks)
        if saved:
            trainer.restore(saved)
            log.info("resuming at step %d", trainer.step)

        def write_weights() -> None:
            if best_step == trainer.step:
                save_weights(trainer.net, folder.best)
            save_weights(trainer.net, folder.weights)

        batches = _batches(recipe, data, ranks, trainer.step, workers)
        monitor = None
        if ranks.rank == 0:
            validation = _validation_samples(recipe, data)
            try:
                stack.enter_context(FileLock(out / ".lock", timeout=0))
            except Timeout:
                raise DemfiError(f"another run is training into {out}; wait for it, or use another --out") from None
            monitor = Monitor(folder=out / "logs", first_step=trainer.step, steps=recipe.steps, validation=validation)
            stack.enter_context(closing(monitor))
            if saved:  # The run may have been killed between its checkpoint and these.
                write_weights()

        losses = []
        for batch in batches:
            losses.append(trainer.update(batch))
            stop = ranks.anyone(time.monotonic() >= deadline) or trainer.step == recipe.steps
            if stop or trainer.step % recipe.log_every == 0:
                if monitor:
                    monitor.progress(trainer.step, statistics.fmean(losses), trainer.rate)
                losses = []
            if stop or trainer.step % recipe.save_every == 0:
                sound = not ranks.anyone(not trainer.is_sound(batch))
                if stop and not sound:
                    raise trainer.divergence()
                if monitor and sound:
                    score = monitor.validate(trainer.step, trainer.net, ranks.device)
                    if score is not None and score > best:
                        best, best_step = score, trainer.step
                    state = Checkpoint(recipe=recipe, best=best, best_step=best_step, origin=origin, **trainer.state())
                    save_checkpoint(folder.checkpoint, state)
                    write_weights()
            if stop:
                break
        if monitor and trainer.step < recipe.steps:
            log.info("time is up at step %d; run the same command to go on", trainer.step)
        if monitor:
            log.info("the weights are in %s", folder.weights)
    return folder.weights


def _starting_net(recipe: TrainingRecipe, init: DeMFI | None) -> DeMFI:
    """Layers that `init` lacks, such as a baseline's booster, start afresh."""
    torch.manual_seed(recipe.seed)
    net = DeMFI(recipe.model)
    if init is not None:
        weights, conversions = init.state_dict(), recipe.model.description.inherits
        if init.settings.architecture in conversions:
            weights = resolve_name(conversions[init.settings.architecture])(weights)
        elif init.settings.architecture != recipe.model.architecture:
            raise DemfiError(
                f"the starting weights have architecture {init.settings.architecture}, "
                f"not {recipe.model.architecture}; remove model.architecture"
            )
        for name in SIZES:
            given, wanted = getattr(init.settings, name), getattr(recipe.model, name)
            if given != wanted:
                raise DemfiError(f"the starting weights have {name} {given}, not {wanted}; remove model.{name}")
        if fresh := net.load_state_dict(weights, strict=False).missing_keys:
            log.info("%d tensors that the starting weights lack start afresh", len(fresh))
    return net


def _batches(
    recipe: TrainingRecipe, root: Path, ranks: Ranks, first_step: int, workers: int
) -> Iterator[TrainingSample]:
    """This process's part of each batch: all ranks together see the same samples as a single process would."""
    samples = Samples(
        sources=recipe.data, root=root, crop=recipe.crop, augmentation=recipe.augmentation, seed=recipe.seed
    )
    numbers = range(first_step * recipe.batch + ranks.rank, recipe.steps * recipe.batch, ranks.size)
    return iter(
        DataLoader(
            samples,
            batch_size=recipe.batch // ranks.size,
            sampler=numbers,
            num_workers=workers,
            pin_memory=ranks.device.type == "cuda",
        )
    )


def _validation_samples(recipe: TrainingRecipe, root: Path) -> list[TrainingSample]:
    sources = recipe.validation or [source for source in recipe.held_out if open_videos(source, root).stretches(1)]
    if not sources:
        if recipe.held_out:
            log.warning("The footage is too short to hold any out, so nothing will tell whether training helped")
        return []
    samples = Samples(
        sources=sources,
        root=root,
        crop=recipe.crop,
        augmentation=Augmentation(flips=False),
        seed=recipe.seed + 1,
    )
    return [samples[index] for index in range(recipe.validation_samples)]
