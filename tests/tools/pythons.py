"""Finds this machine's Python interpreters. As a program, it prints the path of the newest."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

_ASK = "import sys; print(*sys.version_info[:4], sys.implementation.name)"


def installed():
    """By (major, minor), the newest final release of CPython 3 on the PATH or in pyenv."""
    folders = [Path(folder) for folder in os.get_exec_path()]
    if shutil.which("pyenv"):  # Its shims run only the versions that are switched on.
        root = Path(subprocess.check_output(["pyenv", "root"], text=True).strip())
        folders = [*(folder for folder in folders if folder != root / "shims"), *root.glob("versions/*/bin")]
    named = [
        path for folder in folders for path in folder.glob("python3.*") if re.fullmatch(r"python3\.\d\d", path.name)
    ]
    found = []
    for path in {path.resolve() for path in [Path(sys.executable), *named] if path.is_file()}:
        answer = subprocess.run([str(path), "-I", "-S", "-c", _ASK], capture_output=True, text=True).stdout.split()
        if answer[3:] == ["final", "cpython"]:
            found.append((tuple(map(int, answer[:3])), path))
    return {version[:2]: path for version, path in sorted(found)}


if __name__ == "__main__":
    print(max(installed().items())[1])
