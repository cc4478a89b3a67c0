"""The fused attention by itself."""

from __future__ import annotations

from ..core import Tensor
from .blocks.attention import attend, from_heads
from .entries import entry
from .layer import Layer


@entry("CCrossMHFlashAttention", "core")
class PackedAttention(Layer):
    """Attention and nothing else, for keys and values that come in one tensor. It has no parameters.

    q `(B, N, H, D)` and kv `(B, M, 2, H, D)` give `(B, N, H * D)`, by `F.scaled_dot_product_attention`.

        y = concat(softmax(q_h @ k_h.T / sqrt(D)) @ v_h)

    With `causal`, query i sees the keys up to i; the original, which stores the newest first, those from i
    on.
    """

    takes = {"q": "B, N, H, D", "kv": "B, M, 2, H, D"}

    def __init__(self, causal: bool = False) -> None:
        pass

    def forward(self, q: Tensor, kv: Tensor) -> Tensor:
        k, v = kv.permute(2, 0, 3, 1, 4).unbind(0)
        return from_heads(attend(self, q.transpose(1, 2), k, v, causal=self.causal))
