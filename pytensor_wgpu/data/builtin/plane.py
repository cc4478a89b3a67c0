"""Patterns of points in the square from -EXTENT to EXTENT. Each gives (N, 2) points and their targets."""

from __future__ import annotations

import numpy as np

from ..draws import Draws

EXTENT = 6.0
Pattern = tuple[np.ndarray, np.ndarray]


def _polar(radius: np.ndarray | float, angle: np.ndarray) -> np.ndarray:
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)


def _anywhere(draws: Draws, size: int) -> np.ndarray:
    return 10 * draws.uniform(size, 2) - 5


def circle(draws: Draws, size: int) -> Pattern:
    outside, (along, turn) = np.arange(size) % 2, draws.uniform(2, size)
    return _polar(np.where(outside, 3.5 + 1.5 * along, 2.5 * np.sqrt(along)), 2 * np.pi * turn), outside


def xor(draws: Draws, size: int) -> Pattern:
    points = 0.94 * _anywhere(draws, size)
    points += np.copysign(0.3, points)
    return points, (points[:, 0] * points[:, 1] < 0).astype(int)


def spiral(draws: Draws, size: int) -> Pattern:
    arm, along = np.arange(size) % 2, draws.uniform(size)
    return _polar(0.5 + 4.8 * along, 3 * np.pi * along + np.pi * arm), arm


def moons(draws: Draws, size: int) -> Pattern:
    lower = np.arange(size) % 2
    upper = _polar(3.3, np.pi * draws.uniform(size)) - [1.65, 0.8]
    return np.where(lower[:, None], -upper, upper), lower


def blobs(draws: Draws, size: int) -> Pattern:
    blob = np.arange(size) % 3
    return _polar(3.0, np.pi / 2 + 2 * np.pi / 3 * blob) + 0.8 * draws.normal(size, 2), blob


def slope(draws: Draws, size: int) -> Pattern:
    points = _anywhere(draws, size)
    return points, points.sum(1) / 10


def hills(draws: Draws, size: int) -> Pattern:
    points = _anywhere(draws, size)
    return points, np.sin(0.6 * points[:, 0]) * np.cos(0.6 * points[:, 1])


CLASSIFICATION = {"spiral": spiral, "circle": circle, "xor": xor, "moons": moons, "blobs": blobs}
REGRESSION = {"slope": slope, "hills": hills}
