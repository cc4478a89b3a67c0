"""A transformer in complex numbers, for spectra."""

from __future__ import annotations

import math

from .. import nn
from ..core import Tensor
from ..core.ops.joining import stack
from .blocks.attention import offsets
from .blocks.complex import ComplexFeedForward, ComplexLinear, complex_matmul, complex_norm
from .entries import entry
from .layer import Layer

_EPS = 1e-10  # phases can cancel, and bring a row's sum close to 0


def complex_softmax(scores: Tensor, causal: bool = False) -> Tensor:
    """`exp(s) / sum(exp(s))` along the rows of `(..., N, M, 2)`."""
    real, phase = scores.unbind(-1)
    if causal:
        real = real.masked_fill(offsets(real.shape[-1], real.device) > 0, -math.inf)
    size = (real - real.detach().amax(-1, keepdim=True)).exp()
    re, im = size * phase.cos(), size * phase.sin()
    sum_re, sum_im = re.sum(-1, keepdim=True), im.sum(-1, keepdim=True)
    squared = sum_re.square() + sum_im.square() + _EPS
    return stack([(re * sum_re + im * sum_im) / squared, (im * sum_re - re * sum_im) / squared], -1)


class _ComplexBlock(Layer):
    def __init__(self, dim: int, heads: int, head_dim: int, causal: bool) -> None:
        self.query, self.key, self.value = (ComplexLinear(dim, heads * head_dim) for _ in range(3))
        self.out = ComplexLinear(heads * head_dim, dim)
        self.feed_forward = ComplexFeedForward(dim, activation="gelu")

    def forward(self, z: Tensor) -> Tensor:
        q, k, v = (  # (B, H, N, d, 2)
            project(z).unflatten(2, (self.heads, self.head_dim)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        weights = complex_softmax(
            complex_matmul(q, k.transpose(2, 3)) / math.sqrt(self.head_dim), self.causal
        )
        nn.report_attention(self, lambda: weights.square().sum(-1).sqrt())
        h = complex_norm(z + self.out(complex_matmul(weights, v).transpose(1, 2).flatten(2, 3)))
        return complex_norm(h + self.feed_forward(h))


@entry("CNeuronComplexMLMHAttention", "complex", dim=6)
class ComplexTransformerEncoder(Layer):
    """A transformer encoder whose tokens, weights and attention are all complex, so that phase counts.

    `(B, N, dim, 2)` to the same shape; the last axis is (real, imaginary). In each of `layers` blocks:

        s = q @ k.T / sqrt(head_dim), with no conjugate;  A = exp(s) / sum(exp(s))
        h = CLN(z + Lin(A @ v)),  z = CLN(h + FFN(h))

    CLN removes the complex mean and divides by the root mean square modulus. GELU takes each part by itself.
    Rows of A sum to 1 + 0i, and the map that it shows is their modulus. The attention is not fused.
    """

    takes = {"z": "B, N, dim, 2"}

    def __init__(
        self, dim: int, heads: int = 2, head_dim: int | None = None, layers: int = 1, causal: bool = False
    ) -> None:
        width = head_dim or math.ceil(dim / heads)
        self.blocks = nn.Sequential(*(_ComplexBlock(dim, heads, width, causal) for _ in range(layers)))

    def forward(self, z: Tensor) -> Tensor:
        return self.blocks(z)
