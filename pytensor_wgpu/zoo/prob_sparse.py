"""Attention for only those queries that have something to say."""

from __future__ import annotations

import math
from typing import Literal

from .. import nn
from ..core import Tensor
from ..core.ops.creation import arange
from ..core.ops.random import randint
from .blocks.attention import attend, from_heads, to_heads
from .blocks.feed_forward import ResidualFeedForward, norm
from .blocks.tokens import along_tokens
from .entries import entry
from .layer import Layer


@entry("CNeuronMHProbAttention", "sparse", dim=6, seq_len=8, factor=2)
class ProbSparseAttention(Layer):
    """Tries each query on a sample of the keys, and attends only for the few whose scores stand out most.

    `(B, seq_len, dim)` to the same shape. Each head draws one key from each of u equal stretches, or takes
    their middles in evaluation, and keeps u queries: `u = min(N, floor(factor * max(ln N, 1)))`. The map is
    `(B, heads, u, N)`, best query first. FF is the residual network of `RelativeEncoder`.

        q, k, v = tanh(Lin(x)),  importance = max(q @ k.T) - mean(q @ k.T) over the drawn keys
        o = attention(the u most important q, k, v)
        y = FF(LN(x + Lin along the tokens, from u to N, of tanh(Lin(o))))

    That last map forgets which queries were kept. `fill="mean"` is the paper's way, and needs no `seq_len`:
    each result goes back to its own row, and the other rows get the mean of v.
    """

    takes = {"x": "B, seq_len, dim"}

    def __init__(
        self,
        dim: int,
        seq_len: int | None = None,
        heads: int = 2,
        head_dim: int | None = None,
        factor: float = 5.0,
        fill: Literal["resize", "mean"] = "resize",
    ) -> None:
        self.require(factor >= 1, f"factor must be at least 1, got {factor}")
        self.require(seq_len is not None or fill == "mean", 'give seq_len, or set fill="mean"')
        width = heads * (head_dim or math.ceil(dim / heads))
        self.query, self.key, self.value = (nn.Linear(dim, width) for _ in range(3))
        self.out, self.feed_forward = nn.Linear(width, dim), ResidualFeedForward(dim)
        self.resize = nn.Linear(self._kept(seq_len), seq_len) if seq_len and fill == "resize" else None

    def _kept(self, tokens: int) -> int:
        return min(tokens, math.floor(self.factor * max(math.log(tokens), 1)))

    def choose(self, q: Tensor, k: Tensor) -> Tensor:
        """The rows `(B, heads, u)` of the most important queries."""
        batch, heads, tokens, width = k.shape
        count = self._kept(tokens)
        edges = arange(count + 1, device=k.device) * tokens // count
        lengths = (edges[1:] - edges[:-1]).expand(heads, -1)
        within = randint(2**16, (heads, count), device=k.device) % lengths if self.training else lengths // 2
        drawn = k.detach().gather(2, (edges[:-1] + within).unsqueeze(-1).expand(batch, -1, -1, width))
        scores = q.detach() @ drawn.mT
        return (scores.amax(-1) - scores.mean(-1)).topk(count).indices

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (to_heads(each(x), self.heads).tanh() for each in (self.query, self.key, self.value))
        rows = self.choose(q, k).unsqueeze(-1).expand(-1, -1, -1, q.shape[-1])
        o = attend(self, q.gather(2, rows), k, v)
        if self.resize is None:
            o = v.mean(2, keepdim=True).expand(v.shape).scatter(2, rows, o)
        o = self.out(from_heads(o)).tanh()
        return self.feed_forward(norm(x + (o if self.resize is None else along_tokens(self.resize, o))))
