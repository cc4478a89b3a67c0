"""Attention to a learned dictionary, in which weak matches count for nothing."""

from __future__ import annotations

import math

from .. import functional as F
from .. import nn
from ..core import Tensor
from .blocks.attention import from_heads, show, to_heads
from .blocks.feed_forward import learned, norm
from .blocks.projections import Projections
from .blocks.spikes import step
from .blocks.state import MAX_BATCH
from .entries import entry
from .layer import Layer, TwoOrMore


@entry(
    "CNeuronDictionaryCrossAtt",
    "sparse",
    linear_in="tokens",
    straight_through=True,
    dim=8,
    tokens=5,
    dictionary_size=6,
)
class DictionaryAttention(Layer):
    """Each token looks itself up in a learned dictionary, and keeps only the entries that pass a learned
    threshold.

    `(B, tokens, dim)` gives y and `similarity`, both of that shape. Each head has `dictionary_size` keys K,
    values V and prototypes P, and a threshold for each position. Tokens never meet, so the cost is linear in
    their number.

        A = softmax(Proj(x) @ K.T / sqrt(head width)),  A = A * (A >= threshold), not renormalised
        h = LN(x + Proj(A @ V)),  y = LN(h + Proj(gelu(Proj(h)))),  similarity = Proj(A @ P)

    P learns only from a loss on `similarity`. The cut has the gradient of
    `sigmoid((A - threshold) / temperature)`. Thresholds start at the original's 0.047, or at half a uniform
    weight if that is less, so that a large dictionary is not cut away. For Proj and `spiking`, see
    `TargetToHistoryAttention`.
    """

    takes = {"x": "B, tokens, dim"}

    def __init__(
        self,
        dim: int,
        tokens: int,
        heads: int = 2,
        dictionary_size: TwoOrMore = 16,
        temperature: float = 0.05,
        spiking: bool = False,
        max_batch: int = MAX_BATCH,
    ) -> None:
        self.require(temperature > 0, f"temperature must be above 0, got {temperature}")
        shape, project = (heads, dictionary_size, math.ceil(dim / heads)), Projections(spiking, max_batch)
        self.keys, self.values, self.prototypes = learned(*shape), learned(*shape), learned(*shape, std=0)
        self.thresholds, start = learned(heads, tokens, 1, std=0), min(0.047, 0.5 / dictionary_size)
        nn.init.constant_(self.thresholds, math.log(start / (1 - start)))
        width = heads * shape[-1]
        self.query = project(tokens, dim, width)
        self.out, self.out_similarity = project(tokens, width, dim), project(tokens, width, dim)
        self.up, self.down = project(tokens, dim, 2 * dim), project(tokens, 2 * dim, dim)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        q = to_heads(self.query(x), self.heads)
        weights = (q @ self.keys.mT / math.sqrt(q.shape[-1])).softmax(-1)
        weights = show(self, weights * step(weights - self.thresholds.sigmoid(), self.temperature))
        h = norm(x + self.out(from_heads(weights @ self.values)))
        y = norm(h + self.down(F.gelu(self.up(h))))
        return y, self.out_similarity(from_heads(weights @ self.prototypes))
