"""Elementwise functions of one tensor. In a derivative, `a` is the input and `out` the result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import bool_, finfo, float32, get_default_dtype
from ..dispatch import composed_form, emit, expect_tensors, is_tensor
from ..modes import in_float32, is_autocast_enabled, is_grad_enabled
from ..tape import piecewise_linear
from .arithmetic import atan2, where
from .mutation import in_place
from .pointwise import Derivative, apply, pointwise, promote, widened, zero_derivative

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "neg", "abs", "sign", "floor", "ceil", "trunc", "round", "frac", "square", "reciprocal", "sqrt", "rsqrt",
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "sigmoid", "erf", "relu", "isnan", "isinf", "isfinite", "nan_to_num",
]  # fmt: skip


def _real(op: str, input: Tensor, derivative: Derivative) -> Tensor:
    return apply(op, [input], derivative, at_least=float32)


def _floating(input: Tensor) -> Tensor:
    """For a formula in which integers would wrap."""
    return input if input.dtype.is_floating_point else input.to(get_default_dtype())


def _widened(input: Tensor) -> Tensor:
    """As in PyTorch, `autocast` gives float32 from the ops that would overflow float16."""
    return widened(input) if is_autocast_enabled() and is_tensor(input) else input


def _signed(op: str, input: Tensor, derivative: Derivative) -> Tensor:
    expect_tensors(op, input)
    if input.dtype is bool_:
        raise DTypeError(f"{op}: booleans have no sign; use ~ to invert them, or convert them with .long()")
    return apply(op, [input], derivative)


def _rounded(op: str, input: Tensor) -> Tensor:
    expect_tensors(op, input)
    return apply(op, [input], zero_derivative) if input.dtype.is_floating_point else input.clone()


def neg(input: Tensor) -> Tensor:
    """`-input`. Booleans are refused."""
    return _signed("neg", input, lambda g: -g)


def abs(input: Tensor) -> Tensor:
    """The absolute value of each element. Its gradient at 0 is 0."""
    return _signed("abs", input, lambda g, a: g * sign(a))


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1 by each element's sign, and 0 for NaN."""
    if is_tensor(input) and input.dtype is bool_:
        return input.clone()
    return _signed("sign", input, zero_derivative)


def floor(input: Tensor) -> Tensor:
    """Each element rounded down, in the same dtype."""
    return _rounded("floor", input)


def ceil(input: Tensor) -> Tensor:
    """Each element rounded up, in the same dtype."""
    return _rounded("ceil", input)


