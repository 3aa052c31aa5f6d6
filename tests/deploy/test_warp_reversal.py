"""`demfi export --reversal warp`."""

import dataclasses

import numpy as np
import onnx
import pytest

from demfi.bundle.convert import convert
from demfi.bundle.form import Graph
from demfi.bundle.manifest import Bundle
from demfi.bundle.rewrite.edit import declared
from demfi.deploy.export import export
from demfi.deploy.parity import parity
from demfi.errors import DemfiError
from demfi.model.weights import save_weights
from demfi.runtime.ort.backend import OrtBackend
from demfi.runtime.tensorrt.build import build_plan
from demfi.runtime.tensorrt.spec import ANY_SIZE, engine_specs_for
from tests.bundles import tiny
from tests.conftest import TINY_PAPER
from tests.runtime.tensorrt.test_build import MAGIC, library  # noqa: F401


def flows_t(bundle, flows, t):
    inputs = {"flows": flows[None].astype(np.float32), "t": np.full((1, 1, 1, 1), t, np.float32)}
    return OrtBackend(bundle).run_stage("align", inputs).outputs["flows_t"][0]


@pytest.mark.parametrize("sampling", ["native", "gather"])
def test_it_finds_the_true_flows_of_a_zoom(tmp_path, sampling):
    bundle = convert(tiny(TINY_PAPER)[1], tmp_path, reversal="warp", sampling=sampling)
    assert (b"GridSample" in bundle.read("align.onnx")) == (sampling == "native")
    places = np.mgrid[:64, :96][::-1] - np.array([40, 30])[:, None, None]
    zoom, t = 0.2, 0.25
    velocity = zoom * places / (1 + zoom * t)
    found = flows_t(bundle, np.concatenate([zoom * places, -zoom / (1 + zoom) * places]), t)
    inside = np.s_[:, 8:-8, 10:-10]
    np.testing.assert_allclose(found[inside], np.concatenate([-t * velocity, (1 - t) * velocity])[inside], atol=0.01)


def test_the_form_is_recorded_and_cannot_be_undone(cli, tmp_path):
    result = cli("export", "--model", tiny(TINY_PAPER)[1].folder, "--out", tmp_path / "a", "--reversal", "warp")
    assert "reversal by warping" in result.out
    assert convert(Bundle.open(tmp_path / "a"), tmp_path / "b", precision="fp16").reversal == "warp"
    with pytest.raises(DemfiError, match="has no scatter"):
        convert(Bundle.open(tmp_path / "a"), tmp_path / "c", reversal="scatter")


def test_parity_holds_it_to_the_same_steps_in_pytorch(tmp_path):
    net, source = tiny(TINY_PAPER)
    save_weights(net, tmp_path / "w.safetensors")
    bundle = convert(source, tmp_path / "b", reversal="warp", single_file=True)
    options = {"weights": tmp_path / "w.safetensors", "size": (64, 32), "windows": 1, "times": [0.25], "device": "cpu"}
    assert parity(bundle.folder, **options).passed
    bundle.with_file("align.onnx", source.read("align.onnx"))
    assert parity(bundle.folder, **options).verdict.first_departure == "align"


def test_tensorrt_for_rtx_builds_align_and_the_single_file(library, tmp_path):  # noqa: F811
    bundle = convert(tiny(TINY_PAPER)[1], tmp_path, reversal="warp", precision="fp16", single_file=True)
    specs = {spec.name: spec for spec in engine_specs_for(bundle, profile=ANY_SIZE, library=library, gpu=None)}
    assert build_plan(specs["align"], library).startswith(MAGIC)
    whole = onnx.load(tmp_path / "model.onnx").graph
    graph = Graph(stage="align", inputs=declared(whole.input), outputs=(), onnx=bundle.read("model.onnx"))
    assert build_plan(dataclasses.replace(specs["align"], graph=graph), library).startswith(MAGIC)


def test_the_tensorrt_backend_runs_the_align_engine_and_no_kernel_is_shipped(fake, tmp_path):
    bundle = export(tiny(TINY_PAPER)[1].folder, tmp_path / "b", size=(64, 32), reversal="warp", engine=True)
    assert "align.engine" in bundle.engines and "reversal.cu" not in bundle.files
    report = parity(bundle.folder, reference="onnxruntime", backend="tensorrt", windows=1, times=[0.25])
    assert {check.result for check in report.files} == {"passed"}
