"""Complex numbers as `(..., D, 2)`: the last axis holds the real part, then the imaginary one."""

from __future__ import annotations

from ... import nn
from ...core import Tensor
from ...core.ops.joining import stack
from ...nn.parameter import blank
from ..layer import Layer
from .feed_forward import Activation, activate


def complex_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`(..., N, K, 2)` times `(..., K, M, 2)`."""
    (a_re, a_im), (b_re, b_im) = a.unbind(-1), b.unbind(-1)
    return stack([a_re @ b_re - a_im @ b_im, a_re @ b_im + a_im @ b_re], -1)


def complex_norm(z: Tensor, eps: float = 1e-5) -> Tensor:
    """`(z - mean) / sqrt(mean(|z - mean|²) + eps)` over D."""
    centred = z - z.mean(-2, keepdim=True)
    return centred * (centred.square().sum((-2, -1), keepdim=True) / z.shape[-2] + eps).rsqrt()


class ComplexLinear(Layer):
    """A complex `z @ weight.T + bias`. With `variables`, each V of `(..., V, N, in_dim, 2)` has its own."""

    def __init__(self, in_dim: int, out_dim: int, variables: int | None = None) -> None:
        each = (variables,) if variables else ()
        self.weight, self.bias = blank(*each, out_dim, in_dim, 2), blank(*each, out_dim, 2)
        nn.init.fan_in_uniform_(2 * in_dim, self.weight, self.bias)

    def forward(self, z: Tensor) -> Tensor:
        return complex_matmul(z, self.weight.transpose(-3, -2)) + self.bias.unsqueeze(-3)


class ComplexFeedForward(Layer):
    """`down(activation(up(z)))` through `4 * dim` features. The activation takes each part by itself."""

    def __init__(self, dim: int, variables: int | None = None, activation: Activation = "leaky_relu") -> None:
        self.up, self.down = ComplexLinear(dim, 4 * dim, variables), ComplexLinear(4 * dim, dim, variables)

    def forward(self, z: Tensor) -> Tensor:
        return self.down(activate(self.up(z), self.activation))
