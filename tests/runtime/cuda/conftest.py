import runpy
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from demfi.runtime.cuda.select import open_driver
from tests.runtime.cuda.pycuda_standin import pycuda_over
from tests.runtime.cuda.standin import StandInDriver


class Device:
    """An active driver with one stream, and blocking transfers."""

    def __init__(self, driver, owner):
        self.driver, self.owner = driver, owner
        self.stream = driver.create_stream(owner)

    def put(self, array):
        address = self.driver.allocate(array.nbytes, self.owner)
        array = np.ascontiguousarray(array)
        self.driver.upload(address, array, self.stream)
        self.driver.finish_stream(self.stream)
        return address

    def get(self, address, shape, dtype):
        array = np.empty(shape, dtype)
        self.driver.download(array, address, self.stream)
        self.driver.finish_stream(self.stream)
        return array


REAL = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda-bindings", "pycuda")]


@pytest.fixture(params=["stand-in", "pycuda-stand-in", *REAL])
def driver(request, monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    if request.param == "stand-in":
        return StandInDriver()
    if request.param == "pycuda-stand-in":
        monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=pycuda_over(StandInDriver())))
        return runpy.run_module("demfi.runtime.cuda.pycuda_driver")["PycudaDriver"](index=0)
    if request.param == "pycuda":
        pytest.importorskip("pycuda.driver")
    return open_driver(0, request.param)


@pytest.fixture
def device(driver):
    with driver.active(), ExitStack() as owner:
        yield Device(driver, owner)
