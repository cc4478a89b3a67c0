"""Positions as rotations."""

from __future__ import annotations

import numpy as np

from ..core import Tensor
from ..core.ops.creation import tensor
from ..core.ops.joining import stack
from .entries import entry
from .layer import Layer


@entry("CNeuronRoPE", "relative", dim=6)
class RotaryEmbedding(Layer):
    """Turns pairs of features by angles that grow with the position, so that dot products see only distances.

    `(B, V, N, dim)` or `(B, N, dim)` to the same shape, with no parameters. V may count variables or heads.
    Adjacent features form the pairs, and positions n count from 0.

        t = n * base ** (-2 * i / dim)
        y[2i], y[2i + 1] = x[2i] * cos(t) - x[2i + 1] * sin(t),  x[2i] * sin(t) + x[2i + 1] * cos(t)
    """

    takes = {"x": "B, V, N, dim | B, N, dim"}

    def __init__(self, dim: int, base: float = 10000.0) -> None:
        self.require(dim % 2 == 0, f"dim must be even, got {dim}")
        self.require(base > 0, f"base must be above 0, got {base}")

    def forward(self, x: Tensor) -> Tensor:
        # Constants, made in float64: a late position's angle has too few digits left in float32.
        angles = np.outer(np.arange(x.shape[-2]), self.base ** -(np.arange(0, self.dim, 2) / self.dim))
        cos, sin = (tensor(each, device=x.device) for each in (np.cos(angles), np.sin(angles)))
        first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
        return stack([first * cos - second * sin, first * sin + second * cos], -1).flatten(-2)
