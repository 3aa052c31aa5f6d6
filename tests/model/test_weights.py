import json

import pytest
import safetensors.torch
import torch

from demfi.errors import DemfiError
from demfi.files import sha256_file
from demfi.model.network import DeMFI
from demfi.model.weights import load_weights, save_weights, weights_hash
from tests.conftest import TINY_LITE, TINY_PAPER


@pytest.fixture
def path(tmp_path):
    save_weights(DeMFI(TINY_PAPER), tmp_path / "net.safetensors")
    return tmp_path / "net.safetensors"


def rewrite(path, *, tensors=None, **header):
    header = {"format_version": 1, "settings": TINY_PAPER.to_dict()} | header
    state = safetensors.torch.load(path.read_bytes()) | (tensors or {})
    safetensors.torch.save_file(state, path, {"demfi": json.dumps(header)})


@pytest.mark.parametrize("settings", [TINY_PAPER, TINY_LITE], ids=["paper", "lite"])
def test_round_trip(tmp_path, settings):
    net = DeMFI(settings)
    save_weights(net, tmp_path / "any name")
    loaded = load_weights(tmp_path / "any name")
    assert loaded.settings == settings
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), net.state_dict(), atol=0, rtol=0)


def test_bytes_and_hash_depend_only_on_weights_and_settings(path, tmp_path):
    net = load_weights(path)
    for _ in range(8):
        save_weights(net.to(memory_format=torch.channels_last), tmp_path / "again.safetensors")
        assert (tmp_path / "again.safetensors").read_bytes() == path.read_bytes()
    assert weights_hash(net) == sha256_file(path)
    with torch.no_grad():
        next(net.parameters())[0, 0, 0, 0] += 1e-3
    assert weights_hash(net) != sha256_file(path)


def test_loading_leaves_the_random_state_alone(path):
    before = torch.get_rng_state()
    load_weights(path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "upgrade demfi"),
        ({"settings": TINY_PAPER.to_dict() | {"channels": 16}}, "has shape"),
        ({"settings": TINY_PAPER.to_dict() | {"extraction_blocks": 2}}, "is missing"),
        ({"tensors": {"extra": torch.zeros(1)}}, "extra is not part"),
        ({"tensors": {"encode.refiner_share.bias": torch.full((8,), torch.nan)}}, "not finite"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(DemfiError, match=message):
        load_weights(path)


def test_another_networks_safetensors(path):
    safetensors.torch.save_file({"fc.weight": torch.zeros(2, 2)}, path)
    with pytest.raises(DemfiError, match="another network"):
        load_weights(path)


@pytest.mark.parametrize("kept", [0, 5, 100, -100])
def test_a_cut_off_file(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DemfiError, match="incomplete"):
        load_weights(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(DemfiError, match="no weight file"):
        load_weights(tmp_path / "absent.safetensors")


@pytest.mark.parametrize(
    "claim", [{"channels": 4096}, {"channels": 2**70}, {"extraction_blocks": 10**9}, {"residual_blocks": 10**9}]
)
def test_settings_that_claim_a_huge_network_allocate_nothing(path, claim, monkeypatch):
    rewrite(path, settings=TINY_PAPER.to_dict() | claim)
    monkeypatch.setattr("demfi.model.weights.DeMFI", None)
    with pytest.raises(DemfiError, match="claim more"):
        load_weights(path)


@pytest.mark.parametrize(
    ("header", "field"), [({"settings": {"channels": "8"}}, "channels"), ({"settings": 3}, "settings"), ({"x": 1}, "x")]
)
def test_a_mistyped_header_names_the_field(path, header, field):
    rewrite(path, **header)
    with pytest.raises(DemfiError, match=field):
        load_weights(path)
