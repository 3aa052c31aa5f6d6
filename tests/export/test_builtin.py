import numpy as np

from demfi.bundle.manifest import Bundle
from demfi.export.builtin import FOLDER, export_builtin
from demfi.files import sha256_file
from demfi.model.weights import load_weights
from demfi.psnr import psnr
from demfi.runtime.ort.backend import OrtBackend
from demfi.runtime.parity.card import card_frames
from demfi.runtime.restorer import Restorer
from tests.bundle.graphs import assert_close, expected, inputs, run_stages

STALE = "the shipped graphs are out of date; run `python -m demfi.export.builtin`"


def test_the_shipped_graphs_compute_what_the_shipped_weights_do():
    bundle, net, tensors = Bundle.open(FOLDER / "lite"), load_weights(FOLDER / "lite.safetensors"), inputs(0.375)
    assert bundle.weights_sha256 == sha256_file(FOLDER / "lite.safetensors"), STALE
    assert (bundle.settings, bundle.boosts, bundle.size) == (net.settings, net.settings.boosts, None)
    assert bundle.precisions == ("fp32", "fp16")
    assert_close(run_stages(bundle, tensors), expected(net, tensors))


def test_the_shipped_weights_suit_fp16():
    pictures = []
    for precision in ("fp32", "fp16"):
        with Restorer(OrtBackend(Bundle.open(FOLDER / "lite"), precision=precision, threads=1)) as net:
            pictures.append(net.window(card_frames(96, 64), 0.375)[1])
    assert psnr(*pictures) > 50


def test_the_shipped_graphs_are_what_export_writes_today(tmp_path):
    assert export_builtin(tmp_path).files == Bundle.open(FOLDER / "lite").files, STALE


def test_the_number_of_threads_changes_no_bit():
    pictures = []
    for threads in (1, 3):
        with Restorer(OrtBackend(Bundle.open(FOLDER / "lite"), threads=threads)) as net:
            pictures.append(net.window(card_frames(352, 224), 0.375))
    np.testing.assert_array_equal(*pictures)
