"""Attention through bands that narrow from level to level."""

from __future__ import annotations

from .. import nn
from ..core import Tensor
from .blocks.attention import Attention, offsets
from .blocks.feed_forward import FeedForward, norm
from .blocks.tokens import SegmentShuffle
from .entries import entry
from .layer import Layer, TwoOrMore


@entry("CNeuronSPyrAttentionOCL", "multiscale", straight_through=True, dim=8, seq_len=5)
class PyramidAttentionBlock(Layer):
    """Alternates a learned shuffle of the tokens with attention in a band that narrows at each level.

    `(B, seq_len, dim)` to the same shape. From z = x, for each level l of L:

        z = kept * z + moved * z[argsort(priority)]
        z = Attn(z) over |i - j| <= (L - l + 1) // 2
        and at the end  h = LN(x + z),  y = LN(h + FFN(h))

    The priorities get a straight-through gradient. `kept` and `moved` are free numbers that start at 1/2,
    where the original has sigmoids. The band is a mask, so it saves no work.
    """

    takes = {"x": "B, seq_len, dim"}

    def __init__(
        self,
        dim: int,
        seq_len: int,
        heads: int = 2,
        head_dim: int | None = None,
        kv_heads: int | None = None,
        levels: TwoOrMore = 3,
    ) -> None:
        self.shuffles = nn.ModuleList(SegmentShuffle(seq_len) for _ in range(levels))
        self.attentions = nn.ModuleList(Attention(dim, heads, head_dim, kv_heads) for _ in range(levels))
        self.feed_forward = FeedForward(dim)

    def forward(self, x: Tensor) -> Tensor:
        z, distances = x, offsets(self.seq_len, x.device).abs()
        for level, (shuffle, attention) in enumerate(zip(self.shuffles, self.attentions, strict=True)):
            z = attention(shuffle(z), bias=distances <= (self.levels - level + 1) // 2)
        h = norm(x + z)
        return norm(h + self.feed_forward(h))
