"""Moving scenes rendered from layers of photos, with exact frames at any time and exact flows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

COARSE = 4
"""Paths are smooth, so they are worked out on a grid this much coarser than the frame."""


@dataclass(frozen=True, kw_only=True)
class Course:
    """A quantity that changes with time, counted in frame intervals: a drift, a bend and a few tremors."""

    velocity: Tensor
    acceleration: Tensor
    tremors: Tensor
    frequencies: Tensor
    phases: Tensor

    @classmethod
    def draw(cls, random: np.random.Generator, *, speeds: list[float], unrest: float) -> "Course":
        """One value for each of `speeds`. With an `unrest` of 0 it changes at a constant rate."""
        count, scale = len(speeds), np.array(speeds)
        frequencies = np.exp(random.uniform(np.log(0.8), np.log(9), (4, count)))
        values = {
            "velocity": scale * random.normal(size=count),
            "acceleration": scale * unrest * 0.3 * random.normal(size=count),
            "tremors": scale * unrest * 0.7 * random.normal(size=(4, count)) / frequencies**1.4,
            "frequencies": frequencies,
            "phases": random.uniform(0, 2 * np.pi, (4, count)),
        }
        return cls(**{name: torch.tensor(value, dtype=torch.float32) for name, value in values.items()})

    def at(self, times: Tensor) -> Tensor:
        time = times[:, None] - 0.5
        tremor = (self.tremors * torch.sin(self.frequencies * time[:, None] + self.phases)).sum(dim=1)
        return self.velocity * time + self.acceleration * time**2 / 2 + tremor


class Pose:
    """Shift, rotation and zoom about a centre. Points are complex numbers, x + iy, shaped (times, h, w)."""

    def __init__(self, random: np.random.Generator, *, centre: complex, speed: float, turn: float, unrest: float):
        self.centre = centre
        self.course = Course.draw(random, speeds=[speed, 0.7 * speed, 0.5 * turn, turn], unrest=unrest)

    def _at(self, times: Tensor) -> tuple[Tensor, Tensor]:
        x, y, zoom, angle = self.course.at(times)[..., None, None].unbind(1)
        return self.centre + torch.complex(x, y), torch.exp(torch.complex(zoom, angle))

    def inward(self, points: Tensor, times: Tensor) -> Tensor:
        shift, spin = self._at(times)
        return (points - shift) / spin

    def outward(self, points: Tensor, times: Tensor) -> Tensor:
        shift, spin = self._at(times)
        return points * spin + shift


class Bending:
    """Waves through a layer, for parallax, cloth and limbs. Each shears along one axis, so it inverts exactly."""

    def __init__(self, random: np.random.Generator, *, speed: float, wavelength: float, unrest: float):
        self.axes = [complex(np.exp(1j * angle)) for angle in random.uniform(0, 2 * np.pi, 3)]
        self.numbers = 2 * np.pi / (wavelength * random.uniform(0.7, 2, 3))
        self.phases = random.uniform(0, 2 * np.pi, 3)
        self.course = Course.draw(random, speeds=[speed] * 3, unrest=unrest)

    def apply(self, points: Tensor, times: Tensor, *, undo: bool = False) -> Tensor:
        heights = self.course.at(times)[..., None, None]
        for wave in (2, 1, 0) if undo else (0, 1, 2):
            across = (points / self.axes[wave]).imag
            shear = heights[:, wave] * torch.sin(self.numbers[wave] * across + self.phases[wave]) * self.axes[wave]
            points = points - shear if undo else points + shear
        return points


@dataclass(frozen=True, kw_only=True)
class Layer:
    texture: Tensor
    """(3 or 4, T, T) from 0 to 255. A fourth channel is the signed distance to the outline, in pixels."""
    extent: complex
    """Where the texture's right edge is, from its centre: its size and angle in the scene."""
    poses: tuple[Pose, ...]
    """The camera's, then any of its own."""
    bending: Bending

    def inward(self, points: Tensor, times: Tensor) -> Tensor:
        for pose in self.poses:
            points = pose.inward(points, times)
        return self.bending.apply(points, times)

    def outward(self, points: Tensor, times: Tensor) -> Tensor:
        points = self.bending.apply(points, times, undo=True)
        for pose in reversed(self.poses):
            points = pose.outward(points, times)
        return points

    def look(self, grid: Tensor) -> tuple[Tensor, Tensor | None]:
        """Colour and opacity at `grid`, (times, 2, h, w) in the texture's coordinates from -1 to 1."""
        texture = self.texture.expand(len(grid), -1, -1, -1)
        solid = len(self.texture) == 3
        seen = F.grid_sample(
            texture, grid.permute(0, 2, 3, 1), padding_mode="reflection" if solid else "border", align_corners=False
        )
        return seen[:, :3], None if solid else (seen[:, 3:] + 0.5).clamp_(0, 1)

    def grid(self, points: Tensor, times: Tensor) -> Tensor:
        return torch.view_as_real(self.inward(points, times) / self.extent).permute(0, 3, 1, 2)


