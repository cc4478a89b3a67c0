"""Special functions: gamma, error and Bessel functions. `pw.special` has those that `__all__` leaves out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError
from ...ir.dtypes import float32, summed_as
from ..dispatch import alias, expect_tensors, is_tensor
from ..modes import no_grad
from .arithmetic import where
from .checks import as_int
from .mutation import in_place
from .pointwise import Derivative, Operand, cast, promote, rounds_once, with_derivatives

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["lgamma", "digamma", "polygamma", "mvlgamma", "erfc", "erfinv", "xlogy", "sinc", "i0"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _widened(input: Tensor) -> Tensor:
    return cast(input, summed_as(input.dtype) if input.dtype.is_floating_point else float32)


def _like(result: Tensor, input: Tensor) -> Tensor:
    return cast(result, input.dtype) if input.dtype.is_floating_point else result


def _approximated(name: str, input: Tensor, derivative: Derivative, *settings: int) -> Tensor:
    from .. import approximations  # on first use, since few programs need it

    x = _widened(input)
    with no_grad():
        out = getattr(approximations, name)(*settings, alias(x))
    return _like(with_derivatives(name, out, [x], derivative), input)


def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the gamma function's absolute value."""
    return _approximated("lgamma", input, lambda g, a: g * digamma(a))


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(0, input)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    order = as_int("polygamma", "n", n, minimum=0)
    if order > 30:
        raise ArgumentError(f"polygamma: n must be at most 30, got {order}")
    return _approximated("polygamma", input, lambda g, a: g * polygamma(order + 1, a), order)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `p` dimensions."""
    count = as_int("mvlgamma", "p", p, minimum=1)
    if count > 2**16:
        raise ArgumentError(f"mvlgamma: p must be at most 65536, got {count}")
    x = _widened(input)
    terms = lgamma(x.unsqueeze(-1) - x.new_tensor(range(count)) / 2)
    return _like(terms.sum(-1) + count * (count - 1) / 4 * math.log(math.pi), input)


def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate for large inputs."""
    return _approximated("erfc", input, lambda g, a: g * -_ERF_SLOPE * (-a * a).exp())


def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without overflow for large inputs."""
    return _approximated("erfcx", input, lambda g, a, out: g * (2 * a * out - _ERF_SLOPE))


def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`; NaN outside [-1, 1]."""
    return _approximated("erfinv", input, lambda g, out: g * (out * out).exp() / _ERF_SLOPE)


def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution's CDF."""
    return _like(erfc(_widened(input) * -math.sqrt(0.5)) / 2, input)


def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(input))`, accurate in both tails."""

    def derivative(g: Tensor, a: Tensor) -> Tensor:
        lower = math.sqrt(2 / math.pi) / erfcx(where(a < 0, a, 0.0) * -math.sqrt(0.5))
        upper = (a * a * -0.5).exp() / math.sqrt(2 * math.pi) / ndtr(where(a < 0, 0.0, a))
        return g * where(a < 0, lower, upper)

    return _approximated("log_ndtr", input, derivative)


def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`: the standard normal distribution's quantiles."""
    return _approximated("ndtri", input, lambda g, out: g * (out * out / 2).exp() * math.sqrt(2 * math.pi))


def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _approximated("i0", input, lambda g, a: g * i1(a))


def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, without overflow."""
    return _approximated("i0e", input, lambda g, a, out: g * (i1e(a) - a.sign() * out))


def _over(value: Tensor, x: Tensor) -> Tensor:
    """`i1(x) / x` or `i1e(x) / x`, which tend to 1/2 at 0."""
    return where(x == 0, 0.5, value / where(x == 0, 1.0, x))


def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _approximated("i1", input, lambda g, a, out: g * (i0(a) - _over(out, a)))


def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, without overflow."""
    return _approximated("i1e", input, lambda g, a, out: g * (i0e(a) - a.sign() * out - _over(out, a)))


def _times_log(
    op: str, input: Operand, other: Operand, log: Callable[[Tensor], Tensor], shift: float
) -> Tensor:
    operands, dtype = promote(op, [input, other], float32)
    like = next(filter(is_tensor, operands), input)
    expect_tensors(op, like)
    wide = summed_as(dtype)
    x, y = (cast(v, wide) if is_tensor(v) else like.new_full((), v, dtype=wide) for v in operands)  # type: ignore[union-attr]
    with no_grad():
        out = where((x == 0) & ~y.isnan(), 0.0, x * log(y))
    derivatives = (
        lambda g, a, b: g * log(where((a == 0) & (b + shift <= 0), 1 - shift, b)),
        lambda g, a, b: g * a / (b + shift),
    )
    return cast(with_derivatives(op, out, [x, y], *derivatives), dtype)


@rounds_once
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0."""
    return _times_log("xlogy", input, other, lambda y: y.log(), 0.0)


@rounds_once
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0."""
    return _times_log("xlog1py", input, other, lambda y: y.log1p(), 1.0)


def entr(input: Tensor) -> Tensor:
    """The entropy term `-input * log(input)`; 0 at 0 and -inf below."""
    x = _widened(input)
    with no_grad():
        out = where(x < 0, -math.inf, where(x == 0, 0.0, -x * x.log()))
    return _like(with_derivatives("entr", out, [x], lambda g, a: -g * (a.log() + 1)), input)


def sinc(input: Tensor) -> Tensor:
    """`sin(πx) / (πx)`, and 1 at 0."""
    angle = _widened(input) * math.pi
    is_small = angle.abs() < 0.25  # where the quotient's derivative would cancel
    square, large = where(is_small, angle, 0.0) ** 2, where(is_small, 1.0, angle)
    series = 1 - square / 110
    for divisor in (72, 42, 20, 6):
        series = 1 - square / divisor * series
    return _like(where(is_small, series, large.sin() / large), input)


class Methods:
    lgamma = lgamma
    digamma = digamma
    mvlgamma = mvlgamma
    erfc = erfc
    erfinv = erfinv
    xlogy = xlogy
    sinc = sinc
    i0 = i0

    def polygamma(self: Any, n: int) -> Tensor:
        return polygamma(n, self)

    lgamma_ = in_place(lgamma)
    erfinv_ = in_place(erfinv)
