"""One file that a user can send: the set-up, the GPU tests and the benchmark."""

import json
import logging
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from demfi.bench.results import Results
from demfi.bench.table import describe
from demfi.files import atomic_path

log = logging.getLogger(__name__)

CHECKOUT = Path(__file__).parents[2]


def write_report(path: Path, results: Results) -> bool:
    """Returns whether no GPU test failed. The file is written before the tests too, so a hang loses nothing."""
    sections = {
        "Set-up": _fenced(_run("demfi", "doctor")[1]),
        "Benchmark": describe(results),
        "GPU tests": "Not finished.",
        "JSON": _fenced(json.dumps(results.to_dict())),
    }
    _write(path, sections)
    passed, sections["GPU tests"] = run_gpu_tests(has_gpu=results.machine["gpu"] is not None)
    _write(path, sections)
    return passed


def run_gpu_tests(*, has_gpu: bool) -> tuple[bool, str]:
    if not has_gpu:
        return True, "Not run: no GPU was used."
    if not (CHECKOUT / "tests" / "runtime" / "cuda").is_dir() or not find_spec("pytest"):
        log.warning("the GPU tests are not run: they need a clone of the repository, with pytest installed")
        return True, "Not run: they need a clone of the repository, with pytest installed."
    log.info("running the GPU tests")
    options = ["-m", "gpu", "-q", "-rfEs", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    status, output = _run("pytest", *options, folder=CHECKOUT)
    return status == 0, f"{'Passed, apart from any skips' if status == 0 else 'FAILED'}.\n\n{_fenced(output)}"


def _run(module: str, *arguments: str, folder: Path | None = None) -> tuple[int, str]:
    command = [sys.executable, "-P", "-m", module, *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode, done.stdout.decode(errors="replace").strip()


def _fenced(text: str) -> str:
    """Indented, so that nothing in it can end the block."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def _write(path: Path, sections: dict[str, str]) -> None:
    text = "\n\n".join(["# demfi report", *(f"## {title}\n\n{body}" for title, body in sections.items())])
    for folder, name in ((CHECKOUT, "<demfi>"), (Path.home(), "~")):
        if folder.name:
            text = text.replace(f"{folder}/", f"{name}/").replace(f"{folder}\\", f"{name}\\")
    with atomic_path(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
