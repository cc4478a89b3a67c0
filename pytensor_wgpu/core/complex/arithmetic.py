"""The complex forms of elementwise ops and of a few reductions, each under the name of its real op."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import DTypeError
from ...ir.dtypes import DType, complex64, complex128, float32, float64, get_default_dtype, summed_as
from ..dispatch import is_tensor
from ..linalg import products
from ..ops import arithmetic
from ..ops.checks import Dims, as_dim, as_dims
from ..ops.complex import angle, joined, magnitude, parts
from ..ops.joining import cat
from ..pairs import as_real, from_pairs, is_complex
from ..tensor import Tensor
from .tensor import as_complex

__all__ = [
    "add", "sub", "mul", "div", "neg", "abs", "reciprocal", "square", "pow", "sqrt", "rsqrt", "exp", "exp2",
    "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sigmoid", "lerp",
    "addcmul", "addcdiv", "eq", "ne", "isnan", "isinf", "isfinite", "isclose", "allclose", "equal", "where",
    "masked_fill", "nan_to_num", "norm", "var", "std", "prod", "cumprod", "is_floating_point",
    "result_type",
]  # fmt: skip

Parts = tuple[Any, Any]  # tensors or numbers; the imaginary part of a real operand is None


def part_dtype(operands: Sequence[Any]) -> DType:
    """As in real ops, tensors of shape () decide only where no other holds floats."""
    floats = [x for x in operands if is_tensor(x) and as_real(x).dtype.is_floating_point]
    dtypes = [as_real(x).dtype for x in [x for x in floats if x.ndim] or floats]
    return float64 if float64 in dtypes else float32 if dtypes else summed_as(get_default_dtype())


def split(*operands: Any) -> list[Parts]:
    """Each operand's real and imaginary parts, in their common dtype."""
    dtype, found = part_dtype(operands), list[Parts]()
    for each in operands:
        if isinstance(each, np.ndarray):
            each = as_complex(each, dtype, next(filter(is_tensor, operands)).device)
        if is_complex(each):
            a, b = parts(as_complex(each, dtype))
            found.append((a, b))
        elif is_tensor(each):
            found.append((each.to(dtype), None))
        elif isinstance(each, complex | np.complexfloating):
            found.append((float(each.real), float(each.imag)))
        elif isinstance(each, int | float | np.number | np.bool_):
            found.append((float(each), None))
        else:
            raise DTypeError(f"expected a tensor or a number, got {type(each).__name__}")
    return found


def join(real: Tensor, imag: Any) -> Tensor:
    return joined(real, imag if is_tensor(imag) else real.new_full((), imag or 0.0))


def bilinear(product: Callable[[Any, Any], Tensor], x: Parts, y: Parts) -> Tensor:
    """The complex form of a real `product`, such as `*` or `@`."""
    (a, b), (c, d) = x, y
    if b is None:
        return join(product(a, c), None if d is None else product(a, d))
    if d is None:
        return joined(product(a, c), product(b, c))
    return joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    other = other * alpha if is_tensor(alpha) or alpha != 1 else other
    if is_complex(input) and is_complex(other) and input.dtype is other.dtype and input.shape == other.shape:
        return from_pairs(input._pairs + other._pairs)
    (a, b), (c, d) = split(input, other)
    return join(a + c, d if b is None else b if d is None else b + d)


def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return add(input, other, alpha=-alpha)


def mul(input: Any, other: Any) -> Tensor:
    if is_complex(input) and type(other) in (int, float):
        return from_pairs(input._pairs * other)
    return bilinear(operator.mul, *split(input, other))


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        raise DTypeError("div: complex numbers cannot be rounded")
    x, (c, d) = split(input, other)
    if d is None:
        return bilinear(operator.truediv, x, (c, None))
    if not is_tensor(c):
        c, d = x[0].new_full((), c), x[0].new_full((), d)
    scale = arithmetic.maximum(c.detach().abs(), d.detach().abs())  # so that the squares stay in range
    c, d = c / scale, d / scale
    size = (c * c + d * d) * scale
    return bilinear(lambda p, q: p * q / size, x, (c, -d))


def neg(input: Tensor) -> Tensor:
    return -input


abs = magnitude


def reciprocal(input: Tensor) -> Tensor:
    return div(1.0, input)


def square(input: Tensor) -> Tensor:
    return mul(input, input)


def pow(input: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, int | float) and exponent in range(-64, 65):  # exact, and smooth at 0
        if not exponent:
            return from_pairs(input._pairs * 0.0 + input._pairs.new_tensor([1.0, 0.0]))
        base = reciprocal(input) if exponent < 0 else input
        out = base.clone()
        for bit in bin(int(math.fabs(exponent)))[3:]:
            out = mul(square(out), base) if bit == "1" else square(out)
        return out
    device = next(filter(is_tensor, (input, exponent))).device
    base = as_complex(input, part_dtype([input, exponent]), device)
    vanishes = eq(base, 0) & ((exponent.real > 0) | (exponent == 0))
    at_zero = (exponent == 0) * 1.0
    return where(vanishes, at_zero, exp(mul(log(where(vanishes, 1.0, base)), exponent)))


def sqrt(input: Tensor) -> Tensor:
    (a, b), size = parts(input), magnitude(input)
    is_left, sign = a < 0, arithmetic.where(angle(input.detach()) < 0, -1.0, 1.0).to(a.dtype)
    larger = ((size + arithmetic.where(is_left, -a, a)) / 2).sqrt()
    smaller = b / (2 * arithmetic.where(size == 0, 1.0, larger))
    return joined(
        arithmetic.where(is_left, sign * smaller, larger), arithmetic.where(is_left, sign * larger, smaller)
    )


