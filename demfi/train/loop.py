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
from demfi.train.checkpoint import load_checkpoint, save_checkpoint
from demfi.train.data import Samples
from demfi.train.distributed import Ranks, join_team
from demfi.train.monitor import Monitor
from demfi.train.recipe import Augmentation, TrainingRecipe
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
    checkpoint, weights = out / "checkpoint.pt", out / "weights.safetensors"
    with join_team(device) as ranks, ExitStack() as stack:
        if recipe.batch % ranks.size:
            raise DemfiError(f"batch {recipe.batch} does not divide among {ranks.size} processes; use --set batch=N")
        trainer = Trainer(net=_starting_net(recipe, init), recipe=recipe, ranks=ranks)
        best, origin = -math.inf, None if init is None else weights_hash(init)
        if checkpoint.exists():
            state = load_checkpoint(checkpoint, recipe)
            if origin not in (None, state["origin"]):
                raise DemfiError(f"the run in {out} did not start from these --init weights; use another --out")
            origin = state["origin"]
            trainer.restore(state)
            best = state["best"]
            log.info("resuming at step %d", trainer.step)
        elif weights.exists():
            raise DemfiError(f"{weights} exists without its checkpoint and would be lost; use another --out")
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
                        best = score
                        save_weights(trainer.net, out / "best.safetensors")
                    save_checkpoint(checkpoint, recipe, trainer.state() | {"best": best, "origin": origin})
                    save_weights(trainer.net, weights)
            if stop:
                break
        else:
            if monitor:  # A finished run, which may have been killed between its last two files.
                save_weights(trainer.net, weights)
        if monitor and trainer.step < recipe.steps:
            log.info("time is up at step %d; run the same command to go on", trainer.step)
        if monitor:
            log.info("the weights are in %s", weights)
    return weights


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
        for name in ("channels", "extraction_blocks", "residual_blocks"):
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
    if not recipe.validation:
        return []
    samples = Samples(
        sources=recipe.validation,
        root=root,
        crop=recipe.crop,
        augmentation=Augmentation(flips=False),
        seed=recipe.seed + 1,
    )
    return [samples[index] for index in range(recipe.validation_samples)]
