"""Weight files: safetensors that carry their settings."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from demfi import records
from demfi.bundle.settings import ModelSettings
from demfi.errors import DemfiError
from demfi.files import atomic_path
from demfi.model.importer import read_checkpoint
from demfi.model.network import DeMFI

FORMAT_VERSION = 1

# One entry holds everything, because safetensors writes several in an order that changes from run to run.
METADATA_KEY = "demfi"


@dataclass(frozen=True, kw_only=True)
class WeightsHeader:
    format_version: int = FORMAT_VERSION
    settings: ModelSettings


def serialise(net: DeMFI) -> bytes:
    """The same weights and settings always give the same bytes."""
    header = json.dumps(records.to_plain(WeightsHeader(settings=net.settings)), sort_keys=True)
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in net.state_dict().items()}
    return safetensors.torch.save(tensors, {METADATA_KEY: header})


def weights_hash(net: DeMFI) -> str:
    """The SHA-256 of the file that `save_weights` would write, whichever file the network came from."""
    return hashlib.sha256(serialise(net)).hexdigest()


def save_weights(net: DeMFI, path: Path | str) -> None:
    with atomic_path(Path(path)) as scratch:
        scratch.write_bytes(serialise(net))


def load_weights(path: Path | str) -> DeMFI:
    """Read our safetensors file or the authors' checkpoint. The network is on the CPU, in FP32 and in eval mode."""
    path = Path(path)
    if not path.is_file():
        raise DemfiError(f"there is no weight file at {path}; give a .safetensors file or the authors' .pt")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    settings, tensors = read_safetensors(path) if is_safetensors else read_checkpoint(path)
    check_fit(path, settings, tensors)
    # Building a network draws random weights, which must not disturb a seeded caller.
    with torch.random.fork_rng(devices=[]):
        net = DeMFI(settings)
    net.load_state_dict(tensors)
    return net.eval()


def read_safetensors(path: Path) -> tuple[ModelSettings, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
        if METADATA_KEY not in metadata:
            raise DemfiError(f"{path} holds another network's weights; use a file written by `demfi train`")
        what = f"the header of {path}"
        header = records.read_json(metadata[METADATA_KEY], what=what)
        records.check_version(header.get("format_version"), FORMAT_VERSION, what=str(path))
        return records.parse(WeightsHeader, header, what=what).settings, safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise DemfiError(f"{path} is damaged or incomplete ({error}); copy or download it again") from error


def check_fit(path: Path, settings: ModelSettings, found: Mapping[str, Tensor]) -> None:
    """Settings can claim any size, so they are compared with the tensors before the network takes memory."""
    blocks, numbers = max(settings.extraction_blocks, settings.residual_blocks), sum(map(torch.numel, found.values()))
    # Even an empty network takes time for each block, and its shapes must fit in an integer.
    if blocks > len(found) or settings.channels**2 > numbers:
        raise DemfiError(f"{path} does not fit DeMFI-Net: its settings claim more channels or blocks than it holds")
    with torch.device("meta"):
        wanted = DeMFI(settings).state_dict()
    for name in sorted(found.keys() | wanted.keys()):
        if name not in found:
            fault = "is missing"
        elif name not in wanted:
            fault = "is not part of the network"
        elif found[name].shape != wanted[name].shape:
            fault = f"has shape {tuple(found[name].shape)} instead of {tuple(wanted[name].shape)}"
        elif not found[name].isfinite().all():
            fault = "is not finite"
        else:
            continue
        raise DemfiError(f"{path} does not fit DeMFI-Net: {name} {fault}; use another weight file")
