"""The network, its optimizers, and one update."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from demfi.errors import DemfiError
from demfi.model.network import DeMFI
from demfi.model.stages import Trace
from demfi.train.augment import TrainingSample
from demfi.train.balance import imbalances
from demfi.train.checkpoint import Checkpoint
from demfi.train.distributed import Ranks
from demfi.train.loss import training_loss
from demfi.train.optimizer import make_optimizers, rate_at
from demfi.train.recipe import TrainingRecipe

BAD_STEPS = 20
"""So many non-finite updates in a row end the run. FP16's loss scale needs a few to find its level."""


class Trainer:
    def __init__(self, *, net: DeMFI, recipe: TrainingRecipe, ranks: Ranks) -> None:
        self.net = net.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.recipe = recipe
        self.ranks = ranks
        for name in recipe.optimizer.frozen:
            try:
                net.get_submodule(name).requires_grad_(False)
            except AttributeError:
                raise DemfiError(f"optimizer.frozen names {name}, which is not a part of this network") from None
        if not any(parameter.requires_grad for parameter in net.parameters()):
            raise DemfiError("optimizer.frozen leaves nothing to train; name fewer parts")
        self.optimizers = make_optimizers(net, recipe.optimizer)
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=recipe.precision == "fp16")
        self.step = 0
        self.bad_steps = 0

    @property
    def rate(self) -> float:
        return float(self.optimizers[0].param_groups[0]["lr"])

    def _loss(self, batch: TrainingSample) -> Tensor:
        trace: Trace = {}
        half = torch.float16 if self.recipe.precision == "fp16" else torch.bfloat16
        settings = self.recipe.loss
        with ExitStack() as stack:
            stack.enter_context(torch.autocast(self.ranks.device.type, half, enabled=self.recipe.precision != "fp32"))
            penalties = stack.enter_context(imbalances(self.net)) if settings.balance else []
            results = self.net(batch.frames, batch.t, trace=trace)
        return training_loss(results, trace, batch, settings) + settings.balance * sum(penalties)

    def update(self, batch: TrainingSample) -> float:
        """Returns the loss. An update that is not finite is skipped, and leaves the weights as they were."""
        settings = self.recipe.optimizer
        self.net.zero_grad()
        loss = self._loss(TrainingSample(*(item.to(self.ranks.device, non_blocking=True) for item in batch)))
        self.scaler.scale(loss).backward()
        self.ranks.average_gradients(self.net)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
            for group in optimizer.param_groups:
                group["lr"] = rate_at(self.step, self.recipe.steps, settings) * group.get("scale", 1)
        norm = torch.nn.utils.clip_grad_norm_(self.net.parameters(), settings.clip_norm or math.inf, foreach=True)
        value = float(self.ranks.mean(loss.detach().clone()))
        if math.isfinite(value) and norm.isfinite():
            self.bad_steps = 0
            for optimizer in self.optimizers:
                optimizer.step()
        else:
            self.bad_steps += 1
        self.scaler.update()
        self.step += 1
        if self.bad_steps >= BAD_STEPS:
            raise self.divergence()
        return value

    def divergence(self) -> DemfiError:
        return DemfiError(
            f"the loss is not finite at step {self.step}, and the last good checkpoint is untouched; "
            "lower optimizer.rate or set precision to fp32"
        )

    @torch.no_grad()
    def is_sound(self, batch: TrainingSample) -> bool:
        """Whether the weights as they are now, after the last update, still give a finite loss."""
        loss = self._loss(TrainingSample(*(item.to(self.ranks.device) for item in batch)))
        return bool(loss.isfinite()) and all(parameter.isfinite().all() for parameter in self.net.parameters())

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "weights": self.net.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, saved: Checkpoint) -> None:
        self.step = saved.step
        self.net.load_state_dict(saved.weights)
        for optimizer, state in zip(self.optimizers, saved.optimizers, strict=True):
            optimizer.load_state_dict(state)
        self.scaler.load_state_dict(saved.scaler)
