import struct

import numpy as np
import pytest
from PIL import Image

from demfi.job.preview import preview
from tests.job.fakes import CrossFade, Stopped, run, stop_at
from tests.video.clips import decode, ffmpeg, pan, video


def disc(time):
    """A soft orange disc over a hidden black backdrop."""
    rows, columns = np.mgrid[:32, :64]
    alpha = (255 * ((12 - np.hypot(columns - 16 - time, rows - 16)) / 5).clip(0, 1)).round()
    return np.dstack([np.multiply.outer(alpha > 0, [240, 120, 30]), alpha]).astype(np.uint8)


def save(folder, frames, suffix="png"):
    folder.mkdir()
    for number, frame in enumerate(frames, start=1):
        Image.fromarray(frame).save(folder / f"f{number:02d}.{suffix}")
    return folder


def rgba(path):
    """By ffmpeg, whose own VP9 decoder would pass over the alpha."""
    decoder = "-c:v libvpx-vp9" if path.is_file() and video(path)["codec_name"] == "vp9" else ""
    source = path / f"f%02d{max(path.iterdir()).suffix}" if path.is_dir() else path
    data = ffmpeg(
        decoder,
        "-i",
        source,
        "-fps_mode passthrough -sws_flags accurate_rnd+full_chroma_int -pix_fmt rgba -f rawvideo -",
    )
    return np.frombuffer(data, np.uint8).reshape(-1, 32, 64, 4).astype(int)


@pytest.mark.parametrize(
    ("name", "options", "codec"),
    [
        ("a.mov", {}, "prores"),
        ("a.mov", {"lossless": True}, "png"),
        ("a.webm", {}, "vp9"),
        ("a.mkv", {}, "ffv1"),
        ("a.mkv", {"codec": "vp9"}, "vp9"),
        ("a/", {"format": "tiff"}, None),
        ("a/", {"format": "dpx"}, None),
        ("a/", {"format": "exr"}, None),
    ],
)
def test_alpha_goes_out_and_comes_back_in(tmp_path, notes, name, options, codec):
    frames = np.stack([disc(time) for time in range(26)])  # Two segments.
    run(save(tmp_path / "in", frames), f"{tmp_path}/{name}", factor=1, **options)
    made = tmp_path / name
    assert codec is None or video(made)["codec_name"] == codec
    assert np.abs(rgba(made)[..., 3] - frames[..., 3]).mean() < 0.5
    run(made, f"{tmp_path}/back/", format="png")
    back = np.stack([np.asarray(Image.open(path)) for path in sorted((tmp_path / "back").glob("*.png"))]).astype(int)
    assert np.abs(back[1:-1:2, ..., 3] - (frames[1:, ..., 3] / 2 + frames[:-1, ..., 3] / 2)).mean() < 0.6
    seen = back[back[..., 3] > 32]
    assert np.abs(seen[:, :3] - [240, 120, 30]).max() < 12, "a fringe"
    assert "not kept" not in notes.text


def test_alpha_that_first_appears_in_a_later_frame_is_kept(tmp_path):
    frames = [pan(0, 1, width=64, height=32)[0]] * 2
    frames.append(np.dstack([frames[0], np.full((32, 64), 101, np.uint8)]))
    made = rgba(run(save(tmp_path / "in", frames), tmp_path / "out.mkv"))
    assert made[:, 0, 0, 3].tolist() == [255, 255, 255, 178, 101, 101]
    assert (made[..., :3] == frames[0]).all()


def test_a_premultiplied_tiff_gets_no_dark_edge(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(np.full((32, 64, 4), (120, 60, 15, 128), np.uint8)).save(path := tmp_path / "in" / "f01.tif")
    straight, multiplied = (struct.pack("<HHIH", 338, 3, 1, kind) for kind in (2, 1))
    path.write_bytes(path.read_bytes().replace(straight, multiplied))
    assert rgba(run(tmp_path / "in", tmp_path / "out.mkv"))[0, 0, 0].tolist() == [239, 120, 30, 128]


def test_an_opaque_alpha_plane_changes_nothing(tmp_path, notes):
    frames = [np.dstack([frame, np.full((32, 64), 255, np.uint8)]) for frame in pan(0, 2, width=64, height=32)]
    assert video(run(save(tmp_path / "in", frames), tmp_path / "out.mov"))["codec_name"] == "h264"
    assert "transparency" not in notes.text


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mov", {"codec": "h264"}), ("a/", {"format": "jpg"})])
def test_an_output_without_alpha_says_so_first(tmp_path, notes, name, options):
    source = run(save(tmp_path / "in", [disc(0), disc(2)]), tmp_path / "in.webm")
    notes.clear()
    with pytest.raises(Stopped):
        run(source, f"{tmp_path}/{name}", progress=stop_at(0), **options)
    assert notes.messages[0].startswith("transparency is not kept")


def test_a_preview_shows_alpha_over_a_chequerboard(tmp_path):
    preview(save(tmp_path / "in", [disc(0), disc(2)]), tmp_path / "out.mp4", restorer=CrossFade(), lossless=True)
    shown = decode(tmp_path / "out.mp4")[0]
    assert {shown[31, 64 + 48, 0], shown[31, 64 + 56, 0]} == {102, 153}
    assert shown[20, 64 + 16].tolist() == [240, 120, 30]
