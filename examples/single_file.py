"""Run the single-file graph in plain ONNX Runtime. This does not import demfi.

demfi export --single-file --out bundle
python examples/single_file.py bundle/model.onnx 1.png 2.png 3.png 4.png > between-2-and-3.png
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image

model, *images = sys.argv[1:]
frames = np.concatenate([Image.open(image).convert("RGB") for image in images], axis=2)  # (H, W, 12), in time order
height, width = frames.shape[:2]
padded = np.pad(frames, [(0, -height % 32), (0, -width % 32), (0, 0)], mode="reflect")

session = onnxruntime.InferenceSession(model)
s0, st, s1 = session.run(
    ["s0", "st", "s1"],
    {"frames": padded.transpose(2, 0, 1)[None].astype(np.float32) / 255, "t": np.full((1, 1, 1, 1), 0.5, np.float32)},
)

picture = st[0, :, :height, :width].transpose(1, 2, 0).clip(0, 1)
Image.fromarray(np.rint(picture * 255).astype(np.uint8)).save(sys.stdout.buffer, "PNG")