def trunc(input: Tensor) -> Tensor:
    """Each element rounded toward zero, in the same dtype."""
    return _rounded("trunc", input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element rounded to `decimals` places. Halves go to the even neighbour."""
    if not -38 <= decimals <= 38:
        raise ArgumentError(f"round: float32 has no digit at decimals={decimals}")
    if not decimals:
        return _rounded("round", input)
    return (_rounded("round", widened(input) * 10.0**decimals) / 10.0**decimals).to(input.dtype)


def frac(input: Tensor) -> Tensor:
    """The fractional part, `input - trunc(input)`, which keeps the sign."""
    return input - trunc(input)


def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return input**2


def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return 1.0 / _widened(input)


def sqrt(input: Tensor) -> Tensor:
    """The square root of each element; NaN below 0."""
    return _real("sqrt", input, lambda g, out: g * 0.5 / out)


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return _real("rsqrt", input, lambda g, out: g * -0.5 * out * out * out)


def exp(input: Tensor) -> Tensor:
    """`e ** input`."""
    return _real("exp", _widened(input), lambda g, out: g * out)


def exp2(input: Tensor) -> Tensor:
    """`2 ** input`."""
    return 2.0**input


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
    return _real("expm1", _widened(input), lambda g, out: g * (out + 1))


def log(input: Tensor) -> Tensor:
    """The natural logarithm of each element; -inf at 0 and NaN below."""
    return _real("log", input, lambda g, a: g / a)


def log2(input: Tensor) -> Tensor:
    """The logarithm of each element to base 2."""
    return log(input) / math.log(2)


def log10(input: Tensor) -> Tensor:
    """The logarithm of each element to base 10."""
    return log(input) / math.log(10)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
    return _real("log1p", input, lambda g, a: g / (a + 1))


def sin(input: Tensor) -> Tensor:
    """The sine of each element, an angle in radians."""
    return _real("sin", input, lambda g, a: g * cos(a))


def cos(input: Tensor) -> Tensor:
    """The cosine of each element, an angle in radians."""
    return _real("cos", input, lambda g, a: -g * sin(a))


def tan(input: Tensor) -> Tensor:
    """The tangent of each element, an angle in radians."""
    return sin(input) / cos(input)


def asin(input: Tensor) -> Tensor:
    """The inverse sine of each element, in [-π/2, π/2]."""
    input = _floating(input)
    return atan2(input, sqrt((1 - input) * (1 + input)))


def acos(input: Tensor) -> Tensor:
    """The inverse cosine of each element, in [0, π]."""
    input = _floating(input)
    return atan2(sqrt((1 - input) * (1 + input)), input)


def atan(input: Tensor) -> Tensor:
    """The inverse tangent of each element, in [-π/2, π/2]."""
    return atan2(input, 1.0)


@in_float32
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine of each element."""
    return (expm1(input) - expm1(-_floating(input))) * 0.5


@in_float32
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine of each element."""
    return (exp(input) + exp(-_floating(input))) * 0.5


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return _real("tanh", input, lambda g, out: g * (1 - out * out))


def sigmoid(input: Tensor) -> Tensor:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return _real("sigmoid", input, lambda g, out: g * out * (1 - out))


def erf(input: Tensor) -> Tensor:
    """The Gauss error function of each element."""
    return _real("erf", input, lambda g, a: g * (2 / math.sqrt(math.pi)) * exp(-(a * a)))


def relu(input: Tensor) -> Tensor:
    """`max(input, 0)`. Its gradient at 0 is 0."""
    expect_tensors("relu", input)
    return piecewise_linear(apply("maximum", [input, 0], _relu_derivative))


@composed_form("relu_backward")
def _where_positive(g: Tensor, out: Tensor) -> Tensor:
    return where(out <= 0, 0.0, g)


def _relu_derivative(g: Tensor, out: Tensor) -> Tensor:
    """An op of its own, so that lowering can tell it from a `where` whose number comes at run time."""
    return (
        _where_positive(g, out)
        if is_grad_enabled()
        else emit("relu_backward", [g, out], g._layout.shape, g.dtype)
    )


def _float_test(op: str, input: Tensor) -> Tensor:
    operands, dtype = promote(op, [input], float32)
    return pointwise(op, operands, dtype, bool_)


def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return _float_test("isnan", input)


def isinf(input: Tensor) -> Tensor:
    """Whether each element is inf or -inf."""
    return _float_test("isinf", input)


def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    return ~(isnan(input) | isinf(input))


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN by `nan`, and infinities by `posinf` and `neginf`, or else by the dtype's limits."""
    infinite = isinf(input)
    if not input.dtype.is_floating_point:
        return input.clone()
    limits = finfo(input.dtype)
    result = where(infinite & (input > 0), limits.max if posinf is None else posinf, input)
    result = where(infinite & (input < 0), limits.min if neginf is None else neginf, result)
    return where(isnan(input), 0.0 if nan is None else nan, result)


class Methods:
    neg = neg
    abs = abs
    sign = sign
    floor = floor
    ceil = ceil
    trunc = trunc
    round = round
    frac = frac
    square = square
    reciprocal = reciprocal
    sqrt = sqrt
    rsqrt = rsqrt
    exp = exp
    exp2 = exp2
    expm1 = expm1
    log = log
    log2 = log2
    log10 = log10
    log1p = log1p
    sin = sin
    cos = cos
    tan = tan
    asin = asin
    acos = acos
    atan = atan
    sinh = sinh
    cosh = cosh
    tanh = tanh
    sigmoid = sigmoid
    erf = erf
    relu = relu
    isnan = isnan
    isinf = isinf
    isfinite = isfinite
    nan_to_num = nan_to_num

    neg_ = in_place(neg)
    abs_ = in_place(abs)
    sign_ = in_place(sign)
    floor_ = in_place(floor)
    ceil_ = in_place(ceil)
    round_ = in_place(round)
    sqrt_ = in_place(sqrt)
    rsqrt_ = in_place(rsqrt)
    exp_ = in_place(exp)
    log_ = in_place(log)
    tanh_ = in_place(tanh)
    sigmoid_ = in_place(sigmoid)
    relu_ = in_place(relu)
    nan_to_num_ = in_place(nan_to_num)
