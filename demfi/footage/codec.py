"""What H.264 makes of a few frames."""

import io
from collections.abc import Sequence

import numpy as np


def through_h264(frames: Sequence[np.ndarray], crf: int) -> list[np.ndarray]:
    """HxWx3 RGB uint8 frames, with even sides, after 4:2:0 coding at this quality."""
    import av

    stored = io.BytesIO()
    with av.open(stored, "w", "matroska") as container:
        stream = container.add_stream("libx264", 30, {"crf": str(crf), "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode(None))
    with av.open(io.BytesIO(stored.getvalue()), "r") as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
