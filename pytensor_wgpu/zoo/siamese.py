"""Pre-norm and post-norm at once."""

from __future__ import annotations

import math

from .. import nn
from ..core import Tensor
from .blocks.banks import Bank, FieldParams, bank_of
from .blocks.feed_forward import learned, norm
from .entries import entry
from .layer import Layer
from .per_token import PerTokenFeedForward


class _RunMixer(Layer):
    """Mixes the tokens inside each of `runs` runs, and then the runs, by a matrix of low rank."""

    def __init__(self, dim: int, tokens: int, runs: int, bank: Bank | None) -> None:
        self.size, rank = tokens // runs, math.ceil(runs / 4)
        self.within = FieldParams(runs, self.size**2, bank, self.size**-0.5)
        self.spread, self.gather = learned(runs, rank, std=rank**-0.5), learned(rank, runs, std=runs**-0.5)
        options = bank._asdict() if bank else {"candidates": None}
        self.feed_forward = PerTokenFeedForward(dim, tokens, gated=True, residual_norm=False, **options)

    def forward(self, u: Tensor) -> Tensor:
        local = self.within().view(self.runs, self.size, self.size) @ u.unflatten(1, (self.runs, self.size))
        mixed = self.spread @ (self.gather @ local.flatten(2))
        return self.feed_forward(u + norm(mixed.view(u.shape)))


@entry("CNeuronSiameseNorm", "norm", inputs=[(2, 6, 8), (2, 6, 8)], dim=8, tokens=6)
class SiameseNormBlock(Layer):
    """One sublayer feeds two streams: one is normalised after each block, and the other never.

    x and y, both `(B, tokens, dim)`, give the next x and y. In a first block, y is x.

        o = f(x + LN(y)),  x = LN(x + o),  y = y + o

    A last block takes `merge`, and gives the one tensor `x + LN(y)`. f is `sublayer`, any module that keeps
    the shape. By default it cuts the tokens into `runs` runs, about the square root of their count, mixes the
    tokens of each and then the runs by learned matrices to m, and gives a gated
    `PerTokenFeedForward(u + LN(m))`.
    """

    takes = {"x": "B, tokens, dim", "y": "B, tokens, dim"}

    def __init__(
        self,
        dim: int,
        tokens: int,
        runs: int | None = None,
        merge: bool = False,
        sublayer: nn.Module | None = None,
        embed_dim: int = 4,
        candidates: int | None = 4,
        top_k: int = 2,
    ) -> None:
        self.runs = runs or max(n for n in range(1, math.isqrt(tokens) + 1) if tokens % n == 0)
        self.require_divides("runs", "tokens")
        self.sublayer = _RunMixer(dim, tokens, self.runs, bank_of(self)) if sublayer is None else sublayer

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        y = x if y is None else y
        o = self.sublayer(x + norm(y))
        self.require_shape(o.shape == x.shape, f"the sublayer must keep the shape {x.shape}, got {o.shape}")
        x, y = norm(x + o), y + o
        return x + norm(y) if self.merge else (x, y)
