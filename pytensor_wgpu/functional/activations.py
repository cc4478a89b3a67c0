"""Activation functions."""

from __future__ import annotations

import math

from ..core import Tensor
from ..core.dispatch import composed_form
from ..core.modes import no_grad
from ..core.ops import softmax as softmax_ops
from ..core.ops import unary
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_dim, expect_choice, expect_floats
from ..core.ops.pointwise import apply, pointwise, with_derivatives
from ..core.tape import needs_grad, piecewise_linear
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import DType, summed_as

__all__ = [
    "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "logsigmoid", "hardtanh", "relu6", "mish", "glu",
    "softmax", "log_softmax", "selu", "hardsigmoid", "hardswish", "celu", "prelu", "threshold",
    "softsign", "tanhshrink", "hardshrink", "softshrink", "softmin",
]  # fmt: skip


def _saved_input(input: Tensor, inplace: bool) -> Tensor:
    """The input as the backward pass must see it, even after it has been overwritten."""
    return input.clone() if inplace and needs_grad(input) else input


def _maybe_in_place(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return input.copy_(result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return _maybe_in_place(input, unary.relu(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    expect_floats("leaky_relu", input)
    return _maybe_in_place(input, piecewise_linear(where(input > 0, input, input * negative_slope)), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    expect_floats("elu", input)
    x = _saved_input(input, inplace)

    def derivative(g: Tensor, a: Tensor) -> Tensor:
        return where(a > 0, g, g * alpha * where(a >= 0, 0.0, a).exp())

    with no_grad():
        out = where(x > 0, x, alpha * x.clamp(max=0).expm1())
    return _maybe_in_place(input, with_derivatives("elu", out, [x], derivative), inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x * Φ(x)`, with Φ the normal distribution function or, for "tanh", GPT-2's approximation of it."""
    expect_floats("gelu", input)
    expect_choice("gelu", "approximate", approximate, ("none", "tanh"))
    op = "gelu" if approximate == "none" else "gelu_tanh"
    return apply(op, [input], lambda g, a: g * _gelu_slope(op, a))


def _gelu_slope(op: str, x: Tensor) -> Tensor:
    def exact(g: Tensor, a: Tensor) -> Tensor:
        return g * (2 - a * a) * (a * a * -0.5).exp() / math.sqrt(2 * math.pi)

    def approximate(g: Tensor, a: Tensor) -> Tensor:  # of a * sigmoid(u), for a cubic u
        scale, cubic = 2 * math.sqrt(2 / math.pi), 0.044715
        u = a * scale * (1 + cubic * a * a)
        gate, rest = u.sigmoid(), (-u).sigmoid()  # 1 - gate would cancel
        slope, bend = scale * (1 + 3 * cubic * a * a), 6 * scale * cubic * a
        return g * gate * rest * (2 * slope + a * (bend + slope * slope * (rest - gate)))

    formula = exact if op == "gelu" else approximate
    slope = pointwise(f"{op}_slope", [x], x.dtype)
    # Far out it is zero, and the formulas would overflow.
    return with_derivatives(op, slope, [x], lambda g, a: formula(g, a.to(summed_as(a.dtype)).clamp(-20, 20)))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    expect_floats("silu", input)
    x = _saved_input(input, inplace)

    def derivative(g: Tensor, a: Tensor) -> Tensor:
        gate = a.sigmoid()
        return g * gate * (1 + a * (1 - gate))

    with no_grad():
        out = x * x.sigmoid()
    return _maybe_in_place(input, with_derivatives("silu", out, [x], derivative), inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""
    expect_floats("softplus", input)
    with no_grad():
        z = input * beta
        out = where(z > threshold, input, (z.relu() + (-z.abs()).exp().log1p()) / beta)
    return with_derivatives(
        "softplus", out, [input], lambda g, a: where(a * beta > threshold, g, g * (a * beta).sigmoid())
    )


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    expect_floats("logsigmoid", input)
    return -softplus(-input, threshold=float("inf"))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamps to between `min_val` and `max_val`, with no gradient at the bounds. It takes floats only."""
    expect_floats("hardtanh", input)
    if not min_val <= max_val:
        raise ArgumentError(f"hardtanh: the range from {min_val} to {max_val} is empty")
    if needs_grad(input):
        out = where(input <= min_val, min_val, where(input >= max_val, max_val, input))
    else:  # fewer passes, but its gradient at the bounds is not zero
        out = input.clamp(min_val, max_val)
    return _maybe_in_place(input, piecewise_linear(out), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`. Unlike PyTorch's, it takes floats only."""
    return hardtanh(input, 0.0, 6.0, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    x = _saved_input(input, inplace)
    return _maybe_in_place(input, x * softplus(x).tanh(), inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    expect_floats("glu", input)
    if not input.ndim or input.shape[as_dim("glu", input, dim)] % 2:
        raise ShapeError(f"glu: dim {dim} of shape {input.shape} cannot be halved")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def dim_by_rank(input: Tensor, dim: int | None) -> int:
    """PyTorch's old rule for a softmax without `dim`."""
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


def _given_dim(op: str, input: Tensor, dim: int | None) -> int:
    """Some programs mean the last dim and some PyTorch's, so it is never guessed where the two differ."""
    if dim is None and input.ndim > 2:
        raise ArgumentError(
            f"{op}: give dim for an input of shape {input.shape}: -1 for the last, or "
            f"{dim_by_rank(input, None)} for the one that PyTorch would choose"
        )
    return -1 if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along `dim`. Unlike in PyTorch, only a vector or a matrix may omit `dim`."""
    return softmax_ops.softmax(input, _given_dim("softmax", input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`x - log(sum(exp(x)))` along `dim`, whose default is that of `softmax`."""
    return softmax_ops.log_softmax(input, _given_dim("log_softmax", input, dim), dtype)


def softmin(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`softmax(-x)` along `dim`."""
    return softmax(-input, _given_dim("softmin", input, dim), dtype)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(x, alpha=1.6733)`, which keeps activations at a mean of 0 and a variance of 1."""
    return _maybe_in_place(
        input, 1.0507009873554805 * elu(_saved_input(input, inplace), 1.6732632423543772), inplace
    )


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(x + 3) / 6`."""
    return _maybe_in_place(input, relu6(input + 3) / 6, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    expect_floats("hardswish", input)

    def derivative(g: Tensor, a: Tensor) -> Tensor:
        return where(a <= -3, 0.0, where(a >= 3, g, g * (a / 3 + 0.5)))

    return _maybe_in_place(input, apply("hardswish", [_saved_input(input, inplace)], derivative), inplace)


composed_form("hardswish")(lambda x: x * hardsigmoid(x))


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    expect_floats("celu", input)
    if not abs(alpha) > 0:
        raise ArgumentError(f"celu: alpha must be a number other than zero, got {alpha}")
    x = _saved_input(input, inplace)
    return _maybe_in_place(input, where(x > 0, x, alpha * (x.clamp(max=0) / alpha).expm1()), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`x` where it is positive, and `weight * x` elsewhere: one weight, or one for each channel."""
    expect_floats("prelu", input, weight)
    if weight.ndim > 1 or (weight.numel() != 1 and input.shape[1:2] != weight.shape):
        raise ShapeError(f"prelu: a weight of shape {weight.shape} does not fit (N, C, ...) of {input.shape}")
    slopes = weight.reshape(weight.numel(), *[1] * (input.ndim - 2)) if input.ndim else weight.reshape(())
    return where(input > 0, input, slopes * input)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it exceeds `threshold`, and `value` elsewhere."""
    expect_floats("threshold", input)
    return _maybe_in_place(input, where(input <= threshold, value, input), inplace)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    expect_floats("softsign", input)
    return input / (input.abs() + 1)


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` where `|x|` exceeds `lambd`, and 0 elsewhere."""
    expect_floats("hardshrink", input)
    return where(input.abs() <= lambd, 0.0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` moved toward 0 by `lambd`, and 0 where `|x|` is less."""
    expect_floats("softshrink", input)
    if not lambd >= 0:
        raise ArgumentError(f"softshrink: lambd must not be negative, got {lambd}")
    return where(input.abs() <= lambd, 0.0, where(input > 0, input - lambd, input + lambd))
