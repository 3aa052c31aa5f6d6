"""The wheel in a Windows Python under Wine. `make wine` runs this file, and `make test` does not."""

import json
import os
import re
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest

from demfi.job.process import process
from tests.tools.wheel import UV, build_wheel, conda_forge, outside, run
from tests.video.clips import H264, decode, encode, ffmpeg, pan, streams

PYTHON = "3.13"
# No prompts for .NET or a browser, no debugger's window, and Microsoft's own C library, all of which NumPy needs.
OVERRIDES = "mscoree=;mshtml=;ucrtbase=n,b;winedbg.exe="
OLD_TYPER = "typer==0.19.*"  # The newest needs pydantic-core, and Wine 8 loads no extension that is written in Rust.


class Windows:
    def __init__(self, folder):
        assert shutil.which("wine"), "install Wine, such as Debian's wine and wine64"
        self._python = conda_forge("windows", f"python {PYTHON}.*", "--platform", "win-64") / "python.exe"
        # Wine 8 aborts inside this optional module, which `platform` does without.
        (self._python.parent / "DLLs/_wmi.pyd").unlink(missing_ok=True)
        target = ("--target", folder / "site", "--python-platform", "windows", "--python-version", PYTHON)
        run(*UV, "pip", "install", *target, f"{build_wheel(folder / 'source')}[cpu]", OLD_TYPER, cwd=folder)
        self.environment = outside() | {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": OVERRIDES,
            "PYTHONPATH": f"Z:{folder / 'site'}",
            "LC_ALL": "C.UTF-8",  # How Wine reads the names of files.
        }
        del self.environment["DEMFI_CACHE"]
        # Started apart, Wine's services stay up between commands and do not hold a command's pipes open.
        (folder / "prefix").mkdir()
        for command in (["wineserver", "--persistent"], ["wine", "wineboot", "--init"]):
            subprocess.run(
                command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True
            )

    def start(self, *arguments, cwd):
        """With pipes: Wine cannot hand a Windows Python a redirected file."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = ["wine", self._python, "-m", "demfi", *map(str, arguments)]
        return subprocess.Popen(command, cwd=cwd, env=self.environment, **pipes)

    def demfi(self, *arguments, cwd, stdin=b"", status=0):
        started = self.start(*arguments, cwd=cwd)
        out, err = started.communicate(stdin, timeout=600)
        assert started.returncode == status, err.decode(errors="replace")
        return out, err.decode(errors="replace")


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    windows = Windows(tmp_path_factory.mktemp("wine"))
    yield windows
    subprocess.run(["wineserver", "--kill"], env=windows.environment)  # Only this prefix's.


def assert_as_on_linux(source, made, **options):
    expected = made.with_name("linux.mkv")
    process(source, expected, lossless=True, device="cpu", **options)
    ours, theirs = decode(made).astype(int), decode(expected)
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).mean() < 0.01


def test_doctor(windows, tmp_path):
    found = json.loads(windows.demfi("doctor", "--json", cwd=tmp_path)[0])
    assert "Windows" in found["system"] and found["chosen"].startswith("onnxruntime")
    assert found["free_memory_bytes"] == pytest.approx(psutil.virtual_memory().available, rel=0.3)


def test_the_main_job(windows, tmp_path):
    source = encode(tmp_path / "in.mp4", pan(0, 6), f"{H264} -shortest", inputs="-f lavfi -i sine")
    windows.demfi("run", "in.mp4", "out.mp4", "--factor", 8, cwd=tmp_path)
    assert (len(decode(tmp_path / "out.mp4")), len(streams(tmp_path / "out.mp4", "audio"))) == (48, 1)
    assert sorted(os.listdir(tmp_path)) == ["in.mp4", "out.mp4"]  # noqa: PTH208
    windows.demfi("run", "in.mp4", "out.mp4", "--factor", 8, "--lossless", "--overwrite", cwd=tmp_path)
    assert_as_on_linux(source, tmp_path / "out.mp4", factor=8)


def test_a_killed_job_resumes(windows, tmp_path):
    source, command = encode(tmp_path / "in.mp4", pan(0, 100), H264), ("run", "in.mp4", "out.mkv", "--lossless")
    started = windows.start(*command, cwd=tmp_path)
    while not list(tmp_path.glob(".out.mkv.demfi/*/0*.segment")):
        assert started.poll() is None, started.stderr.read()
        time.sleep(0.01)
    started.kill()
    started.communicate()
    assert not (tmp_path / "out.mkv").exists()
    assert re.search(r"resuming: [1-9]", windows.demfi(*command, cwd=tmp_path)[1])
    assert not (tmp_path / ".out.mkv.demfi").exists()
    assert_as_on_linux(source, tmp_path / "out.mkv")


def test_a_pipe(windows, tmp_path):
    """Its bytes include line feeds and Ctrl-Z, which a pipe in text mode would change."""
    frames = np.stack(pan(0, 6))
    frames[:, :8] = np.arange(frames.shape[2])[:, None]
    source = encode(tmp_path / "in.y4m", frames, "-pix_fmt yuv420p")
    assert {0x0A, 0x1A} <= set(source.read_bytes())
    out, _ = windows.demfi("run", "-", "-", cwd=tmp_path, stdin=source.read_bytes())
    assert out.startswith(b"YUV4MPEG2 ")
    ffmpeg("-i - -c:v ffv1", tmp_path / "out.mkv", stdin=out)
    assert_as_on_linux(source, tmp_path / "out.mkv")


def test_chinese_japanese_and_korean_names(windows, tmp_path):
    (tmp_path / "视频").mkdir()
    source = encode(tmp_path / "视频/動画 [1] 영상.mp4", pan(0, 4), H264)
    windows.demfi("run", "视频\\動画 [1] 영상.mp4", "結果.mkv", "--lossless", cwd=tmp_path)
    assert_as_on_linux(source, tmp_path / "結果.mkv")
    assert b"frames" in windows.demfi("run", "結果.mkv", "次.mp4", "--dry-run", cwd=tmp_path)[0]
    windows.demfi("run", "视频\\*.mp4", "出力\\", cwd=tmp_path)
    assert len(decode(tmp_path / "出力" / source.name)) == 8
    for factor in (3, 2):
        windows.demfi("run", "結果.mkv", "画像\\", "--factor", factor, "--overwrite", cwd=tmp_path)
    assert len(list(tmp_path.glob("画像/*.png"))) == 16
    assert not list(tmp_path.rglob("*.demfi"))
