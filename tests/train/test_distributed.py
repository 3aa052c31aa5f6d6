import os
import socket
import subprocess
import sys

import pytest
import torch

from tests.train.runs import arguments, run

# Adam turns the last bit of a gradient near zero into a whole step, so the weights are held still to compare gradients.
SETTINGS = ("steps=3", "optimizer.rate=0")


def first_moments(out):
    """Adam's running mean of the gradients."""
    (optimizer,) = torch.load(out / "checkpoint.pt", weights_only=True)["optimizers"]
    return torch.cat([state["exp_avg"].flatten() for state in optimizer["state"].values()])


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_under_torchrun_train_as_one_does(data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    result = subprocess.run(
        [sys.executable, *torchrun, "-m", "demfi", *arguments(tmp_path / "two", data / "adobe", *SETTINGS)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("step 3 of 3") == 1

    run(tmp_path / "one", data / "adobe", *SETTINGS)
    one, two = first_moments(tmp_path / "one"), first_moments(tmp_path / "two")
    assert (two - one).norm() < 1e-3 * one.norm()
