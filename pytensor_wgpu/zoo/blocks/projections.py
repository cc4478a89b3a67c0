"""Maps of `(B, tokens, in_dim)` that may spike, or have weights for each run of tokens."""

from __future__ import annotations

from typing import NamedTuple

from ... import functional as F
from ... import nn
from ...core import Tensor
from ..layer import Layer
from .feed_forward import TokenBatchNorm, VariableLinear
from .spikes import Spike


class _RunLinear(VariableLinear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.unflatten(1, (self.variables, -1))).flatten(1, 2)


def _linear(in_dim: int, out_dim: int, runs: int) -> nn.Module:
    return nn.Linear(in_dim, out_dim) if runs == 1 else _RunLinear(runs, in_dim, out_dim, axis=3)


class Projections(NamedTuple):
    """Makes `Lin(x)`, or if `spiking`, `BN(Lin(Spike(x)))`. Each of `runs` runs of tokens has its own."""

    spiking: bool
    max_batch: int

    def __call__(self, tokens: int, in_dim: int, out_dim: int, runs: int = 1) -> nn.Module:
        linear = _linear(in_dim, out_dim, runs)
        if not self.spiking:
            return linear
        return nn.Sequential(Spike((tokens, in_dim), self.max_batch), linear, TokenBatchNorm(out_dim))


class GatedLinear(Layer):
    """`silu(Lin(x)) * Lin'(x)`."""

    def __init__(self, in_dim: int, out_dim: int, runs: int = 1) -> None:
        self.both = _linear(in_dim, 2 * out_dim, runs)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.both(x).chunk(2, -1)
        return F.silu(gate) * value
