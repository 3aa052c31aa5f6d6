"""The authors' checkpoint, on a file made as their training script makes it."""

import io
import pickle
import zipfile
from collections import Counter, OrderedDict

import numpy as np
import pytest
import torch

from demfi.errors import DemfiError
from demfi.model.weights import load_weights, weights_hash
from tests.model.reference import authors_state, recorded, reference_net, share_within, stage_inputs

SECOND_STAGE = ("Ch_Reducer", "Booster_Module", "Dec_first_2", "Decoder_res_2", "Dec_last1_2", "Dec_last2_2")


@pytest.fixture(scope="module")
def state():
    return authors_state()


def as_numpy_1(pickled):
    assert b"numpy._core.multiarray\nscalar" in pickled
    return pickled.replace(b"numpy._core.multiarray\n", b"numpy.core.multiarray\n")


def write_checkpoint(path, state, *, zipped=True):
    """With tensors on cuda:0, optimizer and scheduler state, and metrics that are scalars of NumPy 1.x."""
    moments = {0: {"step": 420_000, "exp_avg": torch.zeros(3), "exp_avg_sq": torch.ones(3)}}
    checkpoint = {
        "last_epoch": 7499,
        "testPSNR": np.float64(34.28),
        "testSSIM": np.float32(0.9449),
        "state_dict_Model": OrderedDict(state),
        "state_dict_Optimizer": {"state": moments, "param_groups": [{"lr": 1.25e-5, "betas": (0.9, 0.999)}]},
        "state_dict_Scheduler": {"milestones": Counter([3750, 6250, 7250]), "gamma": 0.5},
    }
    buffer = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(checkpoint, buffer, _use_new_zipfile_serialization=zipped)
    assert b"cuda:0" in buffer.getvalue()
    if not zipped:
        path.write_bytes(as_numpy_1(buffer.getvalue()))
        return path
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if name.endswith("data.pkl"):
                target.writestr(name, as_numpy_1(source.read(name)))
            elif "/data/" in name or name.endswith("/version"):  # PyTorch 1.7 wrote no other records.
                target.writestr(name, source.read(name))
    return path


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_the_authors_file_loads_with_no_flags(tmp_path, state, zipped):
    net = load_weights(write_checkpoint(tmp_path / "DeMFInet_exp1_latest.pt", state, zipped=zipped))
    assert (net.settings.fac, net.settings.train_boosts, net.settings.boosts) == ("released", 5, 3)
    assert weights_hash(net) == weights_hash(reference_net())


def test_a_baseline_checkpoint(tmp_path, state):
    baseline = {name: tensor for name, tensor in state.items() if not name.startswith(SECOND_STAGE)}
    net = load_weights(write_checkpoint(tmp_path / "baseline.pt", baseline)).requires_grad_(False)
    assert (net.settings.train_boosts, net.settings.boosts) == (0, 0)
    arrays = recorded()
    (result,) = net(*stage_inputs(arrays))
    assert share_within(torch.cat(result).permute(0, 2, 3, 1), arrays["output_boosts0"]) >= 0.999


@pytest.mark.parametrize(
    "content", [{"state_dict": {"conv.weight": torch.zeros(1)}}, {"state_dict_Model": {"a": torch.zeros(1)}}, [1, 2]]
)
def test_another_networks_checkpoint(tmp_path, content):
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(DemfiError, match="not a checkpoint of DeMFI-Net"):
        load_weights(tmp_path / "other.pt")


def test_a_changed_network_is_refused_by_the_layers_name(tmp_path, state):
    torch.save(state | {"Dec_first_2.weight": torch.zeros(64, 100, 3, 3)}, tmp_path / "wider.pt")
    with pytest.raises(DemfiError, match=r"Dec_first_2\.weight has shape"):
        load_weights(tmp_path / "wider.pt")
    torch.save({name: state[name] for name in state if "dec3" not in name}, tmp_path / "shorter.pt")
    with pytest.raises(DemfiError, match=r"no Refine_Module\.dec3"):
        load_weights(tmp_path / "shorter.pt")


@pytest.mark.parametrize("form", ["zip", "legacy", "pickle"])
def test_code_in_a_pickle_does_not_run(tmp_path, form):
    marker = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return open, (str(marker), "w")

    content, path = {"state_dict_Model": Payload()}, tmp_path / "bad.pt"
    if form == "pickle":
        path.write_bytes(pickle.dumps(content, protocol=2))
    else:
        torch.save(content, path, _use_new_zipfile_serialization=form == "zip")
    with pytest.raises(DemfiError, match="could run code"):
        load_weights(path)
    assert not marker.exists()


def test_a_failed_download(tmp_path):
    path = write_checkpoint(tmp_path / "part.pt", {"weight": torch.zeros(1000)})
    for content in (path.read_bytes()[:2000], b"<!DOCTYPE html><title>Quota exceeded</title>"):
        path.write_bytes(content)
        with pytest.raises(DemfiError, match="not a weight file, or is incomplete"):
            load_weights(path)
