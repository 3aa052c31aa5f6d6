"""Chooses between the two CUDA drivers."""

import importlib.util
import os
import re

from demfi.errors import DemfiError
from demfi.runtime.cuda.driver import CudaError, Driver


def gpu_index(device: str) -> int:
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", device)):
        raise DemfiError(f"the device is {device!r}; use cuda or cuda:N")
    return int(match[1] or 0)


def open_driver(index: int = 0, name: str | None = None) -> Driver:
    """Opens GPU `index` through `name`, or else $DEMFI_CUDA_DRIVER: cuda-bindings (the default) or pycuda."""
    name = name or os.environ.get("DEMFI_CUDA_DRIVER") or "cuda-bindings"
    if name == "pycuda":
        if not importlib.util.find_spec("pycuda"):
            raise CudaError(
                "pycuda is not installed; install demfi with the `pycuda` extra, or unset DEMFI_CUDA_DRIVER"
            )
        from demfi.runtime.cuda.pycuda_driver import PycudaDriver

        return PycudaDriver(index=index)
    if name != "cuda-bindings":
        raise DemfiError(f"DEMFI_CUDA_DRIVER is {name!r}; use cuda-bindings or pycuda")
    try:
        from demfi.runtime.cuda.bindings_driver import BindingsDriver
    except ModuleNotFoundError:
        raise CudaError(
            "cuda-bindings is not installed, and exists only for Linux and Windows; use --device cpu"
        ) from None
    return BindingsDriver(index=index)
