"""Restore frames as they arrive from a camera, and measure the latency.

    python examples/live_stream.py VIDEO [FACTOR]

The network looks two frames ahead. So a frame's results come two frame intervals after it (67 ms at 30 frames a
second), plus the time to compute them.
"""

import statistics
import sys
import time
from collections import deque
from pathlib import Path

import av

import demfi

path, factor = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 2
arrivals = deque()


def camera():
    """Plays a file no faster than real time. Replace it with anything that yields RGB frames."""
    with path.open("rb") as file, av.open(file) as video:
        interval = 1 / float(video.streams.video[0].guessed_rate)
        for frame in video.decode(video=0):
            time.sleep(max(0, arrivals[-1] + interval - time.monotonic()) if arrivals else 0)
            arrivals.append(time.monotonic())
            yield frame.to_ndarray(format="rgb24")


latencies, behind = deque(maxlen=1000), 0
with demfi.load() as net:
    # Without live=True a GPU waits for one more frame, so that it can work ahead.
    for index, _frame in enumerate(net.stream(camera(), factor, live=True)):
        # Show or send the frame here.
        if index % factor == 0:
            latencies.append(time.monotonic() - arrivals.popleft())
            behind = max(behind, len(arrivals))

    print(f"{index + 1} frames out, with {net.info}")
    print(f"latency: {behind} input frames, and {1000 * statistics.median(latencies):.0f} ms with the computing")
