"""The stages at one frame size, with every tensor between them on the device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate

import numpy as np

from demfi.bundle.tensors import Size, TensorSpec, round_up
from demfi.errors import DemfiError
from demfi.runtime.backend import LastDeblurred, Pixels, Window
from demfi.runtime.cuda.driver import Driver
from demfi.runtime.cuda.kernels import Kernels, reversal_scratch_bytes
from demfi.runtime.tensorrt.engine import Engine

ALIGNMENT = 256


class StageChain:
    """One buffer for each tensor name, shared by every step that uses the name.

    The steps (the engines and `align`) run one after another on `stream`, so they also share one scratch buffer.
    """

    def __init__(
        self,
        *,
        engines: Mapping[str, Engine],
        size: Size,
        driver: Driver,
        kernels: Kernels,
        stream: int,
        owner: ExitStack,
    ) -> None:
        self.engines, self.size, self.stream = engines, size, stream
        self._driver, self._kernels = driver, kernels
        self._owner = owner.enter_context(ExitStack())  # For what is allocated later.
        self.specs = {spec.name: spec for engine in engines.values() for spec in (*engine.inputs, *engine.outputs)}
        flows = self.specs["flows"].shape_at(*size)
        self._flow_size = (flows[3], flows[2])
        self.specs["t"] = TensorSpec("t", "float32", (1, 1, 1, 1))
        self.specs["flows_t"] = TensorSpec("flows_t", "float32", flows)

        sizes = {name: round_up(spec.bytes_at(*size), ALIGNMENT) for name, spec in self.specs.items()}
        needs = [reversal_scratch_bytes(self._flow_size), *(engine.scratch_bytes for engine in engines.values())]
        scratch_bytes = round_up(max(needs), ALIGNMENT)
        self.size_bytes = scratch_bytes + sum(sizes.values())
        self._scratch = driver.allocate(scratch_bytes, owner)
        # What `deblur` gives lies in one block for each middle frame, and it writes straight into the second.
        per_frame = self.outputs_of("deblur") if "deblur" in engines else []
        *offsets, self._block_bytes = accumulate((sizes[name] for name in per_frame), initial=0)
        self._blocks = [driver.allocate(self._block_bytes, owner) for _ in range(2 if per_frame else 0)]
        self._spare_blocks: dict[tuple[int, int], int] = {}
        self._deblurred = LastDeblurred[int]()
        self.addresses = {
            f"{name}{suffix}": self._blocks[block] + offset
            for name, offset in zip(per_frame, offsets, strict=True)
            for suffix, block in (("", 1), ("0", 0), ("1", 1))
        }
        self.addresses |= {name: driver.allocate(sizes[name], owner) for name in sizes if name not in self.addresses}

        owner.callback(driver.finish_stream, stream)  # Even if a warm-up fails, nothing is freed while in use.
        for name, size_bytes in sizes.items():
            driver.fill(self.addresses[name], 0, size_bytes // 4, stream)
        for engine in engines.values():
            engine.bind(self.addresses, scratch=self._scratch, scratch_bytes=scratch_bytes)
            engine.warm_up(stream, owner)

    def encode(self, window: Window, send: Callable[[Sequence[Pixels]], None]) -> None:
        """Queue all of a window's work that does not depend on t. `send` puts frames into `frames`."""
        if "deblur" not in self.engines:
            send(window.frames)
            self.enqueue("encode-tile" if window.tile and "encode-tile" in self.engines else "encode")
            return
        first, second = self._blocks
        if (kept := self._deblurred.take(window)) is None:
            send(window.frames[:3])
            self.enqueue("deblur")
        self._copy_block(kept or second, first)
        send(window.frames[1:])
        self.enqueue("deblur")
        if window.lane not in self._spare_blocks:
            self._spare_blocks[window.lane] = self._driver.allocate(self._block_bytes, self._owner)
            self._owner.callback(self._driver.finish_stream, self.stream)
        self._copy_block(second, self._spare_blocks[window.lane])
        self._deblurred.keep(window, self._spare_blocks[window.lane])
        self.enqueue("encode")

    def _copy_block(self, source: int, target: int) -> None:
        self._kernels.copy(source=source, target=target, size_bytes=self._block_bytes, stream=self.stream)

    def set_time(self, t: float) -> None:
        """A fill carries its value with it, so no host buffer has to outlive the call."""
        self._driver.fill(self.addresses["t"], int(np.float32(t).view(np.uint32)), 1, self.stream)

    def enqueue(self, step: str) -> None:
        if step == "align" and step not in self.engines:
            tensors = {name: self.addresses[name] for name in ("flows", "t", "flows_t")}
            self._kernels.reverse(**tensors, scratch=self._scratch, size=self._flow_size, stream=self.stream)
        else:
            self.engines[step].enqueue(self.stream)

    def synthesizer(self, *, ends: bool) -> str:
        """The step that gives St, and with `ends` also S0 and S1."""
        return "synthesize-st" if not ends and "synthesize-st" in self.engines else "synthesize"

    def inputs_of(self, step: str) -> list[str]:
        return ["flows", "t"] if step == "align" else [spec.name for spec in self.engines[step].inputs]

    def outputs_of(self, step: str) -> list[str]:
        return ["flows_t"] if step == "align" else [spec.name for spec in self.engines[step].outputs]

    def write(self, name: str, values: np.ndarray) -> None:
        """From the host, and waits. Streams of frames go through `transfers` instead."""
        spec = self.specs[name]
        if values.shape != spec.shape_at(*self.size):
            raise DemfiError(f"`{name}` has shape {values.shape}; these engines take {spec.shape_at(*self.size)}")
        values = np.ascontiguousarray(values, spec.dtype)
        self._driver.upload(self.addresses[name], values, self.stream)
        self._driver.finish_stream(self.stream)

    def read(self, name: str) -> np.ndarray:
        """To the host, as float32, and waits."""
        spec = self.specs[name]
        values = np.empty(spec.shape_at(*self.size), spec.dtype)
        self._driver.download(values, self.addresses[name], self.stream)
        self._driver.finish_stream(self.stream)
        return values.astype(np.float32, copy=False)
