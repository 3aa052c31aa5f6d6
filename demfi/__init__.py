"""Blurry low-frame-rate video in, sharp high-frame-rate video out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demfi.errors import DemfiError, OutOfMemory
    from demfi.job.process import process
    from demfi.loading.load import load
    from demfi.runtime.restorer import Restorer
    from demfi.runtime.session import LiveFrame, Session
else:
    # Imported on first use, so that `import demfi.anything` costs only what that module needs.
    _HOMES = {
        "DemfiError": "errors",
        "LiveFrame": "runtime.session",
        "OutOfMemory": "errors",
        "Restorer": "runtime.restorer",
        "Session": "runtime.session",
        "load": "loading.load",
        "process": "job.process",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'demfi' has no attribute {name!r}")
        return getattr(import_module(f"demfi.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = ["DemfiError", "LiveFrame", "OutOfMemory", "Restorer", "Session", "load", "process"]
