"""The exported graphs, in ONNX Runtime, against what the authors' network computed."""

import numpy as np
import pytest

import demfi
from demfi.export.bundle import export_bundle
from tests.model.reference import recorded, reference_net, share_within


@pytest.mark.parametrize("boosts", [0, 1, 3])
def test_pictures(tmp_path, boosts):
    arrays = recorded()
    bundle = export_bundle(reference_net(), tmp_path / "bundle", boosts=boosts)
    with demfi.load(bundle.folder, backend="onnxruntime", device="cpu") as restorer:
        result = np.stack(restorer.window(arrays["frames"], float(arrays["t"])))
    assert share_within(result, arrays[f"output_boosts{boosts}"]) >= 0.999
