import dataclasses

from tests.conftest import TINY_LITE
from tests.runtime.tensorrt.conftest import empty_cache, fake  # noqa: F401

TINY_LITE2 = dataclasses.replace(TINY_LITE, architecture="lite2")
