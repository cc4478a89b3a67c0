"""Passing messages along a graph that is generated from the input."""

from __future__ import annotations

import math

from .. import nn
from ..core import Tensor
from .blocks.attention import attend
from .blocks.banks import top_k_mask
from .blocks.feed_forward import FeedForward, learned, norm
from .entries import entry
from .layer import Layer


class _ExpertGraphs(Layer):
    """`sum(g_e * Z_e @ Z_e.T) / sqrt(embed_dim)` as two factors, with the experts side by side."""

    def __init__(self, dim: int, nodes: int, embed_dim: int, experts: int, dropout: float) -> None:
        self.embed, self.tables = nn.Linear(dim, embed_dim), learned(nodes, experts, embed_dim)
        self.router = nn.Sequential(nn.Linear(dim, experts), nn.Softmax(-1), nn.Dropout(dropout))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = self.tables * self.embed(x).unsqueeze(2)  # (B, N, E, r)
        gates = self.router(x.mean(1, keepdim=True)).unsqueeze(-1)
        return (gates * z / math.sqrt(self.embed_dim)).flatten(2), z.flatten(2)


@entry(
    "CNeuronSparseGraphAttention",
    "graph",
    "Learned graph attention in which each node keeps only its strongest edges.",
    options={"top_k": 2},
    dim=6,
    nodes=5,
)
@entry("CNeuronGraphAttention", "graph", dim=6, nodes=5)
class LearnedGraphAttention(Layer):
    """Mixes a few learned graphs to suit the input, and passes messages along the result.

    `(B, nodes, dim)` to the same shape. It has one head and no queries or keys, so it is not GAT. Each expert
    e has a learned table `U_e` `(nodes, embed_dim)`. With `top_k`, each row of S keeps that many entries.

        Z_e = U_e * Lin(x),  g = dropout(softmax(Lin(mean of x)))
        S = sum(g_e * Z_e @ Z_e.T) / sqrt(embed_dim)
        h = LN(x + softmax(S) @ Lin(x)),  y = LN(h + Lin(softplus(Lin(h))))

    A `generator` of your own replaces the first two lines: a module from x to two factors
    `(B, nodes, any width)`, with `S = first @ second.T`.
    """

    takes = {"x": "B, nodes, dim"}

    def __init__(
        self,
        dim: int,
        nodes: int,
        embed_dim: int = 8,
        experts: int = 4,
        dropout: float = 0.1,
        top_k: int | None = None,
        generator: nn.Module | None = None,
    ) -> None:
        self.require(0 <= dropout < 1, f"dropout must be at least 0 and below 1, got {dropout}")
        if top_k is not None:
            self.require_at_most("top_k", "nodes")
        if generator is None:
            self.generator = _ExpertGraphs(dim, nodes, embed_dim, experts, dropout)
        self.value, self.feed_forward = nn.Linear(dim, dim), FeedForward(dim, 2 * dim, "softplus")

    def forward(self, x: Tensor) -> Tensor:
        first, second, v = (each.unsqueeze(-3) for each in (*self.generator(x), self.value(x)))
        kept = top_k_mask(first.detach() @ second.detach().mT, self.top_k) if self.top_k else None
        h = norm(x + attend(self, first, second, v, kept, scale=1.0).squeeze(1))
        return norm(h + self.feed_forward(h))
