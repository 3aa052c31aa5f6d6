import numpy as np
import pytest
import torch

from demfi.model.ops import reverse
from demfi.runtime import pixels
from demfi.runtime.cuda.kernels import FrameLayout, Kernels, reversal_scratch_bytes
from tests.runtime.cuda.standin import StandInDriver

MARGIN = 1024


@pytest.fixture
def kernels(device):
    return Kernels(driver=device.driver, owner=device.owner)


class Fenced:
    """Device bytes that start as NaN, between margins that must stay as they are."""

    def __init__(self, device, size_bytes):
        self.device, self.size_bytes = device, size_bytes
        self.address = device.put(np.full(size_bytes + 2 * MARGIN, 0xFF, np.uint8)) + MARGIN

    def read(self):
        data = self.device.get(self.address - MARGIN, self.size_bytes + 2 * MARGIN, np.uint8)
        assert (data[:MARGIN] == 0xFF).all() and (data[-MARGIN:] == 0xFF).all()
        return data[MARGIN:-MARGIN]


@pytest.fixture
def on_device(device, kernels):
    def run(flows, t):
        size = (flows.shape[3], flows.shape[2])
        out, scratch = Fenced(device, flows.nbytes), Fenced(device, reversal_scratch_bytes(size))
        inputs = {"flows": device.put(flows), "t": device.put(np.float32([t]))}
        kernels.reverse(**inputs, flows_t=out.address, scratch=scratch.address, size=size, stream=device.stream)
        scratch.read()
        return out.read().view(np.float32).reshape(flows.shape)

    return run


def reference(flows, t):
    return reverse(torch.from_numpy(flows), torch.full((1, 1, 1, 1), t)).numpy()


def random_flows(width, height, spread=6):
    return np.random.default_rng(0).normal(0, spread, (1, 4, height, width)).astype(np.float32)


def towards_one_pixel(width, height, t):
    rows, columns = np.mgrid[:height, :width]
    shift = np.stack([3 - columns, 2 - rows])
    return np.concatenate([shift / t, shift / (1 - t)])[None].astype(np.float32)


@pytest.mark.parametrize("t", [0, 1 / 1001, 0.125, 0.5, 0.9, 1])
@pytest.mark.parametrize(("width", "height", "spread"), [(67, 41, 6), (4096, 3, 40), (1, 1, 0.3)])
def test_reversal_matches_the_model(on_device, width, height, spread, t):
    flows = random_flows(width, height, spread)
    np.testing.assert_allclose(on_device(flows, t), reference(flows, t), rtol=1e-5, atol=2e-5)


def test_every_pixel_sent_to_one_place_does_not_overflow(on_device):
    """At t = 1/64 these flows reach the kernel's limit of 65,536 px, and all of them have the same sign."""
    width, height, t = 1024, 255, 1 / 64
    flows = towards_one_pixel(width, height, t)
    result = on_device(flows, t)
    mean = flows.astype(np.float64).mean(axis=(0, 2, 3))
    velocity = (1 - t) * mean[:2] - t * mean[2:]
    np.testing.assert_allclose(result[0, :, 2, 3], [*(-t * velocity), *((1 - t) * velocity)], rtol=1e-5)
    assert np.count_nonzero(result[0, 0]) == 4


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**32, -(2.0**33), 1e6])
def test_wild_flows_are_dropped(on_device, bad):
    flows = random_flows(40, 24)
    flows[np.random.default_rng(1).random(flows.shape) < 0.2] = bad
    result = on_device(flows, 0.5)
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result, reference(flows, 0.5), rtol=1e-5, atol=2e-5)


def test_a_huge_flow_that_stays_in_the_frame_counts_as_the_limit(on_device):
    result = on_device(np.full((1, 4, 8, 8), 3e38, np.float32), 0)
    np.testing.assert_allclose(result[0, 2:], 65536, rtol=1e-6)


def test_runs_repeat_exactly_in_any_order(device, on_device):
    flows = towards_one_pixel(200, 100, 0.3) + random_flows(200, 100, 2)
    first = on_device(flows, 0.3)
    if isinstance(device.driver, StandInDriver):
        device.driver.backwards = True
    assert np.array_equal(on_device(flows, 0.3), first)


CASES = [((33, 40), (64, 64)), ((17, 9), (32, 32)), ((16, 1), (32, 32)), ((64, 32), (64, 32)), ((40, 30), (96, 64))]


@pytest.mark.parametrize("dtype", list(pixels.PEAKS), ids=str)
def test_pack_matches_the_host(device, kernels, dtype):
    for size, padded in CASES:
        layout = FrameLayout(size, dtype)
        frame = (np.random.default_rng(0).random(layout.shape) * pixels.PEAKS[dtype]).astype(dtype)
        expected = pixels.pack([frame], padded)
        out = Fenced(device, expected.nbytes)
        kernels.pack(frame=device.put(frame), planes=out.address, layout=layout, padded=padded, stream=device.stream)
        assert np.array_equal(out.read().view(np.float32), expected.ravel())


@pytest.mark.parametrize("dtype", list(pixels.PEAKS), ids=str)
def test_unpack_matches_the_host(device, kernels, dtype):
    for size, padded in CASES:
        layout = FrameLayout(size, dtype)
        planes = np.random.default_rng(0).uniform(-0.2, 1.2, (1, 3, padded[1], padded[0])).astype(np.float32)
        out = Fenced(device, layout.size_bytes)
        addresses = {"planes": device.put(planes), "frame": out.address, "not_finite": device.put(np.int32([0]))}
        kernels.unpack(**addresses, layout=layout, padded=padded, stream=device.stream)
        expected = pixels.unpack(planes, width=size[0], height=size[1], dtype=dtype)
        assert np.array_equal(out.read().view(dtype), expected.ravel())
        assert not device.get(addresses["not_finite"], 1, np.int32)


@pytest.mark.parametrize(("bad", "column", "flagged"), [(np.nan, 4, 1), (-np.inf, 0, 1), (np.nan, 5, 0)])
def test_unpack_flags_values_that_are_not_finite_unless_they_are_padding(device, kernels, bad, column, flagged):
    layout, planes = FrameLayout((5, 5), np.dtype("uint8")), np.full((3, 32, 32), 0.5, np.float32)
    planes[2, 4, column] = bad
    flag = device.put(np.int32([0]))
    addresses = {"planes": device.put(planes), "frame": Fenced(device, layout.size_bytes).address, "not_finite": flag}
    kernels.unpack(**addresses, layout=layout, padded=(32, 32), stream=device.stream)
    assert device.get(flag, 1, np.int32) == flagged
