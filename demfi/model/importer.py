"""Reads the authors' checkpoint, and translates its names and channel orders to ours."""

import pickle
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from demfi.bundle.settings import ModelSettings
from demfi.errors import DemfiError

# Beside the weights are a scheduler's Counter and metrics, which are scalars of NumPy 1.x (or 2.x, if saved again).
NUMPY_SCALAR = np.float64(0).__reduce__()[0]
ALLOWED_TYPES: list[Any] = [
    Counter,
    NUMPY_SCALAR,
    (NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]

# Layers that only change their name.
RENAMED = {
    r"FF_RDB_Module\.SFENet1": "encode.extractor.stem",
    r"FF_RDB_Module\.SFENet2": "encode.extractor.entry",
    r"FF_RDB_Module\.RDBs\.(\d+)\.convs\.(\d)\.conv\.0": r"encode.extractor.blocks.\1.layers.\2",
    r"FF_RDB_Module\.RDBs\.(\d+)\.LFF": r"encode.extractor.blocks.\1.fusion",
    r"FF_RDB_Module\.GFF\.1": "encode.extractor.merge",
    r"FF_RDB_Module\.UPNet\.0": "encode.extractor.upsample",
    r"FAC_FB_Module\.conv_first": "encode.embed.0",
    r"FAC_FB_Module\.feature_extraction\.(.+)": r"encode.embed.2.\1",
    r"FAC_FB_Module\.shared_FGAC\.conv_ref_k": "encode.fac.key",
    r"FAC_FB_Module\.shared_FGAC\.fusion": "encode.fac.fusion",
    r"FAC_FB_Module\.shared_FGAC\.w_gen": "encode.fac.gate.0",
    r"FAC_FB_Module\.shared_FGAC\.w_gen_2": "encode.fac.gate.2",
    r"Refine_Module\.enc([23])": r"synthesize.refiner.down\1",
    r"Refine_Module\.dec0": "synthesize.refiner.middle",
    r"Refine_Module\.dec1": "synthesize.refiner.up2",
    r"Refine_Module\.dec2": "synthesize.refiner.up1",
    r"Dec_first": "synthesize.feature_decoder.entry",
    r"Decoder_res\.(.+)": r"synthesize.feature_decoder.blocks.\1",
    r"Dec_last1": "synthesize.feature_decoder.exit",
    r"Dec_last2": "synthesize.feature_decoder.head",
    r"Ch_Reducer": "synthesize.booster.reduce",
    r"Booster_Module\.Mixer\.conv_ref1": "synthesize.booster.reference.0",
    r"Booster_Module\.Mixer\.conv_ref2": "synthesize.booster.reference.2",
    r"Booster_Module\.Mixer\.conv_delta1": "synthesize.booster.motion.0",
    r"Booster_Module\.Mixer\.conv_delta2": "synthesize.booster.motion.2",
    r"Booster_Module\.Mixer\.conv_blend2": "synthesize.booster.widen",
    r"Booster_Module\.GB\.convq1": "synthesize.booster.row_gru.candidate",
    r"Booster_Module\.GB\.convq2": "synthesize.booster.column_gru.candidate",
    r"Booster_Module\.flow_occ\.conv1": "synthesize.booster.motion_head.0",
    r"Booster_Module\.flow_occ\.conv2": "synthesize.booster.motion_head.2",
    r"Dec_first_2": "synthesize.pixel_decoder.entry",
    r"Decoder_res_2\.(.+)": r"synthesize.pixel_decoder.blocks.\1",
    r"Dec_last1_2": "synthesize.pixel_decoder.exit",
    r"Dec_last2_2": "synthesize.pixel_decoder.head",
}


def read_checkpoint(path: Path) -> tuple[ModelSettings, dict[str, Tensor]]:
    """The settings and our state dictionary for a checkpoint of the authors'. Nothing in the file is executed."""
    try:
        with path.open("rb") as file, torch.serialization.safe_globals(ALLOWED_TYPES), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # A foreign or cut-off file fails in the unpickler in any number of ways.
        refused = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if refused:
            raise DemfiError(
                f"{path} asks for {refused[1]}, which could run code and is not in a DeMFI checkpoint, "
                "so it was not loaded; use the authors' own file"
            ) from error
        raise DemfiError(
            f"{path} is not a weight file, or is incomplete; give a .safetensors file or the authors' .pt"
        ) from error

    state = saved.get("state_dict_Model", saved) if isinstance(saved, Mapping) else None
    try:
        if not isinstance(state, Mapping) or "FF_RDB_Module.SFENet1.weight" not in state:
            raise ValueError("it has no FF_RDB_Module")
        return translate(state)
    except (KeyError, ValueError, IndexError, RuntimeError) as error:
        fault = f"it has no {error.args[0]}" if isinstance(error, KeyError) else error
        raise DemfiError(
            f"{path} is not a checkpoint of DeMFI-Net ({fault}); give the authors' .pt or a .safetensors file of ours"
        ) from error


def translate(state: Mapping[str, Tensor]) -> tuple[ModelSettings, dict[str, Tensor]]:
    """From the authors' state dictionary to ours."""
    # Decoder I's kernels are stored as 1x3x3.
    theirs = {name: tensor.squeeze(2) if tensor.ndim == 5 else tensor for name, tensor in state.items()}
    boosted = any(name.startswith("Booster_Module.") for name in theirs)
    settings = ModelSettings(
        channels=len(theirs["Dec_first.bias"]),
        extraction_blocks=sum(name.endswith("LFF.bias") for name in theirs),
        residual_blocks=sum(name.startswith("Decoder_res.") for name in theirs) // 4,
        fac="released",
        train_boosts=5 if boosted else 0,
        boosts=3 if boosted else 0,
    )
    reorder_channels(theirs, settings)
    ours = split_and_join(theirs, settings)
    for name, tensor in theirs.items():
        layer, _, kind = name.rpartition(".")
        if layer.endswith(".conv_source_k"):  # It has no effect in the released code.
            continue
        renamed = (match.expand(new) for old, new in RENAMED.items() if (match := re.fullmatch(old, layer)))
        ours[f"{next(renamed, layer)}.{kind}"] = tensor
    return settings, ours


def span(start: int, count: int) -> list[int]:
    return list(range(start, start + count))


def rgb(start: int, *frames: int) -> list[int]:
    """The channels, as RGB, of some of the BGR frames that lie from `start` on."""
    return [start + 3 * frame + colour for frame in frames for colour in (2, 1, 0)]


def reorder_channels(theirs: dict[str, Tensor], settings: ModelSettings) -> None:
    """Theirs are BGR, with blurry frames as B0, B1, B-1, B2, sharp ones as S0, S1, St, and in places f10 before f01."""
    c = settings.channels
    blurry, sharp = (2, 0, 1, 3), (0, 2, 1)
    inputs = {"FF_RDB_Module.SFENet1": [4 * channel + phase for channel in rgb(0, *blurry) for phase in range(4)]}
    outputs = {"Dec_last2": rgb(0, 0)}
    if settings.train_boosts:
        inputs["Ch_Reducer"] = span(0, c) + span(2 * c, c) + span(c, c)
        inputs["Booster_Module.Mixer.conv_ref1"] = [*rgb(0, *sharp), *rgb(9, *blurry), 23, 24, 21, 22, *span(25, 5)]
        # Theirs: S0, S1, P, h, fF's occlusion, fF's flows, f10, f01, fP's flows, fP's occlusion, B.
        after_hidden = [*rgb(14, *blurry), 7, 8, 5, 6, 1, 2, 3, 4, 0, *span(9, 5)]
        inputs["Dec_first_2"] = rgb(0, *sharp) + [9 + c + channel for channel in after_hidden] + span(9, c)
        outputs["Dec_last2_2"] = rgb(0, *sharp)
    by_axis = [(f"{layer}.weight", 1, order) for layer, order in inputs.items()]
    by_axis += [(f"{layer}.{kind}", 0, order) for layer, order in outputs.items() for kind in ("weight", "bias")]
    for name, axis, order in by_axis:
        if theirs[name].shape[axis] != len(order):
            raise ValueError(f"{name} has shape {tuple(theirs[name].shape)}")
        theirs[name] = theirs[name].index_select(axis, torch.tensor(order))


def split_and_join(theirs: dict[str, Tensor], settings: ModelSettings) -> dict[str, Tensor]:
    """Takes out of `theirs` the convolutions that we split or join, and returns ours."""
    c = settings.channels
    ours: dict[str, Tensor] = {}

    taps = theirs.pop("FF_RDB_Module.GFF.0.weight").chunk(settings.extraction_blocks, dim=1)
    ours |= {f"encode.extractor.taps.{index}.weight": tap for index, tap in enumerate(taps)}
    ours["encode.extractor.taps.0.bias"] = theirs.pop("FF_RDB_Module.GFF.0.bias")

    pair, aligned, flows, occlusion = theirs.pop("Refine_Module.enc1.weight").split([2 * c, c + 4, 4, 1], dim=1)
    ours["encode.refiner_share.weight"] = torch.cat([pair, flows], dim=1)
    ours["encode.refiner_share.bias"] = theirs.pop("Refine_Module.enc1.bias")
    ours["synthesize.refiner.down1.weight"] = torch.cat([aligned, occlusion], dim=1)

    for kind in ("weight", "bias"):
        features, motion = theirs.pop(f"FF_RDB_Module.UPNet.2.{kind}").split([2 * c, 5])
        ours |= {f"encode.extractor.feature_head.{kind}": features, f"encode.extractor.motion_head.{kind}": motion}
        motion, features = theirs.pop(f"Refine_Module.dec3.{kind}").split([5, 2 * c])
        ours |= {f"synthesize.refiner.feature_head.{kind}": features, f"synthesize.refiner.motion_head.{kind}": motion}

    if settings.train_boosts:
        reference, motion = theirs.pop("Booster_Module.Mixer.conv_blend1.weight").chunk(2, dim=1)
        ours["synthesize.booster.mix_reference.weight"] = reference
        ours["synthesize.booster.mix_reference.bias"] = theirs.pop("Booster_Module.Mixer.conv_blend1.bias")
        ours["synthesize.booster.mix_motion.weight"] = motion
        for suffix, gru in ((1, "row_gru"), (2, "column_gru")):
            for kind in ("weight", "bias"):
                gates = [theirs.pop(f"Booster_Module.GB.conv{gate}{suffix}.{kind}") for gate in "zr"]
                ours[f"synthesize.booster.{gru}.gates.{kind}"] = torch.cat(gates)
    return ours
