"""Starts a private Ray, or joins a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray.exceptions import RayError

from demfi.errors import DemfiError

_PRIVATE = {
    # Despite its name, this is Ray's switch on every system for listening on loopback only. It also stops Ray from
    # finding its own address by way of a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Ray asks the cloud's metadata server about anything that looks like a TPU.
_NO_TPU = {"TPU": 0.0}
_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's least. Frames never pass through it.
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def private_defaults() -> Iterator[None]:
    """A Ray node that is started inside this block talks to nothing but this machine."""
    # The dashboard's process starts even when it is turned off, and then asks three clouds' metadata servers where it
    # is, even when usage statistics are off too. Nothing here needs it.
    with (
        patch.dict(os.environ, _PRIVATE),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(Node, "start_api_server"),
    ):
        yield


@contextmanager
def session(address: str | None, workers: int | None) -> Iterator[bool]:
    """Yield whether this Ray is our own. One that the calling program has started is used, and left running."""
    if ray.is_initialized():
        yield False
        return
    try:
        if address is None:
            with private_defaults():
                ray.init(
                    address="local",
                    num_cpus=workers,
                    resources=_NO_TPU,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    **_QUIET,
                )
                yield True
        else:
            _join(address)
            yield False
    finally:
        ray.shutdown()


def _join(address: str) -> None:
    remedy = "give the HOST:PORT that `ray start --head` printed, on a machine that is a node of the cluster"
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address=address, **_QUIET)
    except (OSError, ValueError, OverflowError, RuntimeError, RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DemfiError(f"cannot join Ray at {address!r} ({cause}); {remedy}") from None
