"""The project's own sample footage: a small street, drawn and moved by this file. Needs no PyTorch."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

STRIDE = 8
EXPOSURE = 7
"""Sharp frames in one blurry frame: a 315 degree shutter."""

WIDTH, HEIGHT = 1280, 720
"""The drawing's own units. Frames of any size show the same view."""

PAN = 22
"""Of those units, from one blurry frame to the next."""


@cache
def _street() -> Image.Image:
    """Twice as wide as the view, with the same picture in both halves, so that a pan can go on for ever."""
    random = np.random.default_rng(7)
    sky = np.linspace((96, 150, 214), (232, 222, 204), HEIGHT)[:, None].repeat(WIDTH, axis=1)
    picture = Image.fromarray(sky.astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    font = ImageFont.load_default(46)
    for number, sign in enumerate(("BOOKS", "CAFE", "HOTEL", "RADIO", "FRUIT")):
        left, top = number * WIDTH // 5, int(random.integers(70, 230))
        wall = tuple(int(level) for level in random.integers((120, 80, 60), (215, 170, 150)))
        draw.rectangle((left + 6, top, left + 248, 560), fill=wall, outline=(60, 48, 44), width=4)
        for y in range(top + 26, 380, 74):
            for x in range(left + 30, left + 220, 70):
                glass = (250, 226, 150) if random.random() < 0.3 else (44, 62, 84)
                draw.rectangle((x, y, x + 44, y + 48), fill=glass, outline=(236, 232, 222), width=5)
        draw.rectangle((left + 24, 436, left + 230, 500), fill=(34, 44, 52))
        draw.text((left + 127, 468), sign, font=font, anchor="mm", fill=(250, 244, 226), stroke_width=1)
    draw.rectangle((0, 560, WIDTH, HEIGHT), fill=(84, 84, 90))
    for x in range(0, WIDTH, 160):
        draw.rectangle((x, 662, x + 84, 674), fill=(230, 228, 216))
    grain = Image.fromarray(random.normal(0, 5, (HEIGHT // 8, WIDTH // 8)).astype(np.float32))
    grained = np.asarray(picture) + np.asarray(grain.resize(picture.size, Image.Resampling.BICUBIC))[..., None]
    return Image.fromarray(np.tile(grained.clip(0, 255).astype(np.uint8), (1, 2, 1)))


@cache
def _bus() -> Image.Image:
    picture = Image.new("RGBA", (WIDTH, HEIGHT), (196, 44, 40, 0))
    draw = ImageDraw.Draw(picture)
    draw.rounded_rectangle((380, 410, 900, 630), 34, fill=(196, 44, 40, 255))
    for x in range(408, 860, 96):
        draw.rounded_rectangle((x, 434, x + 78, 504), 10, fill=(196, 224, 238, 255))
    draw.text((640, 552), "DeMFI 240", font=ImageFont.load_default(64), anchor="mm", fill="white", stroke_width=1)
    for x in (480, 800):
        draw.ellipse((x - 40, 596, x + 40, 676), fill=(200, 200, 200, 255), outline=(24, 24, 26, 255), width=20)
    return picture


def sharp_frame(width: int, height: int, time: Fraction) -> np.ndarray:
    """The true RGB frame at `time`, counted in intervals between blurry frames."""
    pan = float(time) * PAN % WIDTH
    frame = _street().resize((width, height), Image.Resampling.BICUBIC, (pan, 0, pan + WIDTH, HEIGHT))
    shift = 150 * np.sin(float(time) / 7 - 1) * width / WIDTH
    bus = _sized_bus(width, height).transform(
        (width, height), Image.Transform.AFFINE, (1, 0, -shift, 0, 1, 0), Image.Resampling.BILINEAR
    )
    frame.paste(bus, mask=bus)
    return np.asarray(frame)


@cache
def _sized_bus(width: int, height: int) -> Image.Image:
    return _bus().resize((width, height), Image.Resampling.LANCZOS)


def sharp_frames(width: int, height: int, count: int) -> Iterator[np.ndarray]:
    """The truth for `count` blurry frames at x8."""
    return (sharp_frame(width, height, Fraction(step, STRIDE)) for step in range(count * STRIDE))


def blurry_frames(width: int, height: int, count: int) -> list[np.ndarray]:
    """What a camera would have recorded: uint8 RGB frames."""
    frames = []
    for number in range(count):
        times = (number + Fraction(step - EXPOSURE // 2, STRIDE) for step in range(EXPOSURE))
        total = sum((sharp_frame(width, height, time) for time in times), np.zeros((), np.float32))
        frames.append(np.rint(total / EXPOSURE).astype(np.uint8))
    return frames
