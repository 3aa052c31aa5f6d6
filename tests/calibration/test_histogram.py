import numpy as np
import pytest

from demfi.calibration.histogram import LARGEST, Histogram, round_to


def filled(values):
    histogram = Histogram()
    for part in np.array_split(values, 5):
        histogram.add(part)
    return histogram


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_limits_agree_with_the_values_at_any_scale(scale):
    values = (np.random.default_rng(0).laplace(size=400_000) * scale).astype(np.float32)
    histogram, largest = filled(values), float(np.abs(values).max())
    assert histogram.limit("minmax", "int8", largest) == largest
    wanted = np.percentile(np.abs(values), 99.99)
    assert histogram.limit("percentile", "int8", largest) == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_the_mse_limit_gives_about_the_least_error(precision):
    values = np.random.default_rng(0).laplace(size=200_000).astype(np.float32)
    largest = float(np.abs(values).max())

    def error(limit):
        return np.mean((round_to(values, limit / LARGEST[precision], precision) - values) ** 2)

    least = min(map(error, np.linspace(largest / 8, largest, 15)))
    assert error(filled(values).limit("mse", precision, largest)) < 1.03 * least
    assert precision == "fp8" or error(largest) > 1.1 * least


def test_a_tensor_of_zeros_has_a_limit_of_zero():
    assert filled(np.zeros(100, np.float32)).limit("mse", "int8", 0) == 0
