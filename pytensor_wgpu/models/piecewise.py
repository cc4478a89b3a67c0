"""An encoding of numbers that helps dense layers with tables."""

from __future__ import annotations

from .. import nn
from ..core import Tensor
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.creation import arange
from ..core.ops.joining import cat
from ..errors import ArgumentError, ShapeError


class PiecewiseLinear(nn.Module):
    """Adds, for each number, how much of it lies in each of some bins, so that the next layer can bend.

    The `bins` have equal widths, from `-bound` to `bound`. For the bin from a to b, the new value is
    `clamp(x, a, b) - clamp(0, a, b)`. `(..., C)` becomes `(..., C + C * bins)`, with the input itself first.
    It has no weights, and suits standardised inputs.
    """

    def __init__(self, bins: int = 8, bound: float = 2.0) -> None:
        super().__init__()
        if not bound > 0:
            raise ArgumentError(f"PiecewiseLinear: bound must be above 0, got {bound}")
        self.bins, self.bound = as_int("PiecewiseLinear", "bins", bins, 1), bound

    def forward(self, input: Tensor) -> Tensor:
        expect_floats("PiecewiseLinear", input)
        if not input.ndim:
            raise ShapeError("PiecewiseLinear: expected (..., C), got a single number")
        width = 2 * self.bound / self.bins
        starts = arange(self.bins, dtype=input.dtype, device=input.device) * width - self.bound
        parts = (input.unsqueeze(-1) - starts).clamp(0, width) - (-starts).clamp(0, width)
        return cat([input, parts.flatten(-2)], -1)
