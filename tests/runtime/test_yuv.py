"""Backends that take a codec's planes, against the host's conversion by FFmpeg."""

from contextlib import closing

import numpy as np
import pytest

from demfi.job.process import process
from demfi.runtime.backend import Pass, Window
from demfi.runtime.ort.backend import OrtBackend
from demfi.runtime.parity.card import card_frames
from demfi.runtime.parity.verify import Verifier
from demfi.runtime.pytorch.backend import TorchBackend
from demfi.runtime.restorer import Restorer
from demfi.runtime.tensorrt.backend import TensorRTBackend
from demfi.runtime.tiles import Grid
from demfi.video.colour import FULL, LIMITED, Colour, Converter
from demfi.video.planes import as_planes
from demfi.yuv import Yuv
from tests.bundles import tiny
from tests.conftest import TINY_LITE, TINY_PAPER
from tests.runtime.tensorrt.conftest import install_stand_in
from tests.video.clips import decode, encode, pan

CODINGS = [
    ("yuv420p", Colour(matrix=1, range=LIMITED)),
    ("yuv420p", Colour(matrix=6, range=FULL)),
    ("yuv422p10le", Colour(matrix=9, range=LIMITED)),
    ("yuv420p10le", Colour(matrix=1, range=LIMITED)),
    ("yuv444p16le", Colour(matrix=1, range=LIMITED)),
]


def scene(width, height, count=4):
    """Smooth colours under a card's fine detail, in 16 bits."""
    y, x = np.ogrid[:height, :width]
    waves = np.stack(np.broadcast_arrays(np.sin(x / 5 + y / 9), np.cos(y / 4), np.sin(x / 7)), axis=2)
    return [
        ((0.3 + 0.2 * waves + 0.4 * card[..., :1] / 255) * 65535).astype(np.uint16)
        for card in card_frames(width, height, count)
    ]


def gap(first, second):
    """Between two frames' code values, in levels of 8 bits."""
    parts = [(a.astype(float) - b).ravel() for a, b in zip(first.planes, second.planes, strict=True)]
    return np.concatenate(parts) / 2 ** (first.coding.bits - 8)


@pytest.mark.parametrize(("pixels", "colour"), CODINGS)
def test_the_arithmetic_is_the_hosts(pixels, colour):
    rgb = scene(96, 64)[0]
    frame = Converter().from_rgb(rgb, pixels, colour)
    planes = as_planes(frame)
    forward = gap(Yuv.of_rgb(rgb / np.float32(65535), planes.coding), planes)
    assert np.abs(forward).max() <= 1 and abs(forward.mean()) < 0.05
    back = planes.rgb() * 255 - Converter().to_rgb(frame, deep=True) / 257
    assert np.abs(back).max() < 2 and np.abs(back.mean(axis=(0, 1))).max() < 0.1


@pytest.fixture(
    params=[
        *[(name, "cpu") for name in ("tensorrt", "torch", "onnxruntime")],
        *[pytest.param((name, "cuda:0"), marks=pytest.mark.gpu) for name in ("tensorrt", "torch", "onnxruntime")],
    ],
    ids="-".join,
)
def backend(request, monkeypatch):
    (name, device), (net, bundle) = request.param, tiny(TINY_PAPER)
    if name == "tensorrt":
        if device == "cpu":
            install_stand_in(monkeypatch, rtx=False)
        made = TensorRTBackend(bundle)
    else:
        made = TorchBackend(net, device=device, compile=False) if name == "torch" else OrtBackend(bundle, device=device)
    made.takes_yuv = True
    with closing(made):
        yield made


def test_every_backend_converts_as_the_arithmetic_does(backend):
    passes, colour = [Pass(0.3, ends=True)], Colour(matrix=1, range=LIMITED)
    for size, source, target in [((45, 31), "yuv420p", "yuv444p16le"), ((64, 32), "yuv422p10le", "yuv420p")]:
        frames = [as_planes(Converter().from_rgb(rgb, source, colour)) for rgb in scene(*size)]
        coding = as_planes(Converter().from_rgb(scene(*size)[0], target, colour)).coding
        (made,) = backend.run([Window(frames=frames, passes=passes, dtype=coding.dtype, coding=coding)])
        (rgb,) = backend.run([Window(frames=[f.rgb() for f in frames], passes=passes, dtype=np.dtype("float32"))])
        for planes, expected in zip(made.pictures, rgb.pictures, strict=True):
            error = np.abs(gap(planes, Yuv.of_rgb(expected, coding)))
            assert error.max() <= 1 and error.mean() < 0.01


def test_planes_survive_tiles():
    planes = as_planes(Converter().from_rgb(scene(171, 99, 1)[0], "yuv420p", Colour()))
    grid = Grid(width=171, height=99, tile=(96, 64), overlap=32)
    assert len(grid.cut(planes)) > 4
    assert not gap(grid.join(grid.cut(planes)), planes).any()


def test_a_job_makes_no_rgb_frame_and_the_same_video(tmp_path, monkeypatch):
    source = encode(tmp_path / "in.mkv", pan(0, 4, width=96, height=32), "-c:v ffv1 -pix_fmt yuv420p")
    bundle = tiny(TINY_LITE)[1]
    with Restorer(OrtBackend(bundle), tile=(64, 32)) as net:
        process(source, tmp_path / "host.mkv", restorer=net, lossless=True)
    backend = OrtBackend(bundle)
    backend.takes_yuv = True
    monkeypatch.delattr(Converter, "to_rgb")
    with Restorer(backend, tile=(64, 32), verifier=Verifier(OrtBackend(bundle))) as net:
        process(source, tmp_path / "device.mkv", restorer=net, lossless=True)
        assert net.verifier.checked
    error = decode(tmp_path / "device.mkv", "gray").astype(int) - decode(tmp_path / "host.mkv", "gray")
    assert np.abs(error).mean() < 0.5
