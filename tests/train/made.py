"""Small generated footage and photos."""

import numpy as np
from PIL import Image


def texture(seed, width, height):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def pan(count, *, seed=0, width=64, height=48):
    """A texture that moves left by one pixel a frame."""
    wide = texture(seed, width + count, height)
    return np.stack([wide[:, start : start + width] for start in range(count)])


def write_lossless(path, frames):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 240)
        coder = stream.codec_context
        coder.height, coder.width, coder.pix_fmt = *frames[0].shape[:2], "bgr0"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode(None))
    return path


def blurred(frames, centre):
    return frames[centre - 5 : centre + 6].mean(axis=0).round().astype(np.uint8)


def write_scene(root, split, name, frames, *, digits=5):
    """In the authors' layout: frames count from 1, and a blurry one has its centre's name."""
    sharp, blurry = root / split / name, root / f"{split}_blur" / name
    sharp.mkdir(parents=True)
    blurry.mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(sharp / f"{index + 1:0{digits}}.png")
    for centre in range(5, len(frames) - 5, 8):
        Image.fromarray(blurred(frames, centre)).save(blurry / f"{centre + 1:0{digits}}.png")
