"""The machine's arithmetic peak: the best of several large products. This module imports PyTorch."""

import time
import timeit

import torch

from demfi.runtime import host

REPEATS = 8


def measure_peak(device: str, threads: int | None) -> dict[str, float]:
    """Multiply-adds a second, by precision. FP32 is without TF32, as the backends run it."""
    torch.set_num_threads(threads or host.cpu_count())
    if device == "cpu":
        return {"fp32": max(_rate(device, torch.float32, 2048), _cpu_convolution_rate())}
    with torch.cuda.device(device):
        return {"fp32": _rate(device, torch.float32, 8192), "fp16": _rate(device, torch.float16, 8192)}


def _cpu_convolution_rate() -> float:
    """On AMD processors, PyTorch's matrix product reaches only about half of what its convolution does."""
    images, kernels = (
        torch.randn(shape).contiguous(memory_format=torch.channels_last)
        for shape in ((4, 128, 98, 98), (128, 128, 3, 3))
    )
    seconds = min(timeit.repeat(lambda: torch.conv2d(images, kernels), number=1, repeat=REPEATS))
    return 4 * 96 * 96 * kernels.numel() / seconds


def _rate(device: str, dtype: torch.dtype, side: int) -> float:
    # Random values, since zeros draw less power and can run faster than real data.
    first, second, product = torch.randn(3, side, side, device=device, dtype=dtype)

    def seconds() -> float:
        if device == "cpu":
            began = time.perf_counter()
            torch.matmul(first, second, out=product)
            return time.perf_counter() - began
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        torch.matmul(first, second, out=product)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    return side**3 / min(seconds() for _ in range(REPEATS))
