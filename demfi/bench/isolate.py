"""Runs a function in a new Python process."""

import logging
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from demfi.errors import DemfiError, OutOfMemory

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def isolated(function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
    """A crash there is a `DemfiError` here, so that one bad backend does not end the benchmark."""
    with tempfile.TemporaryDirectory(prefix="demfi-bench-") as folder:
        call, answer = Path(folder, "call"), Path(folder, "answer")
        call.write_bytes(pickle.dumps((function, args, kwargs)))
        # Standard output is kept for the results, whatever a library prints.
        status = subprocess.run([sys.executable, "-P", "-m", __name__, str(call), str(answer)], stdout=2).returncode
        if not answer.exists():
            if status == -9:
                raise OutOfMemory("the system killed the process, as it does when memory runs out")
            raise DemfiError(f"the measuring process ended with status {status}")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, DemfiError):
        raise result
    return result


def _serve(call: Path, answer: Path) -> None:
    logging.getLogger("demfi").addHandler(logging.StreamHandler())
    logging.getLogger("demfi.runtime").setLevel(logging.INFO)  # Engine builds take minutes, and say so.
    function, args, kwargs = pickle.loads(call.read_bytes())
    try:
        result = function(*args, **kwargs)
    except DemfiError as error:
        result = (OutOfMemory if isinstance(error, OutOfMemory) else DemfiError)(str(error))
    except KeyboardInterrupt:  # The parent has it too, and reports it.
        return
    answer.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(*map(Path, sys.argv[1:]))
