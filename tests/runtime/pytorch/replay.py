"""What a CUDA graph does, on the CPU: it repeats kernels on fixed addresses, and none of the Python around them."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

NOT_CAPTURABLE = ("_local_scalar_dense", "lift_fresh", "nonzero")
"""Reading a value on the host, and copying one from it."""


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket.__name__ not in NOT_CAPTURABLE, f"a CUDA graph cannot hold {func}"
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result


class TapeRecorder:
    def __init__(self):
        self.recordings = self.replays = 0

    def record(self, work):
        self.recordings += 1
        with Tape() as tape:
            work()

        def replay():
            self.replays += 1
            for func, args, kwargs, result in tape.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor):
                        old.copy_(new)

        return replay

    def reset(self):
        pass
