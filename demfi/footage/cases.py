"""Generated scenes that trouble frame interpolation: overlays, fences, fades and small fast objects.

Each is a function of time in frames, so the true picture between two frames is known. Needs no PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, FRAMES = 256, 160, 6
MARGIN = 128
"""How far a texture reaches beyond the view, on every side."""

Texture = Callable[[np.random.Generator], np.ndarray]
Region = tuple[slice, slice]


@dataclass(frozen=True, kw_only=True)
class Case:
    picture: Callable[[float], np.ndarray]
    """HxWx3 RGB uint8."""
    region: Region = np.s_[:, :]
    """The part that matters, and is scored."""


def clouds(random: np.random.Generator) -> np.ndarray:
    """Noise with detail at every scale, as in a photograph."""
    height, width = HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 0.02
    grey, *tints = np.fft.irfft2(np.fft.rfft2(random.normal(size=(4, height, width))) / frequency**1.5)
    picture = grey[..., None] + 0.4 * np.dstack(tints)
    return (115 + 32 * (picture - picture.mean()) / picture.std()).clip(0, 255).astype(np.uint8)


def shards(random: np.random.Generator) -> np.ndarray:
    """Flat triangles, as in a cartoon."""
    picture = Image.new("RGB", (WIDTH + 2 * MARGIN, HEIGHT + 2 * MARGIN), (100, 120, 90))
    draw = ImageDraw.Draw(picture)
    for _ in range(2500):
        corners = random.uniform(0, picture.size) + random.normal(0, 14, (3, 2))
        colour = random.integers(55, 165) + random.integers(-35, 35, 3)
        draw.polygon(corners.ravel().tolist(), tuple(colour.tolist()))
    return np.array(picture)


def _view(texture: np.ndarray, shift: complex = 0) -> np.ndarray:
    left, top = MARGIN + round(shift.real), MARGIN + round(shift.imag)
    return texture[top : top + HEIGHT, left : left + WIDTH].copy()


def _over_a_pan(texture: np.ndarray, velocity: complex, overlay: Image.Image, region: Region) -> Case:
    def picture(time: float) -> np.ndarray:
        behind = Image.fromarray(_view(texture, velocity * time))
        behind.paste(overlay, mask=overlay)
        return np.array(behind)

    return Case(picture=picture, region=region)


def subtitle(texture: Texture, random: np.random.Generator, speed: int) -> Case:
    overlay = Image.new("RGBA", (WIDTH, HEIGHT), (250, 245, 220, 0))
    font = ImageFont.load_default(int(random.integers(14, 20)))
    ImageDraw.Draw(overlay).text((WIDTH // 2, 120), "Home 3 - 1 Away  87:45", (250, 245, 220), font, "mm")
    return _over_a_pan(texture(random), speed + 2j, overlay, np.s_[106:134, 24:-24])


def letterbox(texture: Texture, random: np.random.Generator, speed: int) -> Case:
    overlay, depth = Image.new("RGBA", (WIDTH, HEIGHT), "black"), int(random.integers(15, 27))
    overlay.paste((0, 0, 0, 0), (0, depth, WIDTH, HEIGHT - depth))
    return _over_a_pan(texture(random), speed * 1j, overlay, np.s_[depth - 12 : depth + 12, :])


def fence(texture: Texture, random: np.random.Generator, speed: int) -> Case:
    bars = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    bars[:, np.arange(WIDTH) % (speed + random.integers(5, 12)) < 3] = [int(random.choice([25, 225]))] * 3 + [255]
    return _over_a_pan(texture(random), -speed, Image.fromarray(bars), np.s_[:, :])


def ball(texture: Texture, random: np.random.Generator, speed: int) -> Case:
    """It moves three times as fast as the other scenes, over a still background."""
    behind, radius = _view(texture(random)), random.uniform(3, 6)
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]

    def picture(time: float) -> np.ndarray:
        distance = np.hypot(columns - 16 - 3 * speed * time, rows - 70 - 4 * time)
        cover = (radius + 0.5 - distance).clip(0, 1)[..., None]
        return np.rint(behind + cover * (np.array([245, 235, 70]) - behind)).astype(np.uint8)

    return Case(picture=picture, region=np.s_[64:96, :])


def _blend(first: np.ndarray, second: np.ndarray, frames: int) -> Case:
    return Case(picture=lambda time: np.rint(first + time / frames * (second - first.astype(float))).astype(np.uint8))


def fade(texture: Texture, random: np.random.Generator, speed: int) -> Case:
    still = _view(texture(random))
    return _blend(still, np.zeros_like(still), max(FRAMES, 100 // speed))


def dissolve(texture: Texture, random: np.random.Generator, speed: int) -> Case:
    return _blend(_view(texture(random)), _view(texture(random)), max(FRAMES, 100 // speed))


KINDS = (subtitle, letterbox, fence, ball, fade, dissolve)
