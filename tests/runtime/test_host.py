import os
from types import SimpleNamespace

import pytest
import torch

from demfi.errors import DemfiError
from demfi.runtime import gpus, host
from demfi.runtime.backend import Unavailable


def test_cores_follow_the_affinity_and_the_quota(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 3, 5, 7}, raising=False)
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    assert host.cpu_count() == 4
    for quota, cores in (("max 100000", 4), ("200000 100000", 2), ("10000 100000", 1), ("900000 100000", 4)):
        (tmp_path / "cpu.max").write_text(quota)
        assert host.cpu_count() == cores


def test_free_memory_follows_the_container(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host, "MEMINFO", tmp_path / "meminfo")
    (tmp_path / "meminfo").write_text("MemTotal: 9000 kB\nMemAvailable:    4000 kB\n")
    (tmp_path / "memory.stat").write_text("anon 300000\nfile 500000\n")
    for limit, free in (("max\n", 4_096_000), ("1000000\n", 700_000)):
        (tmp_path / "memory.max").write_text(limit)
        assert host.free_memory() == free


def test_device_names():
    names = ["CPU", "cuda", "cuda:1", torch.device("cuda", 2)]
    assert [host.parse_device(name) for name in names] == ["cpu", "cuda:0", "cuda:1", "cuda:2"]
    with pytest.raises(DemfiError, match="'gpu'; use cpu, cuda or cuda:N"):
        host.parse_device("gpu")


def test_gpus_are_named_by_the_driver(monkeypatch):
    monkeypatch.setattr(gpus, "_driver", lambda: None)
    with pytest.raises(Unavailable, match="no NVIDIA GPU"):
        gpus.require("cuda:0")
    driver = SimpleNamespace(
        cuDeviceGetCount=lambda count: setattr(count._obj, "value", 2),
        cuDeviceGet=lambda handle, index: setattr(handle._obj, "value", index + 7),
        cuDeviceGetName=lambda name, _, handle: setattr(name, "value", b"Card %d" % handle.value),
    )
    monkeypatch.setattr(gpus, "_driver", lambda: driver)
    assert gpus.require("cuda:1") == "Card 8"
    with pytest.raises(Unavailable, match="the last GPU here is cuda:1"):
        gpus.require("cuda:2")


@pytest.mark.gpu
def test_a_real_gpu_has_a_name_and_memory():
    assert gpus.require("cuda:0")
    assert gpus.free_memory("cuda:0") > 10**8
