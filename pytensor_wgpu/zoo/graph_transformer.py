"""A transformer block that is told which tokens are neighbours."""

from __future__ import annotations

import math

from .. import functional as F
from .. import nn
from ..core import Tensor
from ..core.ops.joining import cat
from .blocks.attention import attend, from_heads, offsets, to_heads
from .blocks.feed_forward import FeedForward, norm
from .entries import entry
from .layer import Layer


@entry("CNeuronGTE", "graph", dim=8)
class GraphTransformerBlock(Layer):
    """Each node attends to its neighbours and, separately, to all the rest, and then takes two graph
    convolutions.

    x `(B, N, dim)` and a boolean `adjacency` `(N, N)` give `(B, N, dim)`. The default graph is the chain
    `|i - j| = 1`, and the diagonal is ignored. Q, K and V each pass a softmax over their own features.

        near, far = attention over the neighbours, and over the others; each includes the node itself
        h = LN(x + Lin([near, far])),  y = LN(h + FFN(GC(GC(h))))
        GC(h) = sigmoid(Lin(z)) * leaky_relu(Lin(z)),  z = [h, the neighbours' mean of h]

    The original knows only the chain, and its convolution is a dense layer.
    """

    takes = {"x": "B, N, dim", "adjacency": "bool: N, N"}

    def __init__(self, dim: int, heads: int = 2, head_dim: int | None = None) -> None:
        width = heads * (head_dim or math.ceil(dim / heads))
        self.qkv, self.out = nn.Linear(dim, 3 * width), nn.Linear(2 * width, dim)
        self.convolutions = nn.ModuleList(nn.Linear(2 * dim, 2 * dim) for _ in range(2))
        self.feed_forward = FeedForward(dim)

    def forward(self, x: Tensor, adjacency: Tensor | None = None) -> Tensor:
        steps = offsets(x.shape[1], x.device)
        itself = steps == 0
        linked = steps.abs() == 1 if adjacency is None else adjacency & ~itself
        q, k, v = (to_heads(each, self.heads).softmax(-1) for each in self.qkv(x).chunk(3, -1))
        near = attend(self, q, k, v, linked | itself, name="near")
        far = attend(self, q, k, v, ~linked, name="far")
        g = h = norm(x + self.out(cat([from_heads(near), from_heads(far)], -1)))
        edges = linked.to(x.dtype)
        averaging = edges / edges.sum(-1, keepdim=True).clamp(min=1)
        for convolution in self.convolutions:
            gate, signal = convolution(cat([g, averaging @ g], -1)).chunk(2, -1)
            g = gate.sigmoid() * F.leaky_relu(signal)
        return norm(h + self.feed_forward(g))
