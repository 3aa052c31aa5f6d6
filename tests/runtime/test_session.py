import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

import demfi
from demfi.errors import DemfiError
from demfi.runtime.restorer import Restorer
from tests.job.fakes import FourFrames
from tests.runtime.fakes import CrossFade, flat, levels
from tests.video.clips import pan


@pytest.fixture
def net():
    with Restorer(CrossFade()) as net:
        yield net


def images(folder):
    return [np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png"), key=lambda path: int(path.stem))]


def played(live, frames, times=None):
    times = times or [index / 30 for index in range(len(frames))]
    made = [made for frame, time in zip(frames, times, strict=True) for made in live.push(frame, time)]
    pixels, times = zip(*made, *live.flush(), strict=True)
    return list(pixels), list(times)


@pytest.mark.parametrize(
    ("restorer", "options"),
    [
        (lambda: demfi.load(device="cpu"), {"factor": 2}),
        (FourFrames, {"fps": 70}),
        (FourFrames, {"factor": 3, "keep_originals": True}),
        (FourFrames, {"factor": 2, "keep_repeats": True, "deblur": 0.5}),
    ],
    ids=["built-in", "fps", "keep-originals", "keep-repeats"],
)
def test_it_gives_the_frames_of_demfi_run_across_a_cut_and_a_repeat(tmp_path, restorer, options):
    first = pan(0, 5, step=2)
    frames = [*first[:3], first[2], *first[3:], *pan(1, 4, step=2)]
    (tmp_path / "in").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"in/{index}.png")
    with restorer() as net:
        demfi.process(tmp_path / "in", f"{tmp_path}/out/", input_fps=30, restorer=net, **options)
        with net.session(**options) as live:
            made, _ = played(live, frames)
    np.testing.assert_array_equal(made, images(tmp_path / "out"))


def test_it_gives_the_frames_of_demfi_run_for_a_variable_rate_with_a_pause(tmp_path):
    frames, ticks = pan(0, 9, step=2), [0, 40, 70, 120, 160, 1500, 1540, 1580, 1620]
    with av.open(tmp_path / "in.mov", "w") as file:
        stream = file.add_stream("png", 25, width=96, height=54, pix_fmt="rgb24", time_base=Fraction(1, 1000))
        for pixels, tick in zip(frames, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 1000)
            file.mux(stream.encode(frame))
    demfi.process(tmp_path / "in.mov", f"{tmp_path}/out/", fps=30, restorer=FourFrames())
    made, _ = played(FourFrames().session(fps=30), frames, [100 + tick / 1000 for tick in ticks])
    np.testing.assert_array_equal(made, images(tmp_path / "out"))


def test_uneven_times_count_from_the_first_frame(net):
    made, times = played(net.session(fps=10, cuts=False), flat(0, 30, 50, 90), [7.05, 7.35, 7.45, 7.65])
    assert times == [Fraction(705 + 10 * step, 100) for step in range(8)]
    assert levels(made) == [0, 10, 20, 30, 50, 70, 90, 90]
    made, times = played(net.session(cuts=False), flat(0, 30, 50), [0, 3, np.float32(4)])
    assert (levels(made), times) == ([0, 15, 30, 40, 50, 50], [0, 1.5, 3, 3.5, 4, 4.5])


def test_a_pause_is_held_and_a_stated_cut_is_kept(net):
    made, _ = played(net.session(cuts=False), flat(0, 10, 20, 100, 110), [0, 0.1, 0.2, 5, 5.1])
    assert levels(made) == [0, 5, 10, 15, 20, 20, 100, 105, 110, 110]
    live = net.session()
    made = [*live.push(*flat(10), 0), *live.push(*flat(12), 1, cut=True), *live.flush()]
    assert levels(frame.pixels for frame in made) == [10, 10, 12, 12]


