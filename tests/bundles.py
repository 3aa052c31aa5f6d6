"""Tiny networks with seeded random weights, and their bundles, exported once in each process."""

import atexit
import functools
import shutil
import tempfile
from unittest.mock import patch

import torch

from demfi.export.bundle import export_bundle
from demfi.model.network import DeMFI
from tests.tools.traces import shared_trace


def random_net(settings, seed=0):
    """No layer is left at zero, so that every one of them shows in the output."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        net = DeMFI(settings).eval()
        for parameter in net.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
    return net


@functools.cache
def tiny(settings, **options):
    """Returns (net, bundle); `options` go to `export_bundle`. Both are shared: copy them before changing them."""
    folder = tempfile.mkdtemp(prefix="demfi-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    net = random_net(settings)
    with patch("demfi.export.bundle.trace_stages", shared_trace):
        return net, export_bundle(net, folder, **options)
