"""Rarer elementwise functions, each a formula in other ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ...errors import DTypeError
from ...ir.dtypes import finfo, float32
from ..dispatch import is_tensor
from ..modes import in_float32
from ..tape import track
from .arithmetic import sub, where
from .derived import logaddexp
from .pointwise import Operand, cast, promote, rounds_once, widened, with_derivatives

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "asinh", "acosh", "hypot", "signbit", "copysign", "nextafter", "fmax", "fmin", "isposinf", "isneginf",
    "deg2rad", "rad2deg", "heaviside", "logaddexp2", "ldexp", "rsub",
]  # fmt: skip

_HUGE = 1e9  # beyond it, x² + 1 is x², and the square comes near to overflow


def _floats(op: str, *operands: Any) -> list[Any]:
    return promote(op, operands, float32)[0]


@in_float32
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine of each element."""
    (input,) = _floats("asinh", input)
    x = input.detach().abs()
    size = where(x > _HUGE, x.log() + math.log(2), (x + x * x / (1 + (x * x + 1).sqrt())).log1p())
    return track("asinh", where(input < 0, -size, size), (input, lambda g, x: g * (x * x + 1).rsqrt(), input))


@in_float32
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine of each element; NaN below 1."""
    (input,) = _floats("acosh", input)
    x = input.detach()
    out = where(x > _HUGE, x.log() + math.log(2), (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())
    return track("acosh", out, (input, lambda g, x: g * ((x - 1) * (x + 1)).rsqrt(), input))


@rounds_once
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow."""
    operands = _floats("hypot", input, other)
    a, b = (each.detach().abs() for each in operands)
    larger = a.maximum(b)
    out = where(larger == 0, 0.0, larger * (1 + (a.minimum(b) / larger) ** 2).sqrt())
    out = where(a.isinf() | b.isinf(), math.inf, out)
    return with_derivatives(
        "hypot", out, operands, lambda g, a, out: g * (a / out), lambda g, b, out: g * (b / out)
    )


def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, or is -0.0. It is false for NaN."""
    x = input.detach()
    return (x < 0) | ((x == 0) & (1 / x < 0)) if x.dtype.is_floating_point else x < 0


def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    input, other = _floats("copysign", input, other)
    is_negative = signbit(other) if is_tensor(other) else input.new_full((), math.copysign(1, other)) < 0
    return where(is_negative, -input.abs(), input.abs())


def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The next number after `input`, toward `other`. A GPU may give 0 in place of a subnormal one."""
    (input, other), dtype = promote("nextafter", [input, other], float32)
    limits, x, goal = finfo(dtype), widened(input.detach()), widened(other.detach())
    # A little over half of the gap to the neighbour, so that the sum rounds to it.
    step = (x.abs() * (limits.eps / 2 * (1 + limits.eps))).clamp(min=limits.tiny * limits.eps)
    moved = where(x.isinf(), x.sign() * limits.max, x + where(goal > x, step, -step))
    out = cast(where((x == goal) | goal.isnan(), goal, moved), dtype)
    return with_derivatives("nextafter", out, [input], lambda g: g)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of `input` and `other`. A number wins over NaN."""
    return where((input >= other) | other.isnan(), input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of `input` and `other`. A number wins over NaN."""
    return where((input <= other) | other.isnan(), input, other)


def isposinf(input: Tensor) -> Tensor:
    """Whether each element is inf."""
    return input.isinf() & (input > 0)


def isneginf(input: Tensor) -> Tensor:
    """Whether each element is -inf."""
    return input.isinf() & (input < 0)


def deg2rad(input: Tensor) -> Tensor:
    """Angles in degrees, as radians."""
    return input * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Angles in radians, as degrees."""
    return input * (180 / math.pi)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """The step function: 0 below zero, 1 above it, and `values` at it."""
    if values.dtype is not input.dtype:
        raise DTypeError(f"heaviside: values of {values.dtype} do not fit an input of {input.dtype}")
    return where(input == 0, values.detach(), cast(input > 0, input.dtype))


@rounds_once
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@rounds_once
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    return input * 2.0**other


def rsub(input: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


class Methods:
    asinh = asinh
    acosh = acosh
    hypot = hypot
    signbit = signbit
    copysign = copysign
    nextafter = nextafter
    fmax = fmax
    fmin = fmin
    isposinf = isposinf
    isneginf = isneginf
    deg2rad = deg2rad
    rad2deg = rad2deg
    heaviside = heaviside
    logaddexp2 = logaddexp2
    ldexp = ldexp
