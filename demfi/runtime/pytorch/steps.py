"""Runs functions over named tensors: compiled if wanted, and on a GPU replayed as CUDA graphs."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from demfi.runtime.pytorch.numerics import is_out_of_memory

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensors]


class Recorder(Protocol):
    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns a call that repeats the kernels of `work`, on the same addresses. Recording runs nothing."""

    def reset(self) -> None:
        """Free the memory of the recordings, which have been dropped."""


class CudaRecorder:
    """The graphs share one pool. That is safe in any order, because all that outlives a graph is outside the pool."""

    def __init__(self, *, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        # Other threads may use the GPU meanwhile, as NVENC does.
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            work()
        return graph.replay

    def reset(self) -> None:
        torch.cuda.empty_cache()
        self._pool = torch.cuda.graph_pool_handle()


class Steps:
    """Holds the tensors of one frame size. With a recorder, each stays at one address until `clear`."""

    def __init__(self, *, compiler: str | None = None, recorder: Recorder | None = None) -> None:
        self.tensors: Tensors = {}
        self.compiler = compiler
        """A `torch.compile` backend."""
        self._recorder = recorder
        self._warm: dict[Hashable, Function] = {}
        self._outputs: dict[Hashable, list[str]] = {}
        self._replays: dict[Hashable, Callable[[], None]] = {}

    def put(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            if self._recorder is None:
                self.tensors[name] = value
            elif name in self.tensors:
                self.tensors[name].copy_(value)
            else:
                self.tensors[name] = value.clone()  # It may be a view of another step's tensor.

    def run(self, key: Hashable, function: Function, inputs: Sequence[str]) -> Tensors:
        """Store what `function` makes of these tensors, and return it. Only a `key`'s first function counts."""
        given = {name: self.tensors[name] for name in inputs}

        def work() -> None:
            self.put(self._warm[key](given))

        if key not in self._warm:
            # A first run cannot be recorded, and must not need its memory on top of the recordings'.
            self._drop_replays()
            self._outputs[key] = list(self._warm_up(key, function, given))
        elif self._recorder is None:
            work()
        else:
            if key not in self._replays:
                self._replays[key] = self._recorder.record(work)
            self._replays[key]()
        return {name: self.tensors[name] for name in self._outputs[key]}

    def snapshot(self, values: Tensors) -> Tensors:
        """The same values, safe from later steps."""
        return {name: value.clone() for name, value in values.items()} if self._recorder else values

    def clear(self) -> None:
        self.tensors.clear()
        self._warm.clear()
        self._drop_replays()

    def _drop_replays(self) -> None:
        self._replays.clear()
        if self._recorder:
            self._recorder.reset()

    def _warm_up(self, key: Hashable, function: Function, given: Tensors) -> Tensors:
        if self.compiler:
            compiled = partial(_with_room, torch.compile(function, backend=self.compiler, dynamic=False))
            try:
                self.put(outputs := compiled(given))
                self._warm[key] = compiled
                return outputs
            except torch._dynamo.exc.TorchDynamoException as error:
                if is_out_of_memory(error):
                    raise
                log.warning("torch.compile failed (%s); going on without it", str(error).strip().partition("\n")[0])
                self.compiler = None
        self.put(outputs := function(given))
        self._warm[key] = function
        return outputs


def _with_room(compiled: Function, given: Tensors) -> Tensors:
    """Each size and kind of pass is compiled apart, and after eight PyTorch would quietly stop compiling."""
    with torch._dynamo.config.patch(recompile_limit=64):
        return compiled(given)
