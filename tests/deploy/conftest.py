from tests.runtime.tensorrt.conftest import empty_cache, fake  # noqa: F401
