"""Files from public test suites, checked with ffprobe."""

import json

import numpy as np
import pytest

from tests.job.fakes import Hold, run
from tests.video.clips import ffmpeg, packets, probe, tool

NAMES = """
    anamorphic_bframes.mp4 animated.gif av1_8bit.mp4 bt601_full.mp4 bt601_limited.mp4 bt709_full.mp4 chapters.mkv
    cover_art.mkv fullrange_hevc_phone.mp4 h264_mp2.ts hlg10_hevc.mp4 hlg_dolbyvision_iphone_rot.mov
    interlaced_anamorphic_1080i50.mov mjpeg.avi multi_video_audio_subs.mp4 odd_161x121_vp9.webm pq_hevc_10bit.mp4
    resolution_change.h264 rotate_and_reflect.mp4 subtitles_srt.mkv vfr_screen.mp4
""".split()  # noqa: SIM905
# ffprobe states no length for the video of these.
SECONDS = {
    "chapters.mkv": 5,
    "cover_art.mkv": 1.04,
    "odd_161x121_vp9.webm": 1.001,
    "resolution_change.h264": 3.2,
    "subtitles_srt.mkv": 1.001,
}


def kinds(info):
    return sorted(stream["codec_type"] for stream in info["streams"] if stream["codec_type"] != "data")


def first_frame(path, index):
    """As shown: deinterlaced, turned, and at its display aspect."""
    size = "bwdif=0:deint=interlaced,format=rgb24,scale=iw*sar:ih,scale=96:-1:flags=area+accurate_rnd"
    return np.frombuffer(
        ffmpeg("-i", path, f"-map 0:{index} -frames 1 -vf {size} -pix_fmt rgb24 -f rawvideo -"), np.uint8
    ).astype(int)


@pytest.mark.parametrize("name", NAMES)
def test_goes_to_mp4_and_mkv(media, tmp_path, name):
    source = media / "formats" / name
    before = probe(source)
    videos = [s for s in before["streams"] if s["codec_type"] == "video" and not s["disposition"]["attached_pic"]]
    main = max(videos, key=lambda stream: stream["width"])
    listed = tool("ffprobe", f"-of json -select_streams {main['index']} -show_entries packet=flags", source)
    frames = sum("D" not in packet["flags"] for packet in json.loads(listed)["packets"])
    seconds = SECONDS.get(name) or float(main["duration"])
    audio_offset = "audio" in kinds(before) and packets(source, "a:0")[0][0] - float(main["start_time"])
    shown = first_frame(source, main["index"])

    for suffix, factor in (("mp4", 2), ("mkv", 1)):
        out = run(source, tmp_path / f"out.{suffix}", Hold(), factor=factor, encoder_options={"preset": "ultrafast"})
        after, written = probe(out), packets(out)
        made = after["streams"][0]

        assert len(written) == factor * frames
        assert (np.diff([time for time, _ in written]) > 0).all()
        end = sum(written[-1]) if len(after["streams"]) > 1 else float(after["format"]["duration"])
        assert end - written[0][0] == pytest.approx(seconds, abs=0.03)
        assert (kinds(after), len(after["chapters"])) == (kinds(before), len(before["chapters"]))
        assert ("10" in made["pix_fmt"]) == ("10" in main["pix_fmt"])
        for tag in ("color_space", "color_transfer", "color_primaries"):
            assert main["pix_fmt"] == "bgra" or made.get(tag) == main.get(tag)
        assert (made.get("color_range") == "pc") == (main.get("color_range") == "pc")
        assert np.abs(first_frame(out, 0) - shown).mean() < 2
        if "audio" in kinds(before):
            assert packets(out, "a:0")[0][0] - written[0][0] == pytest.approx(audio_offset, abs=0.025)
