"""Attention across the variables of a spectrum."""

from __future__ import annotations

import math

from .. import functional as F
from .. import nn
from ..core import Tensor
from .blocks.attention import attend, from_heads, to_heads
from .blocks.complex import ComplexFeedForward, ComplexLinear, complex_norm
from .blocks.feed_forward import VariableLinear
from .entries import entry
from .layer import Layer


@entry("CNeuronComplexMVMHMaskAttention", "complex", dim=4, variables=3, inputs=[(2, 3, 2, 4, 2)])
class ComplexChannelAttention(Layer):
    """Within each band of frequencies, variables attend to one another through a learned soft mask.

    `(B, variables, P, dim, 2)` to the same shape: P patches of a spectrum, as (real, imaginary). Each
    variable has its own complex maps, and the attention maps are `(B * P, heads, variables, variables)`.

        z = CLN(x),  m = sigmoid(Lin_v(z)),  q, k, v = Lin_v(z)
        A = softmax(Re(q @ conj(k).T) / sqrt(head_dim) + log(m))
        h = CLN(x + Lin_v(A @ v)),  y = CLN(h + FFN_v(h))

    CLN is the norm of `ComplexTransformerEncoder`. The mask starts at 1/2 everywhere, where it changes
    nothing.
    """

    takes = {"x": "B, variables, P, dim, 2"}

    def __init__(self, dim: int, variables: int, heads: int = 2, head_dim: int | None = None) -> None:
        self.head_dim = head_dim or math.ceil(dim / heads)
        width = heads * self.head_dim
        self.query, self.key, self.value = (ComplexLinear(dim, width, variables) for _ in range(3))
        self.mask = VariableLinear(variables, 2 * dim, heads * variables, axis=3)
        for each in self.mask.parameters():
            nn.init.zeros_(each)
        self.out, self.feed_forward = ComplexLinear(width, dim, variables), ComplexFeedForward(dim, variables)

    def forward(self, x: Tensor) -> Tensor:
        z = complex_norm(x)
        # Re(q . conj(k)) is the real dot product of the parts, side by side.
        found = [project(z).flatten(-2) for project in (self.query, self.key, self.value)]
        log_mask = F.logsigmoid(self.mask(z.flatten(-2)))
        q, k, v, bias = (to_heads(each.transpose(1, 2), self.heads) for each in (*found, log_mask))
        mixed = from_heads(attend(self, q, k, v, bias, scale=self.head_dim**-0.5)).transpose(1, 2)
        h = complex_norm(x + self.out(mixed.unflatten(-1, (-1, 2))))
        return complex_norm(h + self.feed_forward(h))
