"""Attention whose queries depend on the time of day, or of any other cycle."""

from __future__ import annotations

from .. import functional as F
from ..core import Tensor
from ..core.ops.creation import arange
from ..core.ops.random import randint, randn
from ..ir.dtypes import int32
from .blocks.attention import Attention
from .blocks.feed_forward import FeedForward, learned, norm
from .entries import entry
from .layer import Layer


@entry(
    "CNeuronTQMHA",
    "timeseries",
    inputs=lambda: (randn(2, 3, 8), randint(1000, (2,))),
    dim=8,
    tokens=3,
    period=4,
)
class TemporalQueryAttention(Layer):
    """Takes its queries from a learned bank, by the phase of a cycle, and only keys and values from the data.

    x `(B, tokens, dim)` and an integer `time` `(B,)` give `(B, tokens, dim)`. Usually a token is one
    variable's last `dim` steps. Without `time`, every sample is at time 0. The bank starts at zero.

        phase = time // step % period,  h = LN(x + Attn(bank[phase], x)),  y = LN(h + FFN(h))

    The bank is `(period, tokens, dim)`. With `cyclic` it is the paper's, `dim` times smaller: a table
    `(period, tokens)`, from which a query reads `dim` rows in a circle, starting at its phase.
    """

    takes = {"x": "B, tokens, dim", "time": "int: B"}

    def __init__(
        self,
        dim: int,
        tokens: int,
        period: int = 24,
        step: int = 1,
        heads: int = 2,
        head_dim: int | None = None,
        cyclic: bool = False,
    ) -> None:
        self.bank = learned(period, tokens if cyclic else tokens * dim, std=0)
        self.attention, self.feed_forward = (
            Attention(dim, heads, head_dim),
            FeedForward(dim, activation="gelu"),
        )

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        phase = x.new_zeros(len(x), dtype=int32) if time is None else time // self.step % self.period
        if self.cyclic:
            rows = (phase.unsqueeze(1) + arange(self.dim, device=x.device)) % self.period
            queries = F.embedding(rows, self.bank).mT
        else:
            queries = F.embedding(phase, self.bank).view(x.shape)
        h = norm(x + self.attention(queries, x))
        return norm(h + self.feed_forward(h))
