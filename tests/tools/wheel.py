"""Builds the wheel, and runs commands that must not see the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conftest import ROOT

UV = (sys.executable, "-m", "uv")


def outside():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=outside(), **options)
    assert result.returncode == status, result.stderr
    return result


def conda_forge(name, *arguments):
    """A folder of conda-forge's packages inside the tests' own environment, where it stays for the next run."""
    folder = Path(sys.prefix, "tools", name)
    run(sys.executable, ROOT / "tests/tools/conda_forge.py", folder, *arguments)
    return folder


def build_wheel(source):
    shutil.copytree(ROOT / "demfi", source / "demfi", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return next((source / "dist").glob("*.whl"))
