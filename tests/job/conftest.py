import logging

import pytest


@pytest.fixture
def notes(caplog):
    """What the user is told."""
    caplog.set_level(logging.INFO, "demfi")
    return caplog
