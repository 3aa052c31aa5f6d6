import dataclasses

import pytest

from demfi.bundle.settings import PRESETS
from demfi.model.cost import Cost, count_cost


def test_the_authors_network_does_nothing_twice():
    cost = count_cost(dataclasses.replace(PRESETS["paper"], fac="released"), width=640, height=352)
    assert 400e9 < cost.window_macs <= 406e9
    assert 800e9 < cost.time_macs <= 810e9


def test_guided_fac_adds_only_the_convolution_that_the_released_code_has_no_use_for():
    released, guided = (
        count_cost(dataclasses.replace(PRESETS["paper"], fac=fac), width=64, height=32)
        for fac in ("released", "guided")
    )
    assert guided.window_macs - released.window_macs == 2 * 64 * 64 * guided.pixels
    assert guided.time_macs == released.time_macs


def test_decoder_two_runs_once_however_many_boosts():
    one, two = (count_cost(PRESETS["paper"], width=64, height=32, boosts=boosts).time_macs for boosts in (1, 2))
    mixer = 5 * 32 * 49 + 2 * 32 * 32 * 9 + 32 * 64 * 9
    grus = 6 * 128 * 64 * 5
    head = 64 * 32 * 9 + 32 * 5 * 9
    assert two - one == (mixer + grus + head) * 64 * 32


@pytest.mark.parametrize(("factor", "passes"), [(1, 1), (2, 1), (3, 3), (8, 7)])
def test_cost_of_an_output_pixel(factor, passes):
    cost = Cost(window_macs=1000, time_macs=300, pixels=10)
    assert cost.macs_per_output_pixel(factor) == (1000 + 300 * passes) / (10 * factor)
