"""Elementwise functions of one tensor. In a derivative, `a` is the input and `out` the result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import bool_, finfo, float32
from ..dispatch import expect_tensors, is_tensor
from ..precision import in_float32, is_autocast_enabled
from .arithmetic import atan2, where
from .pointwise import Derivative, apply, pointwise, promote, zero_derivative

if TYPE_CHECKING:
    from ..tensor import Tensor


def _real(op: str, input: Tensor, derivative: Derivative) -> Tensor:
    return apply(op, [input], derivative, at_least=float32)


def _floating(input: Tensor) -> Tensor:
    """For a formula in which integers would wrap."""
    return input if input.dtype.is_floating_point else input.float()


def _widened(input: Tensor) -> Tensor:
    """As in PyTorch, `autocast` gives float32 from the ops that would overflow float16."""
    return input.float() if is_autocast_enabled() and is_tensor(input) else input


def _signed(op: str, input: Tensor, derivative: Derivative) -> Tensor:
    expect_tensors(op, input)
    if input.dtype is bool_:
        raise DTypeError(f"{op}: booleans have no sign; use ~ to invert them, or convert them with .long()")
    return apply(op, [input], derivative)


def _rounded(op: str, input: Tensor) -> Tensor:
    expect_tensors(op, input)
    return apply(op, [input], zero_derivative) if input.dtype.is_floating_point else input.clone()


def neg(input: Tensor) -> Tensor:
    return _signed("neg", input, lambda g: -g)


def abs(input: Tensor) -> Tensor:
    return _signed("abs", input, lambda g, a: g * sign(a))


def sign(input: Tensor) -> Tensor:
    return _signed("sign", input, zero_derivative)


def floor(input: Tensor) -> Tensor:
    return _rounded("floor", input)


def ceil(input: Tensor) -> Tensor:
    return _rounded("ceil", input)


def trunc(input: Tensor) -> Tensor:
    return _rounded("trunc", input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if not -38 <= decimals <= 38:
        raise ArgumentError(f"round: float32 has no digit at decimals={decimals}")
    if not decimals:
        return _rounded("round", input)
    return (_rounded("round", input.float() * 10.0**decimals) / 10.0**decimals).to(input.dtype)


def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def square(input: Tensor) -> Tensor:
    return input**2


def reciprocal(input: Tensor) -> Tensor:
    return 1.0 / _widened(input)


def sqrt(input: Tensor) -> Tensor:
    return _real("sqrt", input, lambda g, out: g * 0.5 / out)


def rsqrt(input: Tensor) -> Tensor:
    return _real("rsqrt", input, lambda g, out: g * -0.5 * out * out * out)


def exp(input: Tensor) -> Tensor:
    return _real("exp", _widened(input), lambda g, out: g * out)


def exp2(input: Tensor) -> Tensor:
    return 2.0**input


def expm1(input: Tensor) -> Tensor:
    return _real("expm1", _widened(input), lambda g, out: g * (out + 1))


def log(input: Tensor) -> Tensor:
    return _real("log", input, lambda g, a: g / a)


def log2(input: Tensor) -> Tensor:
    return log(input) / math.log(2)


def log10(input: Tensor) -> Tensor:
    return log(input) / math.log(10)


def log1p(input: Tensor) -> Tensor:
    return _real("log1p", input, lambda g, a: g / (a + 1))


def sin(input: Tensor) -> Tensor:
    return _real("sin", input, lambda g, a: g * cos(a))


def cos(input: Tensor) -> Tensor:
    return _real("cos", input, lambda g, a: -g * sin(a))


def tan(input: Tensor) -> Tensor:
    return sin(input) / cos(input)


def asin(input: Tensor) -> Tensor:
    input = _floating(input)
    return atan2(input, sqrt((1 - input) * (1 + input)))


def acos(input: Tensor) -> Tensor:
    input = _floating(input)
    return atan2(sqrt((1 - input) * (1 + input)), input)


def atan(input: Tensor) -> Tensor:
    return atan2(input, 1.0)


@in_float32
def sinh(input: Tensor) -> Tensor:
    return (expm1(input) - expm1(-_floating(input))) * 0.5


@in_float32
def cosh(input: Tensor) -> Tensor:
    return (exp(input) + exp(-_floating(input))) * 0.5


def tanh(input: Tensor) -> Tensor:
    return _real("tanh", input, lambda g, out: g * (1 - out * out))


def sigmoid(input: Tensor) -> Tensor:
    return _real("sigmoid", input, lambda g, out: g * out * (1 - out))


def erf(input: Tensor) -> Tensor:
    return _real("erf", input, lambda g, a: g * (2 / math.sqrt(math.pi)) * exp(-(a * a)))


def relu(input: Tensor) -> Tensor:
    """`max(x, 0)`."""
    expect_tensors("relu", input)
    return apply("maximum", [input, 0], lambda g, out: where(out <= 0, 0.0, g))


def _float_test(op: str, input: Tensor) -> Tensor:
    operands, dtype = promote(op, [input], float32)
    return pointwise(op, operands, dtype, bool_)


def isnan(input: Tensor) -> Tensor:
    return _float_test("isnan", input)


def isinf(input: Tensor) -> Tensor:
    return _float_test("isinf", input)


def isfinite(input: Tensor) -> Tensor:
    return ~(isnan(input) | isinf(input))


def nan_to_num(
    input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    infinite = isinf(input)
    if not input.dtype.is_floating_point:
        return input.clone()
    limits = finfo(input.dtype)
    result = where(infinite & (input > 0), limits.max if posinf is None else posinf, input)
    result = where(infinite & (input < 0), limits.min if neginf is None else neginf, result)
    return where(isnan(input), nan, result)
