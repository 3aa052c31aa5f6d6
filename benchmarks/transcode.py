"""All that surrounds the network, against ffmpeg doing the same transcode through RGB.

    python benchmarks/transcode.py [VIDEO] [--frames N] [--repeats N]

The network is replaced by one that returns its input. demfi's time includes its scan for cuts and the joining of
segments. Both use the same encoder settings and the same accurate colour conversion. Needs `ffmpeg` on the path.
"""

import argparse
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import demfi
from demfi.runtime.backend import BackendInfo
from demfi.video.encoder_choice import choose_encoding
from demfi.video.encoders import Quality
from demfi.video.formats import MP4
from demfi.video.source import Input

FFMPEG = ["ffmpeg", "-v", "error", "-y"]


class Identity:
    info = BackendInfo(backend="identity", device="cpu", precision="fp32", boosts=0, model_hash="")

    def shot(self, items):
        return (frame for frame, times in items for _ in times)

    def prepare(self, width, height):
        pass

    def tile_for(self, width, height):
        return None


def timed(work):
    """Seconds on the clock, and seconds of CPU."""

    def cpu():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    began, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - began, cpu() - used


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", nargs="?", help="looped and scaled to 1080p; by default a grainy test picture")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.mp4"), Path(folder, "out.mp4")
        if arguments.video:
            given = ["-stream_loop", "-1", "-i", f"file:{arguments.video}", "-an", "-vf", "scale=1920:1080"]
        else:
            given = ["-f", "lavfi", "-i", "testsrc2=size=1920x1080:rate=30,noise=alls=4:allf=t"]
        coding = ["-frames", str(arguments.frames), "-preset", "veryfast", "-crf", "20", "-pix_fmt", "yuv420p"]
        subprocess.run([*FFMPEG, *given, *coding, source], check=True)

        encoding = choose_encoding(Input(path=str(source)).open().picture, MP4, Quality())
        flags = "flags=bicubic+accurate_rnd+full_chroma_int"
        through_rgb = (
            f"scale=in_color_matrix=bt709:{flags},format=rgb24,scale=out_color_matrix=bt709:{flags},format=yuv420p"
        )
        options = [word for key, value in encoding.options.items() for word in (f"-{key}", value)]
        command = [*FFMPEG, "-i", source, "-vf", through_rgb, "-c:v", encoding.encoder, *options, out]
        contenders = {
            "ffmpeg": lambda: subprocess.run(command, check=True),
            "demfi": lambda: demfi.process(source, out, factor=1, overwrite=True, restorer=Identity()),
        }
        runs = [{name: timed(work) for name, work in contenders.items()} for _ in range(arguments.repeats)]

    print(f"{arguments.frames} frames of 1920x1080, {encoding}, median of {arguments.repeats}")
    wall, cpu = ({name: statistics.median(run[name][at] for run in runs) for name in contenders} for at in (0, 1))
    for name in contenders:
        speed, cost_ms = arguments.frames / wall[name], 1000 * cpu[name] / arguments.frames
        print(f"{name:7}{speed:7.1f} frames/s{cost_ms:7.1f} ms of CPU a frame")
    share, cpu_share = wall["ffmpeg"] / wall["demfi"], cpu["ffmpeg"] / cpu["demfi"]
    print(f"demfi runs at {share:.0%} of ffmpeg's speed ({cpu_share:.0%} by CPU time)")


if __name__ == "__main__":
    main()
