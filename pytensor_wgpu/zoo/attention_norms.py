"""Standardising a series `(B, variables, time)` by statistics that attention weighs."""

from __future__ import annotations

from ..core import Tensor
from ..core.ops.joining import cat
from .blocks.attention import attend, show
from .blocks.feed_forward import learned
from .entries import entry
from .layer import Layer

WithStatistics = Tensor | tuple[Tensor, Tensor, Tensor]


@entry("CNeuronAttentNorm", "norm", period=4, variables=3, inputs=[(2, 3, 8)])
class AttentionNorm(Layer):
    """Standardises each period of a series, and learns how much each moment of a period counts.

    `(B, variables, T)` to the same shape, where `period` divides T. The weights a are a softmax of a learned
    table `(variables, period)` that starts at zero, and are the map. For each variable and period:

        mean = sum(a * x),  std = sqrt(sum(a * (x - mean)²) + eps),  y = (x - mean) / std

    With `return_stats` it also gives mean and std, each `(B, variables, T / period)`.
    """

    takes = {"x": "B, variables, T"}

    def __init__(self, period: int, variables: int, eps: float = 1e-5) -> None:
        self.require(eps > 0, f"eps must be above 0, got {eps}")
        self.scores = learned(variables, period, std=0)

    def forward(self, x: Tensor, return_stats: bool = False) -> WithStatistics:
        length = x.shape[-1]
        self.require_shape(length % self.period == 0, f"period={self.period} must divide the length {length}")
        a = show(self, self.scores.softmax(-1).expand(len(x), -1, -1)).unsqueeze(2)
        periods = x.unflatten(-1, (-1, self.period))
        mean = (a * periods).sum(-1)
        centred = periods - mean.unsqueeze(-1)
        std = ((a * centred.square()).sum(-1) + self.eps).sqrt()
        y = (centred / std.unsqueeze(-1)).flatten(2)
        return (y, mean, std) if return_stats else y


@entry("CNeuronSAttentNorm", "norm", inputs=[(2, 4, 6)])
class SpatialAttentionNorm(Layer):
    """Standardises each variable, at each time, against the variables whose series resemble its own.

    `(B, V, T)` to the same shape, with no parameters. With `return_stats` it also gives mean and std.

        A = softmax(scale * x @ x.T),  mean = A @ x,  std = sqrt(A @ x² - mean² + eps)
        y = (x - mean) / std

    `scale` is `1 / T` unless given: at the original's 1, a long series attends only to itself. The original
    also picks a row of A by time, which fits only if T = V.
    """

    takes = {"x": "B, V, T"}

    def __init__(self, eps: float = 1e-5, scale: float | None = None) -> None:
        self.require(eps > 0, f"eps must be above 0, got {eps}")

    def forward(self, x: Tensor, return_stats: bool = False) -> WithStatistics:
        scale = 1 / x.shape[-1] if self.scale is None else self.scale
        level = x.detach().mean(1, keepdim=True)  # taken out first, or the variance would drown in rounding
        series, centred = x.unsqueeze(1), x - level
        moments = attend(self, series, series, cat([centred, centred.square()], -1).unsqueeze(1), scale=scale)
        mean, mean_square = moments.squeeze(1).chunk(2, -1)
        std = ((mean_square - mean.square()).clamp(min=0) + self.eps).sqrt()
        y = (centred - mean) / std
        return (y, mean + level, std) if return_stats else y
