"""Validation, and what a run shows of itself: log lines, TensorBoard curves and pictures."""

import logging
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from demfi.model.network import DeMFI
from demfi.train.augment import TrainingSample

log = logging.getLogger(__name__)

PICTURES = 4


def _psnr(picture: Tensor, truth: Tensor) -> float:
    return float(-10 * torch.log10((picture.clamp(0, 1) - truth).square().mean().clamp(min=1e-10)))


class Monitor:
    def __init__(self, *, folder: Path, first_step: int, steps: int, validation: list[TrainingSample]) -> None:
        # Hides the points that a killed run wrote after its last checkpoint.
        self.writer = SummaryWriter(folder, purge_step=first_step + 1)
        self.steps = steps
        self.validation = validation
        self.last = first_step, time.monotonic()

    def progress(self, step: int, loss: float, rate: float) -> None:
        now = time.monotonic()
        pace_s = (now - self.last[1]) / (step - self.last[0])
        self.last = step, now
        self.writer.add_scalar("train/loss", loss, step)
        self.writer.add_scalar("train/rate", rate, step)
        minutes_left = pace_s * (self.steps - step) / 60
        log.info("step %d of %d: loss %.4f, %.2f s a step, %.0f min left", step, self.steps, loss, pace_s, minutes_left)

    @torch.no_grad()
    def validate(self, step: int, net: DeMFI, device: torch.device) -> float | None:
        """St's mean PSNR at the model's own number of boosts, or None without validation data."""
        if not self.validation:
            return None
        scores = []
        rows: list[Tensor] = []
        for sample in self.validation:
            restored = net(sample.frames[None].to(device), sample.t.to(device), net.settings.boosts)[-1].st[0].cpu()
            faded, truth = torch.lerp(sample.frames[3:6], sample.frames[6:9], sample.t), sample.targets[1]
            scores.append([_psnr(restored, truth), _psnr(faded, truth)])
            if len(rows) < PICTURES:
                rows.append(torch.cat([faded, restored.clamp(0, 1), truth], dim=2))
        psnr, baseline = torch.tensor(scores).mean(dim=0).tolist()
        self.writer.add_scalar("validation/psnr", psnr, step)
        self.writer.add_scalar("validation/gain_over_cross_fade", psnr - baseline, step)
        self.writer.add_image("validation/cross_fade_restored_truth", torch.cat(rows, dim=1), step)
        self.writer.flush()
        log.info("step %d: validation %.2f dB, %+.2f over a cross-fade", step, psnr, psnr - baseline)
        return psnr

    def close(self) -> None:
        self.writer.close()