def rsqrt(input: Tensor) -> Tensor:
    return reciprocal(sqrt(input))


def exp(input: Tensor) -> Tensor:
    a, b = parts(input)
    size = a.exp()
    return joined(size * b.cos(), size * b.sin())


def exp2(input: Tensor) -> Tensor:
    return exp(input * math.log(2))


def expm1(input: Tensor) -> Tensor:
    a, b = parts(input)
    return joined(a.expm1() * b.cos() - 2 * (b / 2).sin() ** 2, a.exp() * b.sin())


def log(input: Tensor) -> Tensor:
    return joined(magnitude(input).log(), angle(input))


def log2(input: Tensor) -> Tensor:
    return log(input) / math.log(2)


def log10(input: Tensor) -> Tensor:
    return log(input) / math.log(10)


def log1p(input: Tensor) -> Tensor:
    is_small = magnitude(input.detach()) < 0.5
    (a, b), (far, turn) = parts(where(is_small, input, 0.0)), parts(log(input + 1))
    return joined(arithmetic.where(is_small, (a * (a + 2) + b * b).log1p() / 2, far), turn)


def sin(input: Tensor) -> Tensor:
    a, b = parts(input)
    return joined(a.sin() * b.cosh(), a.cos() * b.sinh())


def cos(input: Tensor) -> Tensor:
    a, b = parts(input)
    return joined(a.cos() * b.cosh(), -a.sin() * b.sinh())


def sinh(input: Tensor) -> Tensor:
    a, b = parts(input)
    return joined(a.sinh() * b.cos(), a.cosh() * b.sin())


def cosh(input: Tensor) -> Tensor:
    a, b = parts(input)
    return joined(a.cosh() * b.cos(), a.sinh() * b.sin())


def tanh(input: Tensor) -> Tensor:
    a, b = parts(input)
    real, imag = a.tanh(), b.tan()
    return div(joined(real, imag), joined(real.new_ones(()), real * imag))  # no part of which overflows


def tan(input: Tensor) -> Tensor:
    return tanh(input * 1j) * -1j


def sigmoid(input: Tensor) -> Tensor:
    is_left = input.real < 0
    small = exp(where(is_left, input, -input))
    return div(where(is_left, small, 1.0), small + 1)


def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    return input * (1 - weight) + end * weight


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    return add(input, tensor1 * tensor2, alpha=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    return add(input, tensor1 / tensor2, alpha=value)


def _or_zero(part: Any) -> Any:
    return 0.0 if part is None else part


def eq(input: Any, other: Any) -> Tensor:
    (a, b), (c, d) = split(input, other)
    return (a == c) & (_or_zero(b) == _or_zero(d))


def ne(input: Any, other: Any) -> Tensor:
    return ~eq(input, other)


def isnan(input: Tensor) -> Tensor:
    return as_real(input).isnan().any(-1)


def isinf(input: Tensor) -> Tensor:
    return as_real(input).isinf().any(-1)


def isfinite(input: Tensor) -> Tensor:
    return as_real(input).isfinite().all(-1)


def is_floating_point(input: Tensor) -> bool:
    return False


def result_type(tensor1: Any, tensor2: Any) -> DType:
    return complex128 if part_dtype([tensor1, tensor2]) is float64 else complex64


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    gap = magnitude(sub(input, other))
    close = eq(input, other) | ((gap < math.inf) & (gap <= atol + rtol * other.abs()))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


def allclose(input: Tensor, other: Tensor, *args: Any, **kwargs: Any) -> bool:
    return bool(isclose(input, other, *args, **kwargs).all())


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(eq(input, other).all())


def where(condition: Tensor, input: Any, other: Any) -> Tensor:
    (a, b), (c, d) = split(input, other)
    real = arithmetic.where(condition, a, c)
    if not (is_tensor(b) or is_tensor(d)):  # two numbers alone would give the default dtype
        b = real.new_full((), _or_zero(b))
    return joined(real, arithmetic.where(condition, _or_zero(b), _or_zero(d)))


def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    if not is_complex(input):
        raise DTypeError(f"masked_fill: a tensor of {input.dtype} cannot hold a complex number")
    return where(mask, value, input)


def nan_to_num(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return from_pairs(as_real(input).nan_to_num(*args, **kwargs))


def norm(input: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if p == "nuc":
        return products.norm(input, p, dim, keepdim, dtype=dtype)
    return input.to(dtype=dtype).abs().norm(p, dim, keepdim)


def var(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    a, b = parts(input)
    return a.var(*args, **kwargs) + b.var(*args, **kwargs)


def std(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return var(input, *args, **kwargs).sqrt()


def prod(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    dims = as_dims("prod", input.real, dim)
    for each in dims:
        while (length := input.shape[each]) != 1:
            if not length:
                input = input.sum(each, keepdim=True) + 1
                break
            low, high, odd = input.split([length // 2, length // 2, length % 2], each)
            input = cat([mul(low, high), odd], each)
    return (input if keepdim else input.squeeze(dims)).clone()


def cumprod(input: Tensor, dim: int) -> Tensor:
    dim, out, reach = as_dim("cumprod", input.real, dim), input.clone(), 1
    while input.ndim and reach < (length := input.shape[dim]):  # each round doubles an element's factors
        done, rest = out.split([reach, length - reach], dim)
        out, reach = cat([done, rest * out.narrow(dim, 0, length - reach)], dim), 2 * reach
    return out
