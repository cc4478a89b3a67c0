"""Fixed codes for positions and other counts."""

from __future__ import annotations

import math

from ...core import Tensor
from ...core.ops.creation import arange
from ...core.ops.joining import stack


def sinusoids(positions: Tensor, width: int, base: float = 10_000.0) -> Tensor:
    """`(...)` to `(..., width)`: `sin(p / base^(2i / width))` at 2i, and the cosine at 2i + 1."""
    rates = (arange(0, width, 2, device=positions.device) * (-math.log(base) / width)).exp()
    angles = positions.unsqueeze(-1) * rates
    return stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :width]
