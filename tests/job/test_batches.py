import shutil

import pytest
from PIL import Image

from demfi.errors import DemfiError
from demfi.job.preview import preview
from demfi.job.process import process
from tests.job.fakes import CrossFade, run
from tests.video.clips import pattern, probe, times


@pytest.fixture
def clips(tmp_path):
    folder = tmp_path / "clips"
    folder.mkdir()
    shutil.copy(pattern(folder / "a.MP4", frames=3), folder / "._a.MP4")
    pattern(folder / "b.AVI", frames=3)
    Image.new("RGB", (8, 8)).save(folder / "a.jpg")
    (folder / "notes.txt").write_text("mine")
    return folder


def names(folder):
    return sorted(str(path.relative_to(folder).as_posix()) for path in folder.rglob("[!.]*.*"))


def test_a_folder_of_videos_is_a_batch_that_continues(clips, tmp_path, notes):
    assert process(clips, tmp_path / "out", restorer=CrossFade()).frames == 12
    assert names(tmp_path / "out") == ["a.MP4", "b.mp4"]
    assert f"done {clips / 'b.AVI'}" in notes.messages
    (tmp_path / "out" / "b.mp4").unlink()
    assert process(clips, f"{tmp_path}/out/", restorer=CrossFade()).frames == 6


def test_a_bad_file_does_not_stop_the_others(clips, tmp_path):
    (clips / "a0.mov").write_bytes(b"not a video")
    with pytest.raises(DemfiError, match=r"2 done, 0 skipped, 1 failed.*failed .*a0\.mov: .* is not a video"):
        run(clips, f"{tmp_path}/out/", format="MOV")
    assert names(tmp_path / "out") == ["a.mov", "b.mov"]
    assert probe(tmp_path / "out" / "a.mov")["format"]["tags"]["major_brand"] == "qt  "


def test_format_gives_each_video_a_folder_or_one_video_a_container(clips, tmp_path):
    run(clips, f"{tmp_path}/images/", format="jpg", factor=1)
    assert names(tmp_path / "images") == [f"{clip}/0000000{number}.jpg" for clip in "ab" for number in (1, 2, 3)]
    run(clips / "b.AVI", f"{tmp_path}/one/", format="mkv")
    assert names(tmp_path / "one") == ["b.mkv"]


def test_a_folder_of_videos_can_be_previewed(clips, tmp_path):
    preview(clips, f"{tmp_path}/out/", restorer=CrossFade(), speed="50%")
    assert len(times(tmp_path / "out" / "b.mp4")) == 6


def test_frames_with_a_video_among_them_stay_a_sequence(clips, tmp_path, notes):
    for name in ("b.jpg", "c.jpg"):
        shutil.copy(clips / "a.jpg", clips / name)
    run(clips, f"{tmp_path}/out/", factor=1)
    assert names(tmp_path / "out") == ["00000001.png", "00000002.png", "00000003.png"]
    assert "for its videos instead, pass --format" in notes.text


@pytest.mark.parametrize(("out", "message"), [("out.mp4", "needs a folder for OUT"), ("clips/", "is the input")])
def test_a_batch_needs_a_folder_of_its_own(clips, tmp_path, out, message):
    (clips / "a.jpg").unlink()
    with pytest.raises(DemfiError, match=message):
        run(clips, f"{tmp_path}/{out}")