@pytest.mark.parametrize("cuts", [True, False])
def test_a_change_of_size_or_kind_starts_a_new_shot(net, cuts):
    tensors = [torch.full((3, 4, 5), 0.25), torch.full((3, 4, 5), 0.25)]
    frames = [*flat(10, 12), np.full((6, 7, 3), 14, np.uint8), *tensors]
    made, _ = played(net.session(cuts=cuts), frames)
    assert [tuple(frame.shape) for frame in made] == [(2, 3, 3)] * 4 + [(6, 7, 3)] * 2 + [(3, 4, 5)] * 4
    assert levels(made) == [10, 11, 12, 12, 14, 14] + [0.25] * 4 and isinstance(made[-1], torch.Tensor)


@pytest.mark.parametrize(
    ("frame", "time", "message"),
    [
        (flat(9)[0], 0.05, "0.05 s follows 0.1 s"),
        (flat(9)[0], 0.1, "a later time"),
        (flat(9)[0], 1.7e9, "a gap of over"),
        (flat(9)[0], float("nan"), "give seconds"),
        (flat(9)[0], None, "give seconds"),
        (np.full((4, 4, 3), 255.0), 0.2, "scale them"),
        (None, 0.2, "NumPy array"),
    ],
)
def test_a_mistake_is_raised_by_push_itself_and_changes_nothing(net, frame, time, message):
    live = net.session(fps=20)
    early = [made for index in (0, 1) for made in live.push(*flat(2 * index), index / 10)]
    with pytest.raises(DemfiError, match=message):
        live.push(frame, time)
    assert not early and levels(played(live, flat(4), [0.2])[0]) == [0, 1, 2, 3, 4, 4]


@pytest.mark.parametrize("options", [{"factor": 65}, {"factor": 2, "fps": 60}, {"fps": "fast"}, {"deblur": 2}])
def test_wrong_options(net, options):
    with pytest.raises(DemfiError, match=list(options)[-1]):
        net.session(**options)


@pytest.mark.parametrize(("cuts", "most"), [(True, 8), (False, 2)])
def test_latency_is_two_frames_but_for_a_wait_at_what_may_be_a_cut(net, cuts, most):
    live, waits = net.session(1, cuts=cuts), []
    for index, frame in enumerate(pan(0, 10) + pan(1, 14)):
        waits += [index - made.time for made in live.push(frame, index)]
    assert waits[:8] == waits[-4:] * 2 == [2] * 8 and max(waits) == most


def test_frames_that_are_not_drawn_come_with_the_next_call(net):
    live, buffer = net.session(cuts=False), flat(0)[0]
    for index in range(3):
        buffer[:] = 10 * index
        pending = live.push(buffer, index)
    assert levels([next(pending).pixels]) == [0]
    live.flush()
    made, times = played(live, flat(100), [0])  # A new stream, on a clock that starts again.
    assert levels(made) == [5, 10, 15, 20, 20, 100, 100] and times[4:6] == [2.5, 0]


def test_a_result_may_be_changed(net):
    live, seen = net.session(keep_originals=True, cuts=False), []
    for frame in (made for index in range(4) for made in live.push(*flat(10 * index), index)):
        seen += levels([frame.pixels])
        frame.pixels[:] = 255
    assert seen == [0, 5, 10, 15]


def test_it_holds_only_a_few_frames_and_none_once_closed(net):
    taken = []
    with net.session() as live:
        for index, frame in enumerate(pan(0, 30) + pan(1, 30)):
            assert all(made.pixels.shape == frame.shape for made in live.push(frame, index))
            taken += [weakref.ref(window.frames[3]) for window in net.backend.windows]
            net.backend.windows.clear()
            assert sum(alive() is not None for alive in taken) <= 6
        undrawn = live.flush()
    assert len(taken) > 50 and not any(alive() is not None for alive in taken)
    for late in (lambda: next(undrawn), live.flush, lambda: live.push(frame, 99)):
        with pytest.raises(DemfiError, match="session is closed"):
            late()
