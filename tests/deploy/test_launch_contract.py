"""A program with only the bundle in hand: it reads the manifest as JSON, compiles the source and launches it."""

import ctypes
import json
import math

import numpy as np
import pytest

from demfi.deploy.export import export
from demfi.runtime.cuda.kernels import kernel_source
from demfi.runtime.ort.backend import OrtBackend
from tests.bundles import tiny
from tests.conftest import TINY_PAPER
from tests.runtime.cuda.host_kernels import shared_library


@pytest.mark.parametrize("spread", [3, None], ids=["random", "all-to-one"])
def test_following_the_contract_gives_what_the_align_graph_gives(fake, tmp_path, spread):
    bundle = export(tiny(TINY_PAPER)[1].folder, tmp_path / "b", size=(96, 32), engine=True)
    contract = json.loads((bundle.folder / "manifest.json").read_text())["kernels"]
    assert (bundle.folder / contract["file"]).read_text() in kernel_source()  # Which `shared_library` compiles.

    flows = np.random.default_rng(0).normal(0, spread or 0, (1, 4, 32, 96)).astype(np.float32)
    if spread is None:  # The largest sums that there can be.
        flows[0, :2] = -4 * np.mgrid[:32, :96][::-1]
    t = np.full((1, 1, 1, 1), 0.25, np.float32)
    values = {"flows": flows, "t": t, "flows_t": np.empty_like(flows)}
    height, width = values[contract["pixels_of"]].shape[-2:]
    values |= {"height": height, "width": width}
    values["scratch"] = np.zeros(contract["scratch_bytes_per_pixel"] * height * width, np.uint8)
    values["full_scale"] = eval(contract["full_scale"], vars(math) | values)
    kinds = {"pointer": lambda a: ctypes.c_void_p(a.ctypes.data), "int32": ctypes.c_int32, "float32": ctypes.c_float}
    library = ctypes.CDLL(shared_library())
    for launch in contract["launches"]:
        arguments = [kinds[argument["type"]](values[argument["name"]]) for argument in launch["arguments"]]
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        blocks = math.ceil(launch["threads_per_pixel"] * height * width / launch["threads_per_block"])
        getattr(library, f"launch_{launch['kernel']}")(blocks, launch["threads_per_block"], addresses, 0)

    expected = OrtBackend(bundle).run_stage(contract["stage"], {"flows": flows, "t": t}).outputs["flows_t"]
    np.testing.assert_allclose(values["flows_t"], expected, rtol=1e-4, atol=1e-3)  # The graph sums in FP32.
