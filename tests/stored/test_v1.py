"""Files as release 0.1.0 wrote them. They are never regenerated: every later version has to open them whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

import demfi
from demfi.bundle.manifest import Bundle
from demfi.calibration.table import Table
from demfi.model.weights import load_weights
from demfi.psnr import psnr

STORED = Path(__file__).parent / "v1"
WEIGHTS = STORED / "run/weights.safetensors"
EXPECTED = dict(np.load(STORED / "expected.npz"))


def restored(model, backend="onnxruntime"):
    with demfi.load(model, backend, device="cpu") as net:
        return np.stack(net.window(list(EXPECTED["frames"]), t=0.375))


def quantisers(folder):
    graphs = (onnx.load(path).graph for path in folder.glob("*.onnx"))
    return sum(node.op_type == "QuantizeLinear" for graph in graphs for node in graph.node)


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_the_weights_give_their_result(backend):
    assert psnr(restored(WEIGHTS, backend), EXPECTED["weights"]) > 90


def test_every_tensor_of_the_weights_is_loaded():
    loaded = list(load_weights(WEIGHTS).state_dict().values())
    for name, tensor in safetensors.torch.load_file(WEIGHTS).items():
        assert any(torch.equal(tensor.to(other.dtype), other) for other in loaded), name


def test_the_bundle_gives_its_result():
    assert psnr(restored(STORED / "bundle"), EXPECTED["bundle"]) > 90


@pytest.mark.parametrize("name", ["bundle", "int8"])
def test_a_bundle_opens_with_every_file_and_setting(name):
    bundle, manifest = Bundle.open(STORED / name), json.loads((STORED / name / "manifest.json").read_bytes())
    stored = {path.name: path.read_bytes() for path in (STORED / name).iterdir() if path.name != "manifest.json"}
    assert {file: bundle.read(file) for file in bundle.files} == stored
    assert {key: getattr(bundle.settings, key) for key in manifest["settings"]} == manifest["settings"]
    assert bundle.settings == load_weights(WEIGHTS).settings


def test_the_int8_bundle_still_runs_quantised():
    with demfi.load(STORED / "int8", device="cpu") as net:
        assert net.info.precision == "int8"
    result = restored(STORED / "int8")
    # FP32 is close to the stored INT8 result as well, so ours has to be much closer than that.
    assert psnr(result, EXPECTED["int8"]) > psnr(EXPECTED["bundle"], EXPECTED["int8"]) + 10


def test_the_table_opens_whole():
    table = Table.read(STORED / "int8", model=Bundle.open(STORED / "bundle"))
    stored, again = json.loads((STORED / "int8/calibration.json").read_bytes()), json.loads(table.to_json())
    assert {key: again[key] for key in stored if key != "version"} == {
        k: v for k, v in stored.items() if k != "version"
    }


@pytest.mark.parametrize("model", [STORED / "bundle", WEIGHTS], ids=["bundle", "weights"])
def test_the_table_makes_its_bundle_again(cli, tmp_path, model):
    result = cli("calibrate", "--model", model, "--table", STORED / "int8/calibration.json", "--out", tmp_path)
    assert result.status == 0, result.err
    assert quantisers(tmp_path) == quantisers(STORED / "int8") > 0
    assert psnr(restored(tmp_path), EXPECTED["int8"]) > psnr(EXPECTED["bundle"], EXPECTED["int8"]) + 10


def test_a_table_is_reported_with_the_budget_that_was_asked_for(cli, tmp_path):
    result = cli(
        "calibrate", "--model", STORED / "bundle", "--table", STORED / "int8", "--min-psnr", 40, "--out", tmp_path
    )
    assert "budget 40 dB" in result.out


def test_the_checkpoint_resumes(cli, tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    before = torch.load(run / "checkpoint.pt", weights_only=True)
    result = cli("train", STORED / "recipe.toml", "--data", STORED, "--out", run, "--set", "steps=6", "--device", "cpu")
    assert result.status == 0, result.err
    assert "resuming at step 4" in result.err
    after = torch.load(run / "checkpoint.pt", weights_only=True)
    assert (before["step"], after["step"]) == (4, 6)
    # The optimiser counts its own steps, so this shows that its state was taken over.
    assert {
        int(state["step"]) for each in after["optimizers"] for state in each["state"].values() if "step" in state
    } == {6}
    assert psnr(restored(run / "weights.safetensors", "torch"), EXPECTED["weights"]) < 90
