"""The three operations, against their definitions written pixel by pixel."""

import itertools
import math

import numpy as np
import pytest
import torch

from demfi.model.ops import blend, reverse, warp


def plain_warp(image, flow):
    _, height, width = image.shape
    result = np.zeros_like(image)
    for y, x in np.ndindex(height, width):
        px, py = x + flow[0, y, x], y + flow[1, y, x]
        inside = 0
        for column, row in itertools.product(*((math.floor(p), math.floor(p) + 1) for p in (px, py))):
            if 0 <= column < width and 0 <= row < height:
                weight = (1 - abs(px - column)) * (1 - abs(py - row))
                result[:, y, x] += weight * image[:, row, column]
                inside += weight
        result[:, y, x] *= inside >= 0.999
    return result


def plain_splat(flow, shift):
    _, height, width = flow.shape
    sums, weights = np.zeros_like(flow), np.zeros((height, width))
    for y, x, right, down in np.ndindex(height, width, 2, 2):
        offset = np.floor(shift[:, y, x]) + np.array([right, down])
        column, row = x + int(offset[0]), y + int(offset[1])
        if 0 <= column < width and 0 <= row < height:
            weight = np.exp(-np.sum((shift[:, y, x] - offset) ** 2))
            sums[:, row, column] += weight * flow[:, y, x]
            weights[row, column] += weight
    return sums, weights


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def batch(array):
    return torch.from_numpy(array)[None]


def time(t):
    return torch.full((1, 1, 1, 1), t)


def test_warp():
    image, flow = noise(0, 3, 7, 9), 3 * noise(1, 2, 7, 9)
    expected = plain_warp(image, flow)
    assert 0.2 < np.mean(expected == 0) < 0.8
    np.testing.assert_allclose(warp(batch(image), batch(flow))[0], expected, atol=1e-5)


@pytest.mark.parametrize(("shift", "padding", "edge"), [(5e-4, "zeros", 0.9995), (2e-3, "zeros", 0), (3, "border", 1)])
def test_warp_at_the_edge(shift, padding, edge):
    flow = torch.zeros(1, 2, 4, 4)
    flow[:, 0] = shift
    assert warp(torch.ones(1, 1, 4, 4), flow, padding)[0, 0, 1, -1] == pytest.approx(edge, abs=1e-5)


def test_half_precision_input_is_warped_with_fp32_coordinates():
    stripes = (torch.arange(3840) % 2).half().expand(1, 1, 2, -1)
    flow = torch.zeros(1, 2, 2, 3840, dtype=torch.float16)
    flow[:, 0] = 0.25
    torch.testing.assert_close(warp(stripes, flow)[..., :-1], 0.25 + 0.5 * stripes[..., :-1].float(), atol=1e-3, rtol=0)


def test_blend():
    first, second, motion, t = noise(0, 2, 6, 8), noise(1, 2, 6, 8), noise(2, 5, 6, 8), 0.25
    visible = 1 / (1 + np.exp(-motion[4]))
    u, v = (1 - t) * visible, t * (1 - visible)
    expected = (u * plain_warp(first, motion[:2]) + v * plain_warp(second, motion[2:4])) / (u + v)
    np.testing.assert_allclose(blend(batch(first), batch(second), batch(motion), time(t))[0], expected, atol=1e-5)


@pytest.mark.parametrize("t", [0.125, 0.5, 0.75])
def test_reverse(t):
    flows = 12 * noise(0, 4, 8, 10)
    (a, na), (b, nb) = plain_splat(flows[:2], t * flows[:2]), plain_splat(flows[2:], (1 - t) * flows[2:])
    n = (1 - t) * na + t * nb
    assert (n == 0).any(), "holes are part of the case"
    n[n == 0] = 1
    expected = np.concatenate([-(1 - t) * t * a + t**2 * b, (1 - t) ** 2 * a - t * (1 - t) * b]) / n
    np.testing.assert_allclose(reverse(batch(flows), time(t))[0], expected, atol=1e-4)


def test_reverse_drops_flows_that_are_not_finite():
    flows = torch.tensor([2.0, 0, -2, 0]).reshape(1, 4, 1, 1).repeat(1, 1, 8, 8)
    expected = reverse(flows, time(0.5))
    flows[0, 0, 3, 3], flows[0, 3, 5, 5] = torch.nan, torch.inf
    torch.testing.assert_close(reverse(flows, time(0.5)), expected)
