"""The wheel, installed outside the checkout in an environment of its own."""

import shutil
import subprocess
import sys

import pytest

from demfi.video.reader import read_frames
from tests.conftest import ROOT


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "demfi", source / "demfi", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return next((source / "dist").glob("*.whl"))


def test_it_is_small_and_holds_every_file_of_the_package(wheel, tmp_path):
    assert wheel.stat().st_size < 15e6
    shutil.unpack_archive(wheel, tmp_path, "zip")
    files = [path for path in (ROOT / "demfi").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert [path for path in files if not (tmp_path / path.relative_to(ROOT)).exists()] == []


def test_the_cpu_extra_alone_runs_the_main_job(wheel, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python, demfi = tmp_path / "env/bin/python", tmp_path / "env/bin/demfi"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", f"{wheel}[cpu]")
    assert not list((tmp_path / "env").glob("lib/*/site-packages/torch"))
    run("ffmpeg", "-f", "lavfi", "-i", "testsrc2=96x64:r=6:d=1", "-pix_fmt", "yuv420p", "in.mp4", cwd=tmp_path)

    run(demfi, "run", "in.mp4", "out.mp4", "--factor", "8", cwd=tmp_path)
    assert len(list(read_frames(tmp_path / "out.mp4"))) == 48
    assert "calibrate" in run(demfi, "--help", cwd=tmp_path).stdout
    other_form = subprocess.run([demfi, "run", "in.mp4", "b.mp4", "--boosts", "1"], cwd=tmp_path, capture_output=True)
    assert other_form.returncode == 2
    assert b"export" in other_form.stderr
