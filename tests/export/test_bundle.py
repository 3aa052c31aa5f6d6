import dataclasses
import json
import math

import numpy as np
import onnx
import pytest
import torch

from demfi.bundle.form import Form
from demfi.bundle.gpu_files import EngineEntry, Profile
from demfi.bundle.manifest import Bundle
from demfi.bundle.settings import PRESETS
from demfi.errors import DemfiError
from demfi.export.bundle import export_bundle
from demfi.model.weights import save_weights, weights_hash
from tests.bundle.graphs import assert_close, count, expected, inputs, parsed, run_model, run_stages
from tests.bundles import random_net, tiny
from tests.conftest import TINY_LITE, TINY_PAPER


@pytest.mark.parametrize(
    ("settings", "boosts"),
    [
        (dataclasses.replace(TINY_PAPER, fac="released"), 1),
        (dataclasses.replace(TINY_PAPER, fac="no-flow"), 3),
        (dataclasses.replace(TINY_PAPER, fac="off", train_boosts=0, boosts=0), None),
        (TINY_LITE, 0),
    ],
)
def test_other_settings_and_boosts_export_too(settings, boosts):
    net, bundle = tiny(settings, boosts=boosts)
    tensors = inputs(0.7)
    assert (bundle.boosts, bundle.weights_sha256) == (boosts or 0, weights_hash(net))
    assert_close(run_stages(bundle, tensors), expected(net, tensors, boosts))


def test_the_paper_graphs_do_nothing_twice(tmp_path):
    net = random_net(dataclasses.replace(PRESETS["paper"], fac="released"))
    bundle, tensors, gmac = export_bundle(net, tmp_path), inputs(0.5, size=(32, 32)), {}
    for stage in bundle.stages:
        model = parsed(bundle, stage)
        weights = {tensor.name: tensor.dims for tensor in model.graph.initializer}
        layers = [node for node in model.graph.node if node.op_type == "Conv"]
        model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in layers)
        tensors |= run_model(model, tensors)
        macs = sum(tensors[node.output[0]].size * math.prod(weights[node.input[1]][1:]) for node in layers)
        gmac[stage] = macs * 640 * 352 / 32**2 / 1e9
    assert 400 < gmac["encode"] <= 406
    assert 800 < gmac["synthesize"] <= 810


def test_export_repeats_exactly_and_leaves_the_network_as_it_was(tmp_path):
    net = random_net(TINY_PAPER).train()
    assert export_bundle(net, tmp_path).sha256 == tiny(TINY_PAPER)[1].sha256
    assert net.training
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("options", [{}, {"precision": "fp16", "sampling": "gather", "size": (90, 64)}])
def test_the_single_file_is_one_standard_graph_that_equals_the_stages(tmp_path, options):
    bundle = export_bundle(tiny(TINY_PAPER)[0], tmp_path, single_file=True, **options)
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["frames", "t", "s0", "st", "s1"]
    assert [(item.domain, item.version) for item in model.opset_import] == [("", 18)]
    assert bool(count(model, "GridSample")) == (not options)
    tensors = inputs(0.3)
    joined, staged = run_model(model, tensors), run_stages(bundle, tensors)
    assert np.abs(joined["st"] - staged["st"]).mean() < (1e-3 if options else 1e-6)


def test_a_stored_form_is_what_would_be_derived():
    stored = tiny(TINY_PAPER, precision="fp16", sampling="gather", size=(90, 64))[1]
    form = Form(precision="fp16", sampling="gather", size=(96, 64))
    assert stored.stages["encode"].inputs[0].shape == (1, 12, 64, 96)
    for stage in TINY_PAPER.description.stages:
        assert stored.read(f"{stage}.onnx") == tiny(TINY_PAPER)[1].graph(stage, form).onnx


def test_overwriting_needs_asking_and_removes_only_the_old_bundle(cli, tmp_path):
    source = tiny(TINY_PAPER)[1].folder
    (tmp_path / "notes.txt").write_text("mine")
    assert cli("export", "--model", source, "--out", tmp_path, "--single-file").status == 0
    entry = EngineEntry(stage="encode", sizes=Profile.fixed((64, 32)), precision="fp32", key="key")
    Bundle.open(tmp_path).with_engine("encode.engine", entry, b"plan")
    refused = cli("export", "--model", source, "--out", tmp_path, "--precision", "fp16")
    assert (refused.status, Bundle.open(tmp_path).precision) == (2, "fp32")
    assert "--overwrite" in refused.err

    assert cli("export", "--model", tmp_path, "--out", tmp_path, "--precision", "fp16", "--overwrite").status == 0
    assert Bundle.open(tmp_path).precision == "fp16"
    names = {"manifest.json", "notes.txt", *(f"{stage}.onnx" for stage in TINY_PAPER.description.stages)}
    assert {path.name for path in tmp_path.iterdir()} == names


def test_the_command_exports_weights_and_builds_engines(cli, tmp_path):
    tensorrt = pytest.importorskip("tensorrt_rtx")
    save_weights(tiny(TINY_PAPER)[0], tmp_path / "w.safetensors")
    options = ["--size", "161x121", "--precision", "fp16", "--boosts", "1", "--engine"]
    result = cli("export", "--model", tmp_path / "w.safetensors", "--out", tmp_path / "b", *options)
    assert result.status == 0
    assert "fp16, 1 boost, 192x128" in result.out
    manifest = json.loads((tmp_path / "b" / "manifest.json").read_text())
    entry = manifest["engines"]["synthesize.engine"]
    assert (entry["stage"], entry["precision"], entry["sizes"]["largest"]) == ("synthesize", "fp16", [192, 128])
    assert (entry["library"], entry["version"]) == ("TensorRT for RTX", tensorrt.__version__)
    assert (entry["gpu"], entry["compute_capabilities"]) == (None, ["8.0", "8.6", "8.9", "12.0", "12.1"])
    assert entry["outputs"][1] == {"name": "st", "dtype": "float32", "shape": [1, 3, 128, 192]}
    assert all((tmp_path / "b" / name).stat().st_size > 10_000 for name in manifest["engines"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "640"], "such as 1280x720"),
        (["--size", "9000x64"], "8192"),
        (["--precision", "int8"], "demfi calibrate"),
        (["--boosts", "1"], "2 boosts, not 1"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(cli, tmp_path, options, message):
    result = cli("export", "--model", tiny(TINY_PAPER)[1].folder, "--out", tmp_path / "b", *options)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err
    assert not (tmp_path / "b").exists()


def test_a_file_is_not_replaced_by_a_bundle(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(DemfiError, match="is a file"):
        export_bundle(tiny(TINY_PAPER)[0], tmp_path / "model.onnx", overwrite=True)
