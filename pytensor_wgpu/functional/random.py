"""Draws that a gradient can pass through."""

from __future__ import annotations

from ..core import Tensor
from ..core.ops.checks import expect_floats
from ..core.ops.random import rand


def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A draw from `softmax(logits)`, softened by `tau`. If `hard`, it is one-hot, with the soft gradient."""
    expect_floats("gumbel_softmax", logits)
    noise = -(-rand(logits.shape, device=logits.device).clamp(min=2.0**-25).log()).log()
    soft = ((logits + noise) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return one_hot + (soft - soft.detach())
