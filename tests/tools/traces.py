"""Traces each network once in a test run, however many processes and bundles need it. A trace takes seconds."""

import os
import pickle
from pathlib import Path

from filelock import FileLock

from demfi.export.trace import trace_stages
from demfi.model.weights import weights_hash
from tests.conftest import SHARED_FOLDER


def shared_trace(net, boosts):
    path = Path(os.environ[SHARED_FOLDER], f"{weights_hash(net)}-{boosts}.pickle")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.write_bytes(pickle.dumps(trace_stages(net, boosts)))
        return pickle.loads(path.read_bytes())
