"""Starting weights for `lite2` from those of `lite`, so that training need not learn the motion again."""

import torch
from torch import Tensor
from torch.nn import functional as F

from demfi.model.lite.blur import TAPS
from demfi.model.lite.synthesizer import MATCH_CUES
from demfi.model.lite2.deblurrer import FINE_TAPS

Weights = dict[str, Tensor]

SHARED = ("motion", "stem", "join", "context", "bolstering", "widen", "decoder", "exposure_head")


def from_lite(old: Weights) -> Weights:
    """What is left out, the overlay finder and FAC, starts afresh."""
    new: Weights = {}

    def take(source: str, target: str) -> None:
        new.update({target + name.removeprefix(source): old[name] for name in old if name.startswith(f"{source}.")})

    def change_outputs(layer: str, matrix: Tensor) -> None:
        for name in (f"{layer}.weight", f"{layer}.bias"):
            new[name] = torch.tensordot(matrix, new[name], dims=1)

    for name in SHARED:
        take(f"encode.{name}", f"deblur.{name}")
    take("encode.head.weights", "deblur.head")
    take("encode.reduce", "deblur.reduce")
    new["deblur.reduce.0.weight"] = 4 * F.avg_pool2d(new["deblur.reduce.0.weight"], 2, 2, 1)

    for look, taps, extra in (("second_look", TAPS, 0), ("last_look", FINE_TAPS, 2)):
        used = [*range(len(taps)), 2 * len(TAPS)]
        for part, target in (("stem", "stem"), ("blocks", "blocks"), ("head.weights", "head")):
            take(f"encode.second_look.{part}", f"deblur.{look}.{target}")
        new[f"deblur.{look}.stem.0.weight"] = new[f"deblur.{look}.stem.0.weight"][:, used]
        # Two looks share the work of one.
        change_outputs(f"deblur.{look}.head", F.pad(0.6 * torch.eye(used[-1] + 1)[used], (0, 0, 0, extra)))

    # Half as many features go to `refine`: the combinations that it weighed most.
    take("synthesize.refine.0", "synthesize.refine.0")
    kernel = new["synthesize.refine.0.weight"]
    channels = len(kernel)
    first, second, cues, velocity, _, offsets = kernel.split([channels, channels, MATCH_CUES, 2, 3, 4], dim=1)
    basis = torch.linalg.svd(torch.cat([first, second]).movedim(1, -1).flatten(0, 2), full_matrices=False).Vh
    basis = basis[: channels // 2]
    new["deblur.summary.weight"], new["deblur.summary.bias"] = basis[..., None, None], torch.zeros(len(basis))
    narrowed = [torch.einsum("oihw,ji->ojhw", part, basis) for part in (first, second)]
    new["synthesize.refine.0.weight"] = torch.cat([*narrowed, cues, velocity, offsets], dim=1)
    take("synthesize.head", "synthesize.head")

    if "synthesize.decoder.stem.weight" in old:
        for name in ("booster", "decoder.stem", "decoder.widen"):
            take(f"synthesize.{name}", f"synthesize.{name}")
        change_outputs("synthesize.decoder.widen", torch.eye(channels // 2).repeat_interleave(4, dim=1) / 4)
        take("synthesize.decoder.head.weights", "synthesize.decoder.head")
        # From [error, two curvatures, each blurry frame] to the differences that `Lite2Decoder` weighs.
        rows = [[1], [2], [0], [3, 4, 5, 6], [3], [5, 6], [6]]
        change_outputs("synthesize.decoder.head", torch.stack([torch.eye(7)[row].sum(dim=0) for row in rows]))
    return new