def outline(random: np.random.Generator, radius: float) -> Tensor:
    """Signed distance, in pixels, to a body with limbs, over a texture that reaches `radius` from its centre."""
    side = torch.linspace(-1, 1, 64)
    points = torch.complex(side[None].expand(64, -1), side[:, None].expand(-1, 64))
    distance = torch.full((64, 64), -2.0)
    start = 0j
    for _ in range(random.integers(1, 6)):
        end = complex(*random.uniform(-0.55, 0.55, 2))
        along = ((points - start) / (end - start)).real.clamp(0, 1)
        thickness = np.exp(random.uniform(np.log(0.04), np.log(0.38)))
        distance = torch.maximum(distance, thickness - (points - start - along * (end - start)).abs())
        start = end if random.random() < 0.6 else start
    ragged = torch.tensor(random.normal(0, random.uniform(0, 0.025), (1, 1, 16, 16)), dtype=torch.float32)
    distance = distance + F.interpolate(ragged, size=64, mode="bicubic")[0, 0]
    distance[[0, -1]], distance[:, [0, -1]] = -0.2, -0.2
    return distance * radius * random.uniform(0.5, 1)


class RenderedScene:
    """A background and up to four occluders, seen by a moving camera. Time 0 is B0's, and time 1 is B1's."""

    def __init__(
        self, random: np.random.Generator, pick_photo: Callable[[], Tensor], *, size: int, max_speed: float
    ) -> None:
        self.size = size

        def log_uniform(low: float, high: float) -> float:
            return float(np.exp(random.uniform(np.log(low), np.log(high))))

        speed = 0.0 if random.random() < 0.25 else log_uniform(max_speed / 40, max_speed / 2)
        unrest = log_uniform(0.02, 1.0)
        camera = Pose(
            random, centre=size * (0.5 + 0.5j), speed=speed, turn=speed / size * log_uniform(0.03, 0.4), unrest=unrest
        )
        parallax = speed * log_uniform(0.01, 0.25)
        density = random.uniform(0.7, 2.0)
        self.layers = [
            Layer(
                texture=self._texture(random, pick_photo(), round(2 * size * density), halve=density > 1.3),
                extent=size * np.exp(1j * random.normal(0, 0.1)),
                poses=(camera,),
                bending=Bending(random, speed=parallax, wavelength=2 * size, unrest=unrest),
            )
        ]
        for _ in range(random.choice(5, p=[0.25, 0.2, 0.25, 0.2, 0.1]) if speed else random.integers(1, 5)):
            radius = size * log_uniform(0.2, 0.9)
            speed, unrest = log_uniform(max_speed / 30, max_speed / 1.5), log_uniform(0.1, 1.5)
            centre = complex(*random.uniform(-0.45, 0.45, 2) * size)
            side = round(2 * radius * random.uniform(0.7, 2))
            colours = self._texture(random, pick_photo(), side, halve=True)
            distance = F.interpolate(outline(random, radius)[None, None], size=colours.shape[1:], mode="bilinear")[0]
            turn = min(speed / radius * log_uniform(0.1, 1), 0.3)
            self.layers.append(
                Layer(
                    texture=torch.cat([colours, distance]),
                    extent=radius * np.exp(1j * random.uniform(0, 2 * np.pi)),
                    poses=(camera, Pose(random, centre=centre, speed=speed, turn=turn, unrest=unrest)),
                    bending=Bending(
                        random, speed=min(speed * log_uniform(0.03, 0.6), radius / 8), wavelength=2 * radius, unrest=1
                    ),
                )
            )

    @staticmethod
    def _texture(random: np.random.Generator, photo: Tensor, side: int, *, halve: bool) -> Tensor:
        """A square from the photo. With `halve`, it is often shrunk, as footage that was scaled down is."""
        cut = min(2 * side if halve and random.random() < 0.6 else side, *photo.shape[1:])
        top, left = (random.integers(length - cut + 1) for length in photo.shape[1:])
        square = photo[None, :, top : top + cut, left : left + cut].float()
        return F.interpolate(square, size=side, mode="bilinear", antialias=True)[0]

    def _points(self, coordinates: Tensor) -> Tensor:
        count = len(coordinates)
        return torch.complex(coordinates[None].expand(count, -1), coordinates[:, None].expand(-1, count))[None]

    def frames(self, times: Tensor) -> Tensor:
        """(times, 3, size, size), from 0 to 255."""
        points = self._points(torch.linspace(0, self.size - 1, self.size // COARSE))
        picture = torch.empty(0)
        for layer in self.layers:
            grid = F.interpolate(
                layer.grid(points, times).contiguous(), size=self.size, mode="bilinear", align_corners=True
            )
            colour, opacity = layer.look(grid)
            picture = colour if opacity is None else picture.lerp_(colour, opacity)
        return picture

    def flow(self, start: float, end: float) -> Tensor:
        """(2, size / 4, size / 4): where what is visible at `start` has gone by `end`, in pixels of the frame."""
        points = self._points(torch.arange(self.size // COARSE) * COARSE + (COARSE - 1) / 2)
        times = torch.tensor([start])
        flow = torch.empty(0)
        for layer in self.layers:
            moved = layer.outward(layer.inward(points, times), torch.tensor([end])) - points
            own = torch.view_as_real(moved[0]).permute(2, 0, 1)
            _, opacity = layer.look(layer.grid(points, times))
            flow = own if opacity is None else torch.where(opacity[0] > 0.5, own, flow)
        return flow
