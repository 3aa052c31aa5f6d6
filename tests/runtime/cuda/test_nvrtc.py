import pytest

from demfi.runtime.cuda.driver import CudaError
from demfi.runtime.cuda.kernels import KERNELS, kernel_source
from demfi.runtime.cuda.nvrtc import compile_source

pytest.importorskip("cuda.bindings.nvrtc")


@pytest.mark.parametrize("capability", [75, 90, 120])
def test_the_kernels_compile_to_machine_code(capability):
    image = compile_source(kernel_source(), capability)
    assert image.startswith(b"\x7fELF")
    assert all(f".text.{name}\0".encode() in image for name in KERNELS)


def test_a_gpu_newer_than_nvrtc_gets_ptx_whose_only_atomics_are_integer_sums():
    ptx = compile_source(kernel_source(), 990)
    assert ptx.endswith(b"\0")
    assert {word[-7:] for word in ptx.split() if word.startswith((b"atom.", b"red."))} == {b"add.u64"}
    assert b".local" not in ptx


def test_an_old_gpu_and_bad_source_get_one_line():
    with pytest.raises(CudaError, match=r"compute capability 3\.5"):
        compile_source(kernel_source(), 35)
    with pytest.raises(CudaError, match="undeclared_name") as caught:
        compile_source("__global__ void f() { undeclared_name(); }", 89)
    assert "\n" not in str(caught.value)
