from tests.train.conftest import data, tiny_weights  # noqa: F401
