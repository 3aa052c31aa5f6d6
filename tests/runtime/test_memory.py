import dataclasses
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from demfi.bundle.settings import PRESETS
from demfi.errors import DemfiError, OutOfMemory
from demfi.runtime.memory import MemoryPlan, bytes_per_pixel
from demfi.runtime.pytorch.backend import TorchBackend
from demfi.runtime.pytorch.numerics import RoundedConvolutions
from demfi.runtime.restorer import Restorer
from tests.bundles import random_net
from tests.runtime.fakes import CrossFade, noise

GB = 10**9
SHALLOW_PAPER = dataclasses.replace(PRESETS["paper"], extraction_blocks=2, residual_blocks=1, boosts=2)
"""Depth adds time, but nothing to what is alive at once."""


class LiveTensors(TorchDispatchMode):
    """Counts the most bytes that tensors made under it hold at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        given = {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)}
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            if storage.data_ptr() not in given and storage.data_ptr() not in self.live:
                self.live[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, storage.data_ptr())
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def convolve_as_a_gpu_allocates(self, func, types, args=(), kwargs=None):
    """Only the FP16 input and result are counted, not the FP32 copies that stand in for tensor cores."""
    if func is not torch.conv2d:
        return func(*args, **kwargs or {})
    half = args[0].half()
    with _disable_current_modes(), torch.autocast("cpu", enabled=False):
        result = func(half.float(), *args[1:])
    return result.half()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("settings", [SHALLOW_PAPER, PRESETS["lite"]], ids=["paper", "lite"])
def test_the_estimate_covers_the_live_tensors_closely(settings, precision, monkeypatch):
    monkeypatch.setattr(RoundedConvolutions, "__torch_function__", convolve_as_a_gpu_allocates)
    net = Restorer(TorchBackend(random_net(settings), precision=precision))
    with LiveTensors() as counter:
        for _ in net.stream(noise(32, 32, 3), 2):
            pass
    estimate = bytes_per_pixel(settings, dataclasses.replace(net.info, device="cuda:0"))
    assert estimate / 2 < counter.peak / 32**2 <= estimate


def paper_on_a_gpu(free=80 * GB, **options):
    return MemoryPlan(CrossFade(device="cuda:0", precision="fp16", settings=PRESETS["paper"], free=free), **options)


def test_1080p_is_planned_whole_in_6_gb_and_4k_in_tiles_in_8():
    assert paper_on_a_gpu(max_memory=6 * GB).tile_for(1920, 1080) is None
    for plan in (paper_on_a_gpu(max_memory=8 * GB), paper_on_a_gpu(free=8 * GB)):
        grid = plan.grid_for(3840, 2160)
        assert plan.memory_for(3840, 2160) <= 8 * GB
        assert len(grid.lefts) * len(grid.tops) * grid.tile[0] * grid.tile[1] < 1.25 * 3840 * 2160


def test_a_tile_stays_as_it_is_when_free_memory_changes():
    backend = CrossFade(free=GB)
    plan = MemoryPlan(backend)
    tile = plan.tile_for(1920, 1080)
    backend.free *= 100
    assert tile and plan.tile_for(1920, 1080) == tile


def test_tiles_with_context_are_preferred_to_strips_and_small_ones_are_announced(caplog):
    backend = CrossFade(settings=PRESETS["lite"])
    assert min(MemoryPlan(backend, max_memory=GB).tile_for(1920, 1080)) >= 640
    assert not caplog.text
    assert MemoryPlan(backend, max_memory=GB // 4).tile_for(1920, 1080)
    assert "follow fast motion less well" in caplog.text


def test_too_little_memory_names_the_need_and_the_remedy():
    with pytest.raises(OutOfMemory, match=r"needs \d+ MB .* has 100 MB; raise --max-memory"):
        paper_on_a_gpu(max_memory=10**8).tile_for(1920, 1080)
    with pytest.raises(OutOfMemory, match="close other programs"):
        paper_on_a_gpu(free=10**8).tile_for(1920, 1080)


@pytest.mark.parametrize("options", [{"tile": (100, 64)}, {"tile": (32, 64)}, {"tile": (0, 0)}, {"max_memory": 0}])
def test_bad_limits(options):
    with pytest.raises(DemfiError, match=r"tile|max_memory"):
        paper_on_a_gpu(**options).tile_for(640, 352)
