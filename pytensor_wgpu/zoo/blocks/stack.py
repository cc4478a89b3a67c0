"""The post-norm block, and the stack of them that most encoders and decoders here are made of."""

from __future__ import annotations

from typing import Any

from ... import nn
from ...core import Tensor
from ..layer import Layer
from .attention import Attention
from .feed_forward import Activation, FeedForward


class Block(Layer):
    """`h = LN(x + attention(x, ...))`, then `LN(h + FFN(h))`. With `affine`, the norms learn too."""

    def __init__(
        self, attention: Attention, activation: Activation = "leaky_relu", affine: bool = False
    ) -> None:
        dim = attention.dim
        self.feed_forward = FeedForward(dim, activation=activation)
        self.norm1, self.norm2 = (nn.LayerNorm(dim, elementwise_affine=affine) for _ in range(2))

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        h = self.norm1(x + self.attention(x, *args, **kwargs))
        return self.norm2(h + self.feed_forward(h))


class Stack(Layer):
    """`layers` blocks that attend to a context, or else to their own input.

    Only one block in every `layers_per_kv` makes keys and values. Those after it reuse them.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        head_dim: int | None = None,
        kv_heads: int | None = None,
        layers: int = 1,
        layers_per_kv: int = 1,
        context_dim: int | None = None,
        activation: Activation = "leaky_relu",
        affine: bool = False,
    ) -> None:
        self.kv_heads = kv_heads or heads
        self.require_divides("kv_heads", "heads")
        self.blocks = nn.ModuleList(
            Block(
                Attention(dim, heads, head_dim, kv_heads, context_dim, at % layers_per_kv == 0),
                activation,
                affine,
            )
            for at in range(layers)
        )

    def run(self, x: Tensor, context: Tensor | None = None, **options: Any) -> Tensor:
        """`options` go to each `Attention`."""
        for block in self.blocks:
            if block.attention.own_kv:
                kv = block.attention.keys_values(x if context is None else context)
            x = block(x, kv=kv, **options)
        return x
