"""Random drawings to train on: overlays that stay in front of a moving picture, and flat cartoon textures."""

import math
import string
from functools import lru_cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

Colour = tuple[int, ...]
LETTERS = list(string.ascii_letters + string.ascii_uppercase + 2 * string.digits + "      :./-")

_font = lru_cache(ImageFont.load_default)


def draw_overlay(random: np.random.Generator, size: int) -> Tensor:
    """(4, size, size) in [0, 1]: colours multiplied by their opacity, and the opacity."""
    scale = int(random.choice([1, 2]))  # Drawn larger and shrunk, its edges are smooth.
    canvas = Image.new("RGBA", (scale * size, scale * size))
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = "1"
    kinds = (_text, _lines, _panel, _fence, _letterbox)
    for kind in random.choice(len(kinds), random.integers(1, 3), p=[0.42, 0.12, 0.12, 0.24, 0.1]):
        kinds[kind](draw, random, scale * size, scale)
    return torch.from_numpy(np.array(canvas.convert("RGBa").reduce(scale))).permute(2, 0, 1) / 255


def draw_cartoon(random: np.random.Generator, size: int) -> Tensor:
    """(3, size, size) uint8: flat shapes, sometimes with outlines and writing."""
    base, spread = random.uniform(40, 215, 3), random.uniform(15, 70)
    canvas = Image.new("RGB", (size, size), tuple(int(level) for level in base))
    draw = ImageDraw.Draw(canvas)
    largest, outline = _log_uniform(random, 25, 120), (20, 20, 20) if random.random() < 0.3 else None
    for _ in range(round(random.uniform(0.5, 8) * (size / largest) ** 2)):
        corner = random.uniform(-largest / 2, size, 2)
        colour = (base + random.normal(0, spread) + random.normal(0, spread / 2, 3)).clip(0, 255)
        shape = draw.ellipse if random.random() < 0.5 else draw.rectangle
        shape((*corner, *(corner + random.uniform(4, largest, 2))), tuple(int(level) for level in colour), outline)
    for _ in range(random.choice([0, 0, 8])):
        _text(draw, random, size, 1)
    return torch.from_numpy(np.array(canvas)).permute(2, 0, 1)


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _colour(random: np.random.Generator) -> Colour:
    choices = ([255] * 3, [random.integers(190, 256)] * 3, [random.integers(40)] * 3, random.integers(256, size=3))
    return (*(int(level) for level in choices[random.integers(len(choices))]), 255)


def _text(draw: ImageDraw.ImageDraw, random: np.random.Generator, size: int, scale: int) -> None:
    height, colour = round(scale * _log_uniform(random, 9, 48)), _colour(random)
    stroke = int(random.choice([0, 0, 0, 1, 2])) * scale
    edge = (0, 0, 0, 255) if random.random() < 0.6 else colour
    words = "\n".join("".join(random.choice(LETTERS, random.integers(3, 18))) for _ in range(random.integers(1, 4)))
    place = (random.uniform(-0.2, 0.5) * size, random.uniform(-0.1, 0.8) * size)
    draw.text(place, words, colour, _font(height), stroke_width=stroke, stroke_fill=edge)


def _lines(draw: ImageDraw.ImageDraw, random: np.random.Generator, size: int, scale: int) -> None:
    colour, width = _colour(random), int(random.integers(1, 4)) * scale
    for _ in range(random.integers(1, 5)):
        (left, right), (top, bottom) = np.sort(random.integers(size, size=(2, 2))).tolist()
        if random.random() < 0.4:
            (draw.ellipse if random.random() < 0.5 else draw.rectangle)((left, top, right, bottom), None, colour, width)
        else:
            draw.line((left, top, *[(right, top), (left, bottom), (right, bottom)][random.integers(3)]), colour, width)


def _panel(draw: ImageDraw.ImageDraw, random: np.random.Generator, size: int, scale: int) -> None:
    corner = random.uniform(-0.2, 0.8, 2) * size
    shape = draw.ellipse if random.random() < 0.25 else draw.rectangle
    shape((*corner, *(corner + random.uniform(0.06, (0.8, 0.4)) * size)), _colour(random))
    if random.random() < 0.7:
        words, height = "".join(random.choice(LETTERS, 8)), scale * int(random.integers(9, 22))
        draw.text((corner[0] + 3, corner[1] + 3), words, _colour(random), _font(height))


def _fence(draw: ImageDraw.ImageDraw, random: np.random.Generator, size: int, scale: int) -> None:
    period, colour = round(scale * _log_uniform(random, 7, 48)), _colour(random)
    width = max(scale, round(period * random.uniform(0.05, 0.36)))
    angle = random.choice([0, math.pi / 2, random.uniform(0, math.pi)])
    for turn in range(random.choice([1, 1, 1, 2])):
        along = np.exp(1j * (angle + turn * math.pi / 2))
        for offset in range(int(random.integers(period)) - size, size, period):
            ends = [size * (0.5 + 0.5j) + along * (reach + 1j * offset) for reach in (-size, size)]
            draw.line([(round(end.real), round(end.imag)) for end in ends], colour, width)


def _letterbox(draw: ImageDraw.ImageDraw, random: np.random.Generator, size: int, scale: int) -> None:
    depth, black = int(random.integers(3, size // 3)), (*[int(random.choice([0, 0, 16]))] * 3, 255)
    bars = [(0, 0, size, depth), (0, size - depth, size, size), (0, 0, depth, size), (size - depth, 0, size, size)]
    for bar in [[0], [1], [2], [3], [0, 1], [2, 3]][random.integers(6)]:
        draw.rectangle(bars[bar], black)
