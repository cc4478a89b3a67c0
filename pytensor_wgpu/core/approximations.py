"""The values of the special functions, from elementary ops. Each takes float32 or float64, untracked."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.dtypes import float64
from .ops.arithmetic import where

if TYPE_CHECKING:
    from .tensor import Tensor

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_NODES = 96


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule, for coefficients from the constant up."""
    total = coefficients[-1]
    for each in reversed(coefficients[:-1]):
        total = total * x + each if each else total * x
    return total


@cache
def _fitted(function: Callable[[float], float], is_double: bool) -> list[float]:
    """The Chebyshev series of a function on [-1, 1], as far as its terms matter."""
    odd = 2 * np.arange(_NODES) + 1
    values = np.array([function(math.cos(math.pi * each / (2 * _NODES))) for each in odd])
    turns = np.outer(np.arange(_NODES), odd) % (4 * _NODES)
    series = np.cos(turns * (math.pi / (2 * _NODES))) @ values * (2 / _NODES)
    series[0] /= 2
    matter = np.abs(series) > values.min() * (2e-15 if is_double else 3e-8)
    return series[: np.flatnonzero(matter)[-1] + 1].tolist()


def _chebyshev(function: Callable[[float], float], t: Tensor) -> Tensor:
    """`function(t)`, by Clenshaw's recurrence."""
    first, *middle, last = _fitted(function, t.dtype is float64)
    twice = t * 2
    current: Any = last
    previous: Any = 0.0
    for each in reversed(middle):
        current, previous = twice * current + (each - previous), current
    return t * current + (first - previous)


def _squeezed(x: Tensor) -> Tensor:
    """Maps [0, inf] to [-1, 1]."""
    return 1 - 8 / (x + 4)


def _stretched(t: float) -> float:
    return 4 * (1 + t) / (1 - t)


# The gamma function


