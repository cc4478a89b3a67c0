"""An encoding of numbers that helps dense layers with tables."""

from __future__ import annotations

from .. import nn
from ..core import Tensor
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.creation import arange
from ..core.ops.joining import cat
from ..errors import ArgumentError, ShapeError
from ..nn.parameter import blank


class PiecewiseLinear(nn.Module):
    """Adds, for each number, how much of it lies in each of some bins, so that the next layer can bend.

    The `bins` have equal widths, from `-bound` to `bound`, which suits standardised inputs. For the bin from
    a to b, the new value is `weight[c] * (clamp(x[c], a, b) - clamp(0, a, b))`. The weight starts at 1, and
    learns how much each input bends. `(..., C)` becomes `(..., C + C * bins)`, with the input itself first.
    """

    def __init__(self, in_features: int, bins: int = 8, bound: float = 2.0) -> None:
        super().__init__()
        if not bound > 0:
            raise ArgumentError(f"PiecewiseLinear: bound must be above 0, got {bound}")
        self.bins, self.bound = as_int("PiecewiseLinear", "bins", bins, 1), bound
        self.in_features = as_int("PiecewiseLinear", "in_features", in_features, 1)
        self.weight = blank(in_features)
        nn.init.ones_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        expect_floats("PiecewiseLinear", input)
        if input.shape[-1:] != (self.in_features,):
            raise ShapeError(f"PiecewiseLinear: expected (..., {self.in_features}), got {input.shape}")
        width = 2 * self.bound / self.bins
        starts = arange(self.bins, dtype=input.dtype, device=input.device) * width - self.bound
        parts = (input.unsqueeze(-1) - starts).clamp(0, width) - (-starts).clamp(0, width)
        return cat([input, (parts * self.weight.unsqueeze(-1)).flatten(-2)], -1)
