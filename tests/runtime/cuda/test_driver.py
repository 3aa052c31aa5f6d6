import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from demfi.errors import DemfiError, OutOfMemory
from demfi.runtime.cuda.driver import CudaError
from demfi.runtime.cuda.select import gpu_index, open_driver
from tests.conftest import ROOT, has_gpu
from tests.runtime.cuda.host_kernels import shared_library


def test_describes_the_gpu(device):
    gpu = device.driver.gpu
    assert gpu.name.isprintable() and gpu.name == gpu.name.strip() != ""
    assert gpu.capability >= 75 and float(gpu.cuda_version) >= 12
    assert 0 < device.driver.free_bytes() <= gpu.memory_bytes


def test_pinned_bytes_go_up_on_one_stream_and_down_on_another(device):
    driver, owner = device.driver, device.owner
    source, target = (driver.allocate_pinned(100_003, owner) for _ in range(2))
    source[:] = np.random.default_rng(0).integers(0, 255, source.size)
    address, other = driver.allocate(source.size, owner), driver.create_stream(owner)
    start, uploaded, done = (driver.create_event(owner) for _ in range(3))
    driver.record(start, device.stream)
    driver.upload(address, source, device.stream)
    driver.record(uploaded, device.stream)
    driver.wait(other, uploaded)
    driver.download(target, address, other)
    driver.record(done, other)
    driver.finish_event(done)
    assert address % 256 == 0
    assert np.array_equal(target, source)
    assert driver.elapsed_seconds(start, done) > 0


def test_fill_writes_whole_words_and_no_more(device):
    address = device.put(np.ones(6, np.uint32))
    device.driver.fill(address + 4, 0xBF800000, 4, device.stream)
    assert device.get(address, 6, np.uint32).tolist() == [1, *[0xBF800000] * 4, 1]


def test_out_of_memory_leaves_the_driver_usable(device):
    with pytest.raises(OutOfMemory, match="--max-memory"):
        device.driver.allocate(2**46, device.owner)
    assert device.get(device.put(np.float32([7])), 1, np.float32) == 7


def test_memory_returns_when_its_owner_closes(device):
    driver = device.driver
    with ExitStack() as owner:
        driver.allocate(2**25, owner)
        during = driver.free_bytes()
    assert driver.free_bytes() >= during + 2**24


def test_another_thread_can_take_over(device):
    def read():
        with device.driver.active():
            return device.get(address, 1, np.int32)

    address = device.put(np.int32([5]))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(read).result() == 5


def test_captured_work_runs_only_when_replayed(device):
    driver, address = device.driver, device.put(np.uint32([1]))
    graph = driver.capture(lambda: driver.fill(address, 2, 1, device.stream), device.stream, device.owner)
    assert device.get(address, 1, np.uint32) == 1
    assert (graph is None) == (type(driver).__name__ == "PycudaDriver")
    if graph is not None:
        driver.replay(graph, device.stream)
        assert device.get(address, 1, np.uint32) == 2


@pytest.mark.gpu
def test_a_failed_capture_leaves_the_stream_usable():
    def refuse():
        raise CudaError("not capturable")

    pytest.importorskip("cuda.bindings")
    driver = open_driver(0, "cuda-bindings")
    with driver.active(), ExitStack() as owner:
        stream = driver.create_stream(owner)
        assert driver.capture(refuse, stream, owner) is None
        driver.finish_stream(stream)


@pytest.mark.gpu
def test_a_gpu_that_is_not_there_is_named():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(CudaError, match="no GPU cuda:99"):
        open_driver(99, "cuda-bindings")


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_no_gpu_is_one_line():
    with pytest.raises(CudaError, match=r"no NVIDIA GPU is usable.*--device cpu"):
        open_driver()


def test_bad_choices_are_named(monkeypatch):
    assert (gpu_index("cuda"), gpu_index("cuda:3")) == (0, 3)
    with pytest.raises(DemfiError, match="cuda:N"):
        gpu_index("gpu")
    monkeypatch.setenv("DEMFI_CUDA_DRIVER", "cupy")
    with pytest.raises(DemfiError, match="cuda-bindings or pycuda"):
        open_driver()
    monkeypatch.setenv("DEMFI_CUDA_DRIVER", "pycuda")
    monkeypatch.setitem(sys.modules, "pycuda", None)
    with pytest.raises(CudaError, match="`pycuda` extra"):
        open_driver()


@pytest.mark.skipif(has_gpu() or sys.platform != "linux", reason="stands in for a Linux GPU")
def test_the_gpu_tests_pass_through_the_real_cuda_bindings_over_a_stub_library():
    """This checks every call's name, arguments and results against the installed bindings. It says nothing of a GPU."""
    here = Path(__file__).parent
    stub = shared_library("libcuda.so.1", (here / "libcuda.cpp").read_text())
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", "-k", "not pycuda", here]
    environment = {**os.environ, "LD_LIBRARY_PATH": str(stub.parent)}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed" in result.stdout and "skipped" not in result.stdout
