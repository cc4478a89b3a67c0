"""Draws pictures of shaded objects on textured backgrounds.

It uses only arithmetic and square roots, which every platform rounds alike. So a seed gives the same bytes
everywhere, and a run's data are still its own in a browser.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..draws import Draws

SIDE = 128  # pixels
_MARCHES, _TOUCH = 14, 0.03  # steps along each ray, and the distance at which it has met the surface
_PLACES = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE
_X, _Y = _PLACES[None, :], _PLACES[:, None]


def _length(*parts: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(each * each for each in parts))


# Each shape is the distance from a point to its surface, or less. It lies within 1 of the origin.


def _ball(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return _length(x, y, z) - 0.8


def _cone(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.maximum(0.91 * _length(x, z) - 0.41 * (y + 1), y - 0.65)


def _cube(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(abs(x), abs(y)), abs(z)) - 0.57


def _ring(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return _length(_length(x, y) - 0.7, z) - 0.25


def _noise(draws: Draws, rows: int, columns: int) -> np.ndarray:
    """(SIDE, SIDE) from 0 to 1, smooth between the knots of a grid."""
    values = draws.uniform(rows + 1, columns + 1).astype(np.float32)
    for count in (rows, columns):
        share, knot = np.modf(_PLACES * count)
        share, before = (share * share * (3 - 2 * share))[:, None], knot.astype(int)
        values = (values[before] * (1 - share) + values[before + 1] * share).T
    return values


# Each texture is (SIDE, SIDE): from 0 for its dark colour to 1 for its light one.


def _grass(draws: Draws) -> np.ndarray:
    return 0.65 * _noise(draws, 14, 70) + 0.35 * _noise(draws, 5, 5)


def _sand(draws: Draws) -> np.ndarray:
    return 0.55 * _noise(draws, 80, 80) + 0.45 * _noise(draws, 6, 3)


def _bricks(draws: Draws) -> np.ndarray:
    courses, across, down, slope = draws.uniform(4).tolist()
    height, course = np.modf((_Y + 1 + down + 0.2 * (slope - 0.5) * _X) * (7 + 4 * courses))
    length = np.modf((_X + across) * (3 + 2 * courses) + course / 2)[0]
    return np.where((height < 0.16) | (length < 0.07), 1, 0.45 * _noise(draws, 24, 16))


def _water(draws: Draws) -> np.ndarray:
    ripples = 1 - abs(2 * _noise(draws, 20, 5) - 1)
    return 0.7 * ripples * ripples * ripples + 0.3 * _noise(draws, 4, 3)


_Shape = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_SHAPES: dict[str, _Shape] = {"ball": _ball, "cone": _cone, "cube": _cube, "ring": _ring}
_TEXTURES = {
    "grass": (_grass, (20, 60, 15), (135, 185, 70)),
    "sand": (_sand, (150, 115, 65), (245, 225, 175)),
    "bricks": (_bricks, (125, 45, 30), (205, 190, 175)),
    "water": (_water, (10, 60, 125), (140, 205, 235)),
}
CLASSES, BACKGROUNDS = tuple(_SHAPES), tuple(_TEXTURES)  # with a shortcut, they go together in this order


class Scene(NamedTuple):
    """`pixels` is uint8 (SIDE, SIDE, 3). `cover` is (SIDE, SIDE), and true where the object is."""

    pixels: np.ndarray
    label: int
    background: int
    cover: np.ndarray


def scene(draws: Draws, number: int, shortcut: float = 0.0) -> Scene:
    """The classes take turns by `number`, and each meets the backgrounds in turn.

    `shortcut` is the chance that the class gets its own background instead. It changes no object.
    """
    turn, label = divmod(number, len(CLASSES))
    chance, size, across, down, tint, *others, texture_seed = draws.uniform(14).tolist()
    colour, light, pose = others[:3], others[3:5], others[5:]
    background = label if chance < shortcut else (label + turn + 1) % len(BACKGROUNDS)
    texture, *ends = _TEXTURES[BACKGROUNDS[background]]
    dark, bright = np.array(ends, np.float32)[..., None, None] * (0.8 + 0.3 * tint)
    picture = dark + (bright - dark) * texture(Draws(int(texture_seed * 2**24)))

    radius = 0.19 + 0.09 * size
    room = 0.86 - 2 * radius  # an encoder crops the edges
    x, y = (_X - 0.5 - room * (across - 0.5)) / radius, (_Y - 0.5 - room * (down - 0.5)) / radius
    lamp = _unit([2 * light[0] - 1, -0.4 - 0.6 * light[1], -1.0])
    picture *= (0.25 + 0.75 * _length(x + 0.3 * lamp[0], y + 0.3 * lamp[1])).clip(0.55, 1)  # its shadow
    cover, facing = _surface(_SHAPES[CLASSES[label]], x, y, _axes(pose), lamp)
    lit = facing.clip(0, 1)
    gloss = (8 * lit - 7).clip(0, 1)
    paint = np.array([40 + 215 * each / (max(colour) + 1e-6) for each in colour], np.float32)[:, None]
    picture[:, cover] = paint * (0.3 + 0.7 * lit) + 50 * gloss * gloss
    return Scene(np.moveaxis(picture.clip(0, 255).astype(np.uint8), 0, -1), label, background, cover)


def _unit(vector: list[float]) -> list[float]:
    length = float(_length(*np.array(vector)))
    return [each / length for each in vector]


def _axes(pose: list[float]) -> list[list[float]]:
    """A rotation, from a quaternion. It stops short of showing a ring's edge, or only a cone's base."""
    w, a, b, c = _unit([1.0, 0.7 * pose[0] - 0.35, 0.7 * pose[1] - 0.35, 1.4 * pose[2] - 0.7])
    return [
        [1 - 2 * (b * b + c * c), 2 * (a * b - c * w), 2 * (a * c + b * w)],
        [2 * (a * b + c * w), 1 - 2 * (a * a + c * c), 2 * (b * c - a * w)],
        [2 * (a * c - b * w), 2 * (b * c + a * w), 1 - 2 * (a * a + b * b)],
    ]


def _surface(
    shape: _Shape, x: np.ndarray, y: np.ndarray, axes: list[list[float]], lamp: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """By sphere tracing: which pixels show the shape, and for those the cosine of its normal and the lamp."""
    cover = x * x + y * y < 1
    x, y = (np.broadcast_to(each, cover.shape)[cover] for each in (x, y))
    right, below, ahead = np.array(axes, np.float32).T[..., None]
    points = right * x + below * y - ahead * np.sqrt(1 - (x * x + y * y))
    for _ in range(_MARCHES):
        points += ahead * shape(*points)
    distance = shape(*points)
    is_met = distance < _TOUCH
    cover[cover.copy()] = is_met
    nudge = 0.01 * (right * lamp[0] + below * lamp[1] + ahead * lamp[2])
    return cover, (shape(*(points[:, is_met] + nudge)) - distance[is_met]) / 0.01
