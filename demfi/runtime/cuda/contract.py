"""The flow reversal's source and its launches, as a bundle hands them to a program that has no demfi."""

from importlib import resources

from demfi.bundle.gpu_files import KernelArgument, KernelLaunch, LaunchContract
from demfi.runtime.cuda.kernels import THREADS, reversal_scratch_bytes


def _launch(kernel: str, threads_per_pixel: int, *pointers: str) -> KernelLaunch:
    values = (
        KernelArgument("height", "int32"),
        KernelArgument("width", "int32"),
        KernelArgument("full_scale", "float32"),
    )
    arguments = (*(KernelArgument(name, "pointer") for name in pointers), *values)
    return KernelLaunch(
        kernel=kernel, threads_per_pixel=threads_per_pixel, threads_per_block=THREADS, arguments=arguments
    )


REVERSAL = LaunchContract(
    file="reversal.cu",
    stage="align",
    compiler_options=("--fmad=false",),
    pixels_of="flows",
    scratch_bytes_per_pixel=reversal_scratch_bytes((1, 1)),
    full_scale="2 ** (62 - floor(log2(height * width)))",
    launches=(_launch("splat", 2, "flows", "t", "scratch"), _launch("resolve", 1, "scratch", "t", "flows_t")),
)


def reversal_source() -> bytes:
    """With the same line ends on every system."""
    return (resources.files("demfi.runtime.cuda") / REVERSAL.file).read_text(encoding="utf-8").encode()
