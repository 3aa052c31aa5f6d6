"""Recorded outputs of the authors' network, and the seeded weights that it ran with.

`reference.npz` holds `frames` (RGB uint8, in time order), `t`, `output_boosts0`, `1` and `3` (S0, St, S1 as RGB,
clipped to [0, 1]) and some inner values. `checkpoint_keys.json` lists the names and shapes in the authors' checkpoint.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import torch

from demfi.model.importer import translate
from demfi.model.network import DeMFI

DATA = Path(__file__).parent / "reference_data"


def recorded():
    with np.load(DATA / "reference.npz") as arrays:
        return dict(arrays)


def authors_state():
    """The weights behind the recorded outputs, under the authors' names."""
    state = {}
    for name, shape in json.loads((DATA / "checkpoint_keys.json").read_text()).items():
        w = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        w = w * 0.02 if name.endswith(".bias") else w / np.sqrt(np.prod(shape[1:]))
        if name.endswith(("conv2.weight", "LFF.weight", "Dec_last2.weight", "Dec_last2_2.weight")):
            w *= 0.3
        if name == "FF_RDB_Module.UPNet.2.weight":
            w[128:132] *= 8  # Flows of up to 22 px, so that warps and holes matter.
        state[name] = torch.from_numpy(w.astype(np.float32))
    return state


def reference_net():
    settings, state = translate(authors_state())
    net = DeMFI(settings)
    net.load_state_dict(state)
    return net.eval()


def stage_inputs(arrays):
    """`frames` (1, 12, H, W) and `t` (1, 1, 1, 1), as the stages take them."""
    frames = torch.from_numpy(arrays["frames"]).permute(0, 3, 1, 2).flatten(0, 1)[None] / 255
    return frames, torch.tensor(float(arrays["t"])).reshape(1, 1, 1, 1)


def share_within(actual, expected, tolerance=1e-4):
    """The splat's floor and the warp's 0.999 rule are steps, so a few values may be far off."""
    actual = np.asarray(actual)
    assert actual.shape == expected.shape
    return np.mean(np.abs(actual - expected) <= tolerance)
