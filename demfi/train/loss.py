"""The published loss, and the extra terms that the small model trains with."""

import torch
from torch import Tensor
from torch.nn import functional as F

from demfi.model.stages import Frames, Trace
from demfi.train.augment import TrainingSample
from demfi.train.recipe import LossSettings

ERROR_FLOOR = 1e-4
"""40 dB. The `psnr` loss cares little for anything better."""


def training_loss(results: list[Frames], trace: Trace, sample: TrainingSample, settings: LossSettings) -> Tensor:
    """`results` holds Decoder I's frames, then each boost's."""
    measure = _l1 if settings.kind == "l1" else _log_error
    losses = [measure(frames, sample.targets) for frames in results]
    if settings.evenness:
        for boost in range(1, len(results)):
            losses[boost] = losses[boost] + settings.evenness * _unevenness(results[boost], sample.targets)
    loss = losses[-1] + settings.earlier * sum(losses[:-1])
    if settings.flow:
        loss = loss + settings.flow * _flow_error(trace, sample.flows)
    if settings.exposure:
        loss = loss + settings.exposure * _exposure_error(trace["exposure"], sample.exposure)
    if settings.overlay:
        loss = loss + settings.overlay * F.binary_cross_entropy_with_logits(trace["overlay"], sample.overlay)
    return loss


def _l1(frames: Frames, targets: Tensor) -> Tensor:
    """The mean over the three frames. The paper's pixels span 2 where ours span 1."""
    return 2 * (torch.stack(frames, dim=1).float() - targets).abs().mean()


def _log_error(frames: Frames, targets: Tensor) -> Tensor:
    """Mean PSNR, but for sign and scale, so that easy windows count as much as hard ones. Most frames are an St."""
    s0, st, s1 = (
        torch.log(((frame - target) ** 2).mean(dim=(1, 2, 3)) + ERROR_FLOOR).mean()
        for frame, target in zip(frames, targets.unbind(1), strict=True)
    )
    return 0.2 * s0 + 0.6 * st + 0.2 * s1


def _flow_error(trace: Trace, flows: Tensor) -> Tensor:
    """The end-point error of every estimate that the network traced, in pixels of its own grid, where it is known."""
    known = flows[:, :1, :1, :1].isfinite()
    f01, f10, to_before, to_after = flows.nan_to_num().split(2, dim=1)
    flows = torch.cat([f01, to_after, to_before, f10], dim=1)
    errors = []
    for name, ahead in trace.items():
        if name.startswith("ahead"):
            estimate = torch.cat([ahead, trace[name.replace("ahead", "behind")]], dim=1)
            width = estimate.shape[-1]
            truth = F.adaptive_avg_pool2d(flows, width) * width / (4 * flows.shape[-1])
            distance = ((estimate - truth).unflatten(1, (-1, 2)).square().sum(dim=2) + 1e-4).sqrt()
            errors.append((torch.log(distance + 0.2) * known).mean())
    return (sum(errors) / len(errors) + errors[-1]) / 2


def _exposure_error(estimate: Tensor, exposure: Tensor) -> Tensor:
    exposure = exposure.reshape(-1, 1, 1, 1)
    return ((estimate - exposure.nan_to_num()).abs() * exposure.isfinite()).mean()


def _unevenness(frames: Frames, targets: Tensor) -> Tensor:
    """How far St's sharpness is from that of S0 and S1, which would show as a pulse at the input's frame rate."""

    def sharpness(pictures: Tensor) -> Tensor:
        energy = pictures.diff(dim=-1).square().mean(dim=(2, 3, 4)) + pictures.diff(dim=-2).square().mean(dim=(2, 3, 4))
        return torch.log(energy + ERROR_FLOOR)

    s0, st, s1 = (sharpness(torch.stack(frames, dim=1)) - sharpness(targets)).unbind(1)
    return (st - (s0 + s1) / 2).abs().mean()
