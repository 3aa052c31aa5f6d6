"""Optimizers and the learning rate's schedule."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from demfi.train.recipe import OptimizerSettings


class ConvMuon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024): momentum, made orthogonal. PyTorch's own takes no convolution kernels."""

    def __init__(self, parameters: Iterable[nn.Parameter], *, lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None:
                    continue
                momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
                momentum.lerp_(kernel.grad, 0.05)
                direction = _orthogonal(kernel.grad.lerp(momentum, 0.95).flatten(1))
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                # Scaled to the size of a typical Adam step, so that one rate serves both.
                kernel.add_(direction.reshape(kernel.shape), alpha=-group["lr"] * 0.2 * max(direction.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 with a quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def is_output_layer(name: str) -> bool:
    return "head" in name or "gains" in name


def make_optimizers(net: nn.Module, settings: OptimizerSettings) -> list[torch.optim.Optimizer]:
    """With `muon`, biases and the narrow output layers stay with Adam, at a lower rate."""
    parameters = list(net.parameters())
    if settings.kind == "adam":
        return [torch.optim.AdamW(parameters, lr=settings.rate, weight_decay=settings.weight_decay)]
    outputs = {id(parameter) for name, parameter in net.named_parameters() if is_output_layer(name)}
    kernels = [parameter for parameter in parameters if parameter.dim() == 4 and id(parameter) not in outputs]
    others = [parameter for parameter in parameters if parameter.dim() != 4 or id(parameter) in outputs]
    return [
        ConvMuon(kernels, lr=settings.rate, weight_decay=settings.weight_decay),
        torch.optim.AdamW([{"params": others, "scale": 0.4}], lr=settings.rate, weight_decay=0, fused=True),
    ]


def rate_at(step: int, steps: int, settings: OptimizerSettings) -> float:
    """The rate of the update that follows `step` finished ones."""
    rate = settings.rate * 0.5 ** sum(step >= milestone for milestone in settings.halve_at)
    if step < settings.warmup_steps:
        rate *= (step + 1) / settings.warmup_steps
    if settings.cooldown:
        rate *= min(1, (steps - step) / (steps * settings.cooldown))
    return rate
