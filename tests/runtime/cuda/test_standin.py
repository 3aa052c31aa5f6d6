"""The stand-in is worth something only if it catches these mistakes."""

from contextlib import ExitStack

import numpy as np
import pytest

from tests.runtime.cuda.standin import StandInDriver


@pytest.fixture
def rig():
    driver, owner = StandInDriver(), ExitStack()
    with driver.active():
        yield driver, owner, driver.allocate(64, owner), driver.create_stream(owner)


def test_two_streams_without_an_event(rig):
    driver, owner, address, stream = rig
    driver.fill(address, 1, 16, stream)
    with pytest.raises(AssertionError, match="race"):
        driver.download(np.empty(16, np.uint32), address, driver.create_stream(owner))


def test_reading_a_download_early(rig):
    driver, owner, address, stream = rig
    host = driver.allocate_pinned(64, owner)
    driver.fill(address, 0, 16, stream)
    driver.download(host, address, stream)
    assert host.all()
    driver.finish_stream(stream)
    assert not host.any()


def test_changing_an_upload_early(rig):
    driver, owner, address, stream = rig
    host = driver.allocate_pinned(64, owner)
    driver.upload(address, host, stream)
    host[0] = 1
    with pytest.raises(AssertionError, match="race"):
        driver.finish_stream(stream)


def test_going_out_of_bounds(rig):
    driver, owner, address, stream = rig
    with pytest.raises(AssertionError, match="out of bounds"):
        driver.fill(address, 0, 17, stream)
    frame = driver.allocate(18, owner)
    driver.fill(frame, 0, 4, stream)
    with pytest.raises(AssertionError, match="out of bounds"):
        driver.launch("pack", 1, 6, [*np.uint64([frame, address]), *np.int32([1, 2, 3, 2, 3])], stream)


def test_freeing_memory_in_use(rig):
    driver, owner, address, stream = rig
    driver.fill(address, 0, 16, stream)
    with pytest.raises(AssertionError, match="in use"):
        owner.close()
