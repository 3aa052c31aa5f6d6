"""Restorers that cost nothing, for testing all that surrounds the network. As a program, it is `demfi` with one."""

import os
import signal
import sys
import time
from collections import deque
from dataclasses import replace

import numpy as np

from demfi.job.process import process
from demfi.runtime.backend import BackendInfo


class CrossFade:
    """Leaves input frames as they are, and mixes the two around each new one."""

    info = BackendInfo(backend="onnxruntime", device="cpu", precision="fp32", boosts=0, model_hash="0" * 64)

    def __init__(self, choice=None):
        self.tile = choice and choice.tile
        self.made = 0
        if choice and choice.backend != "auto":
            self.info = replace(self.info, backend=choice.backend)

    def between(self, frames, t):
        if t == 0:
            return frames[1]
        return (frames[1] * np.float32(1 - t) + frames[2] * np.float32(t) + np.float32(0.5)).astype(frames[1].dtype)

    def shot(self, items):
        window = deque(maxlen=4)

        def push(item):
            window.extend([item] if window else [item, item])
            for t in window[1][1] if len(window) == 4 else ():
                self.made += 1
                yield self.between([frame for frame, _ in window], t)

        for item in items:
            yield from push(item)
        for _ in range(2):
            yield from push((window[-1][0], []))

    def prepare(self, width, height):
        pass

    def tile_for(self, width, height):
        return self.tile

    def memory_for(self, width, height):
        return 1000 * width * height

    def close(self):
        pass


class Hold(CrossFade):
    """Repeats each frame, for files that are too large to mix quickly."""

    def between(self, frames, t):
        return frames[1]


class FourFrames(CrossFade):
    """Every result depends on the whole window and on the tile, so that a wrong context shows."""

    def between(self, frames, t):
        outer = (frames[0].astype(int) + frames[3]) // 8 + (self.tile[0] // 32 if self.tile else 0)
        return (super().between(frames, t) // 2 + outer).astype(frames[1].dtype)


class Stopped(BaseException):
    """Stands for Ctrl-C, which pytest keeps for itself."""


def stop_at(frames):
    def progress(status):
        if status.stage == "restoring" and status.done >= frames:
            raise Stopped

    return progress


def run(src, dst, restorer=None, **options):
    process(src, dst, restorer=restorer or CrossFade(), **options)
    return dst


class Stalls(FourFrames):
    """Hangs at frame number $STALL, so that a test can kill it at a known place."""

    def between(self, frames, t):
        if str(self.made) == os.environ.get("STALL"):
            print("stalled", file=sys.stderr, flush=True)
            time.sleep(60)
        return super().between(frames, t)


if __name__ == "__main__":
    from demfi.cli.app import main
    from demfi.loading import load as models

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it as ignored.
    models.load = lambda **choice: Stalls()
    main()