def _zeta(s: int, x: Any, is_double: bool) -> Any:
    """The sum of `(x + k) ** -s` over k = 0, 1, ..., by Euler-Maclaurin. For s = 1, it is -digamma(x)."""
    shift, terms = (10 + s // 2, 8) if is_double else (4 + s // 2, 4)
    series = [
        _BERNOULLI[j] * math.prod(range(s, s + 2 * j + 1)) / math.factorial(2 * j + 2) for j in range(terms)
    ]

    def power(base: Any, exponent: int) -> Any:
        return base if exponent == 1 else base**exponent

    inverse = 1 / (x + shift)
    total = power(inverse, s) * (0.5 + inverse * _polynomial(inverse * inverse, series))
    total = total + (inverse.log() if s == 1 else power(inverse, s - 1) / (s - 1))
    for k in reversed(range(shift)):
        total = total + power(1 / (x + k if k else x), s)
    return total


@cache
def _lgamma_series(terms: int) -> list[float]:
    """Of `lgamma(2 + u) / u`."""
    return [1 - np.euler_gamma, *[(-1) ** k * _zeta(k, 2.0, True) / k for k in range(2, terms + 1)]]


def lgamma(x: Tensor) -> Tensor:
    limit, taylor_terms, stirling_terms = (10, 26, 8) if x.dtype is float64 else (4, 11, 3)
    size = x.abs()
    whole, log_size = size.round(), size.log()
    u = size - whole
    # Small arguments step to 2 + u, whose series keeps the zeros at 1 and 2 exact.
    factors = where(whole == 0, u + 1, 1.0)
    for k in range(2, limit):
        factors = where(whole > k, factors * (u + k), factors)
    stepped = where(whole == 0, -factors.log(), factors.log()) - where(whole < 2, log_size, 0.0)
    near = u * _polynomial(u, _lgamma_series(taylor_terms)) + stepped
    stirling = [_BERNOULLI[j] / ((2 * j + 2) * (2 * j + 1)) for j in range(stirling_terms)]
    correction = _polynomial(1 / (size * size), stirling) / size + (math.log(2 * math.pi) - 1) / 2
    positive = where(whole > limit, (size - 0.5) * (log_size - 1) + correction, near)
    reflected = math.log(math.pi) - (u * math.pi).sin().abs().log() - log_size - positive
    return where(size == math.inf, math.inf, where(x < 0, reflected, positive))


def polygamma(n: int, x: Tensor) -> Tensor:
    is_negative = x < 0
    zeta = _zeta(n + 1, where(is_negative, 1 - x, x), x.dtype is float64) * float(math.factorial(n))
    # The reflection formula needs the nth derivative of π cot(πx), which is a polynomial in the cotangent.
    series = np.array([math.pi, 0.0])
    for _ in range(n):
        series = np.convolve(np.polyder(series), [-math.pi, 0.0, -math.pi])
    angle = (x - x.round()) * math.pi
    reflected = -zeta - _polynomial(angle.cos() / angle.sin(), series[::-1].tolist())
    at_poles = (-1) ** (n + 1) * math.inf if n else math.nan
    return where(is_negative, where(angle == 0, at_poles, reflected), zeta if n % 2 else -zeta)


# The error function


def _levelled_erfcx(t: float) -> float:
    x = _stretched(t)
    if x < 1.5:
        return (x + 0.5) * math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(200, 0, -1):
        fraction = x + k / 2 / fraction
    return (x + 0.5) / (fraction * math.sqrt(math.pi))


def _erfcx_of_size(size: Tensor) -> Tensor:
    return where(size == 0, 1.0, _chebyshev(_levelled_erfcx, _squeezed(size)) / (size + 0.5))


def erfcx(x: Tensor) -> Tensor:
    tail = _erfcx_of_size(x.abs())
    return where(x < 0, 2 * (x * x).exp() - tail, tail)


def erfc(x: Tensor) -> Tensor:
    tail = _erfcx_of_size(x.abs()) * (-x * x).exp()
    return where(x < 0, 2 - tail, tail)


def log_ndtr(x: Tensor) -> Tensor:
    scaled, exponent = _erfcx_of_size(x.abs() * math.sqrt(0.5)) / 2, x * x * -0.5
    return where(x < 0, scaled.log() + exponent, (-scaled * exponent.exp()).log1p())


# With w = -log(1 - y²), erfinv(y) / y is smooth in log(1 + w / 4), and grows as the root of w.
_REACH = math.log1p(708 / 4) / 2  # half of that logarithm's range, as far as float64 has normal numbers


def _levelled_erfinv(t: float) -> float:
    w = 4 * math.expm1((t + 1) * _REACH)
    y = math.sqrt(-math.expm1(-w))
    z = -NormalDist().inv_cdf(math.exp(-w) / (1 + y) / 2) * math.sqrt(0.5)
    if y < 0.5:  # 1 - y has lost digits of y, which a Newton step brings back
        z -= (math.erf(z) - y) * math.exp(z * z) * math.sqrt(math.pi) / 2
    return z / (y * math.sqrt(w + 1))


def _erfinv(y: Tensor, w: Tensor) -> Tensor:
    ratio = _chebyshev(_levelled_erfinv, (w / 4).log1p() / _REACH - 1)
    return y * where(w == math.inf, 1.0, ratio) * (w + 1).sqrt()


def erfinv(y: Tensor) -> Tensor:
    return _erfinv(y, -((1 - y) * (1 + y)).log())


def ndtri(p: Tensor) -> Tensor:
    return _erfinv(2 * p - 1, -(4 * p * (1 - p)).log()) * math.sqrt(2)


# Modified Bessel functions, from their integrals over half a turn

_ANGLES = (np.arange(4096) + 0.5) * (math.pi / 4096)


def _levelled_i0e(t: float) -> float:
    x = _stretched(t)
    return float(np.exp(-2 * x * np.sin(_ANGLES / 2) ** 2).mean()) * math.sqrt(x + 0.25)


def _levelled_i1e(t: float) -> float:
    x = _stretched(t)
    return float((np.exp(-2 * x * np.sin(_ANGLES / 2) ** 2) * np.sin(_ANGLES) ** 2).mean()) * (x + 1) ** 1.5


def i0e(x: Tensor) -> Tensor:
    return where(x == 0, 1.0, _chebyshev(_levelled_i0e, _squeezed(x.abs())) * (x.abs() + 0.25).rsqrt())


def i1e(x: Tensor) -> Tensor:
    beyond = x.abs() + 1
    return _chebyshev(_levelled_i1e, _squeezed(x.abs())) * (x / beyond) * beyond.rsqrt()


def i0(x: Tensor) -> Tensor:
    return i0e(x) * x.abs().exp()


def i1(x: Tensor) -> Tensor:
    return i1e(x) * x.abs().exp()
