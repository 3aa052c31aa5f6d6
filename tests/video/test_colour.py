import numpy as np
import pytest

from demfi.video.colour import FULL, LIMITED, Colour, Converter, plane_array, yuv_format

# Y, Cb and Cr of pure red in 8-bit limited range, from the standards.
RED = {1: (63, 102, 240), 6: (81, 90, 240), 9: (74, 97, 240)}


def patches(dtype):
    colours = np.random.default_rng(0).random((6, 8, 3)) * np.iinfo(dtype).max
    return colours.astype(dtype).repeat(16, 0).repeat(16, 1)


@pytest.mark.parametrize("matrix", RED)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_red_has_its_standard_code_values(matrix, dtype):
    red = np.full((16, 16, 3), (np.iinfo(dtype).max, 0, 0), dtype)
    frame = Converter().from_rgb(red, "yuv420p", Colour(matrix=matrix, range=LIMITED))
    assert tuple(plane_array(plane, 8)[2, 2] for plane in frame.planes) == RED[matrix]


@pytest.mark.parametrize(("width", "height", "matrix"), [(720, 576, 6), (1280, 536, 1), (720, 1280, 1)])
def test_untagged_frames_get_the_matrix_that_players_guess(width, height, matrix):
    frame = Converter().from_rgb(np.full((height, width, 3), (255, 0, 0), np.uint8), "yuv420p", Colour())
    assert tuple(plane_array(plane, 8)[2, 2] for plane in frame.planes) == RED[matrix]
    assert np.abs(Converter().to_rgb(frame)[4, 4] - np.array([255, 0, 0])).max() <= 1


@pytest.mark.parametrize("levels", [LIMITED, FULL])
@pytest.mark.parametrize(("bits", "dtype"), [(8, np.uint8), (10, np.uint16), (12, np.uint16)])
def test_a_round_trip_has_no_bias(levels, bits, dtype):
    converter, rgb = Converter(), patches(dtype)
    frame = converter.from_rgb(rgb, yuv_format("420", bits), Colour(matrix=1, range=levels))
    error = (converter.to_rgb(frame, deep=bits > 8).astype(int) - rgb)[8::16, 8::16] * 2**bits / np.iinfo(dtype).max
    assert np.abs(error).max() < 2.1
    assert np.abs(error.mean(axis=(0, 1))).max() < 0.25
