"""A test card: moving texture with detail at every scale, right to the edges, where footage is often smooth."""

import numpy as np

_WAVES = 24
_MOTION_PX = (2.3, -1.4)


def card_frames(width: int, height: int, count: int = 4) -> list[np.ndarray]:
    """Frames in uint8, always the same: a drifting background, and a square that moves against it."""
    random = np.random.default_rng(0)
    wavelengths = np.geomspace(4, 160, _WAVES)
    angles = np.arange(_WAVES) * np.pi * (3 - 5**0.5)
    phases = random.uniform(0, 2 * np.pi, _WAVES)
    colours = (random.uniform(0.3, 1, (3, 1, _WAVES)) * 0.07).astype(np.float32)

    def texture(dx: float, dy: float) -> np.ndarray:
        across = 2 * np.pi * np.outer(np.cos(angles) / wavelengths, np.arange(width) - dx)
        down = 2 * np.pi * np.outer(np.arange(height) - dy, np.sin(angles) / wavelengths) + phases
        # sin(a + b), expanded, sums all the waves in one product of matrices.
        rows = np.concatenate([colours * np.sin(down), colours * np.cos(down)], axis=2)
        return 0.5 + (rows @ np.concatenate([np.cos(across), np.sin(across)])).transpose(1, 2, 0)

    frames = []
    for index in range(count):
        frame = texture(_MOTION_PX[0] * index, _MOTION_PX[1] * index)
        side = min(width, height) // 3
        left = max(width // 2 - 3 * index, 0)
        square = np.s_[side : 2 * side, left : left + side]
        frame[square] = texture(500 - 3 * index, 300)[square][..., ::-1]
        frames.append(np.ascontiguousarray(np.rint(255 * frame.clip(0, 1)), np.uint8))
    return frames
