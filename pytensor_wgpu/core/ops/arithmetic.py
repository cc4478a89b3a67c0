"""Elementwise ops of several operands: arithmetic, comparisons, logic and selection."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import bool_, float32, int64, uint8, wrapped
from ..dispatch import expect_tensors, is_tensor
from ..modes import is_autocast_enabled
from .checks import broadcast_shapes, expect_broadcastable, expect_choice, expect_dtype
from .mutation import in_place
from .pointwise import (
    Operand,
    apply,
    cast,
    dtype_of,
    pointwise,
    promote,
    require,
    rounds_once,
    scalar,
    with_derivatives,
    zero_derivative,
)

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "atan2", "maximum", "minimum",
    "clamp", "clamp_min", "clamp_max", "lerp", "addcmul", "addcdiv", "masked_fill", "eq", "ne", "lt", "le",
    "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "logical_and", "logical_or",
    "logical_xor", "logical_not", "clip",
]  # fmt: skip


def _both_bool(op: str, a: Operand, b: Operand) -> bool:
    return dtype_of(op, a) is bool_ and dtype_of(op, b) is bool_


def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input + alpha * other`, broadcast. Either operand may be a number."""
    if _both_bool("add", input, other):
        return bitwise_or(input, other)
    if is_tensor(alpha) or alpha != 1:
        return _with_scaled(add, input, other, alpha)
    return apply("add", [input, other], lambda g: g, lambda g: g)


def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input - alpha * other`, broadcast. Either operand may be a number."""
    if _both_bool("sub", input, other):
        raise DTypeError("sub: booleans cannot be subtracted; use ^, or convert them with .long()")
    if is_tensor(alpha) or alpha != 1:
        return _with_scaled(sub, input, other, alpha)
    return apply("sub", [input, other], lambda g: g, lambda g: -g)


@rounds_once
def _with_scaled(op: Callable[..., Tensor], input: Operand, other: Operand, alpha: Operand) -> Tensor:
    if is_tensor(other) and not other.dtype.is_floating_point:  # it must not wrap in a narrower dtype
        other = promote("add", [other, input])[0][0]
    return op(input, other * alpha)


def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`, broadcast. Either operand may be a number."""
    if _both_bool("mul", input, other):
        return bitwise_and(input, other)
    return apply("mul", [input, other], lambda g, b: g * b, lambda g, a: g * a)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, as floats. A `rounding_mode` of "floor" or "trunc" rounds it, and keeps integers."""
    expect_choice("div", "rounding_mode", rounding_mode, (None, "floor", "trunc"))
    if rounding_mode:
        return _divide(f"{rounding_mode}_divide", input, other, zero_derivative, zero_derivative)
    return apply(
        "div", [input, other], lambda g, b: g / b, lambda g, a, b: -g * (a / b / b), at_least=float32
    )


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`: the quotient, rounded down."""
    return div(input, other, rounding_mode="floor")


def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other` as in Python: the result has the divisor's sign."""
    return _divide("remainder", input, other, lambda g: g, lambda g, a, b: -g * floor_divide(a, b))


def fmod(input: Operand, other: Operand) -> Tensor:
    """`input % other` as in C: the result has the dividend's sign."""
    return _divide("fmod", input, other, lambda g: g, lambda g, a, b: -g * div(a, b, rounding_mode="trunc"))


def _divide(op: str, a: Any, b: Any, *derivatives: Any) -> Tensor:
    (a, b), dtype = promote(op, [a, b], int64)
    if dtype.is_integer:
        message = f"{op}: integer division by zero"
        if is_tensor(b):
            b = require(b != 0, b, message, fallback=1)
        elif (wrapped(int(b), dtype) if dtype.is_small_integer else b) == 0:
            raise ArgumentError(message)
    return apply(op, [a, b], *derivatives)


def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, broadcast. Either operand may be a number."""
    (a, b), dtype = promote("pow", [input, exponent], int64)
    if dtype.is_half and is_autocast_enabled():  # as in PyTorch, since 256² overflows
        (a, b), dtype = [cast(x, float32) if is_tensor(x) else x for x in (a, b)], float32
    if is_tensor(a) and not is_tensor(b):
        if dtype.is_integer and b < 0:
            raise ArgumentError(f"pow: integers cannot be raised to the negative power {b}; use .float()")
        if b == 2:
            return with_derivatives("pow", pointwise("mul", [a, a], dtype), [a], lambda g, a: g * a * 2)
    return apply("pow", [a, b], _pow_by_base, _pow_by_exponent)


def _pow_by_base(g: Tensor, a: Tensor, b: Operand) -> Tensor:
    if is_tensor(b):
        return where(b == 0, 0.0, g * b * a ** (b - 1))
    return zero_derivative(g) if b == 0 else g * b * a ** (b - 1)


def _pow_by_exponent(g: Tensor, a: Any, b: Tensor, out: Tensor) -> Tensor:
    base = a if is_tensor(a) else g.new_full((), a)
    is_flat = (base == 0) & (b >= 0)
    return where(is_flat, 0.0, g * out * where(is_flat, 1.0, base).log())


def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point with y = `input` and x = `other`, in [-π, π]."""

    def over_radius(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        squared = a * a + b * b
        return where(squared == 0, 0.0, x / squared) if is_tensor(squared) else x / squared

    derivatives = (lambda g, a, b: over_radius(g * b, a, b), lambda g, a, b: over_radius(-g * a, a, b))
    return apply("atan2", [input, other], *derivatives, at_least=float32)


def _unless_beaten(g: Tensor, beaten: Tensor, tied: Tensor) -> Tensor:
    return where(beaten, 0.0, where(tied, g * 0.5, g))


def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of `input` and `other`, which may be a number here. NaN wins; a tie shares the gradient."""
    return apply(
        "maximum",
        [input, other],
        lambda g, a, b: _unless_beaten(g, a < b, a == b),
        lambda g, a, b: _unless_beaten(g, b < a, a == b),
    )


def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of `input` and `other`, which may be a number here. NaN wins; a tie shares the gradient."""
    return apply(
        "minimum",
        [input, other],
        lambda g, a, b: _unless_beaten(g, a > b, a == b),
        lambda g, a, b: _unless_beaten(g, b > a, a == b),
    )


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits each element to `min`, `max` or both. A value that equals a bound keeps its gradient."""
    expect_tensors("clamp", input)
    if min is None and max is None:
        raise ArgumentError("clamp: give min, max or both")
    broadcast_shapes("clamp", [each.shape for each in (input, min, max) if is_tensor(each)])
    if min is not None:
        input = apply(
            "maximum",
            [input, min],
            lambda g, a, b: where(a >= b, g, 0.0),
            lambda g, a, b: where(a < b, g, 0.0),
        )
    if max is not None:
        input = apply(
            "minimum",
            [input, max],
            lambda g, a, b: where(a <= b, g, 0.0),
            lambda g, a, b: where(a > b, g, 0.0),
        )
    return input


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raises each element to at least `min`."""
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lowers each element to at most `max`."""
    return clamp(input, max=max)


@rounds_once
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, written so that weights 0 and 1 give the ends exactly."""
    return input * (1 - weight) + end * weight


def factor_for(op: str, name: str, factor: Any, *tensors: Tensor) -> Any:
    """PyTorch gives a factor the tensors' dtype, and so would cut 0.5 to 0 for integers."""
    if not isinstance(factor, float) or any(each.dtype.is_floating_point for each in tensors):
        return factor
    if not factor.is_integer():
        raise ArgumentError(f"{op}: {name} must be whole for integers, got {factor}; use .float()")
    return int(factor)


@rounds_once
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    if not tensor1.dtype.is_floating_point:
        (tensor1, *_), _ = promote("addcmul", [tensor1, tensor2, input])
        value = factor_for("addcmul", "value", value, tensor1, tensor2)
    return add(input, tensor1 * tensor2, alpha=value)


@rounds_once
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return add(input, tensor1 / tensor2, alpha=value)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    if not (is_tensor(condition) and condition.dtype is bool_):
        condition = cast(condition, bool_) if is_tensor(condition) and condition.dtype is uint8 else condition
        expect_dtype("where", "the condition", condition, bool_)
    (a, b), dtype = promote("where", [input, other])
    out = pointwise("where", [condition, a, b], dtype)
    return with_derivatives(
        "where", out, [a, b, condition], lambda g, c: where(c, g, 0.0), lambda g, c: where(c, 0.0, g)
    )


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` wherever the boolean `mask` is true. The mask broadcasts."""
    expect_tensors("masked_fill", input)
    expect_dtype("masked_fill", "the mask", mask, bool_)
    broadcast_shapes("masked_fill", [input.shape, mask.shape])
    if is_tensor(value):
        expect_broadcastable("masked_fill", "the value", value.shape, ())
        return where(mask, cast(value, input.dtype), input)
    return where(mask, scalar("masked_fill", value, input.dtype, input._storage.backend).number, input)


def _compare(name: str, op: str, a: Operand, b: Operand, swap: bool = False) -> Tensor:
    operands, dtype = promote(name, [a, b])
    broadcast_shapes(name, [each.shape for each in operands if is_tensor(each)] or [()])
    return pointwise(op, operands[::-1] if swap else operands, dtype, bool_)


def eq(input: Operand, other: Operand) -> Tensor:
    """`input == other`, for each element."""
    return _compare("eq", "eq", input, other)


def ne(input: Operand, other: Operand) -> Tensor:
    """`input != other`, for each element."""
    return _compare("ne", "ne", input, other)


def lt(input: Operand, other: Operand) -> Tensor:
    """`input < other`, for each element."""
    return _compare("lt", "lt", input, other)


def le(input: Operand, other: Operand) -> Tensor:
    """`input <= other`, for each element."""
    return _compare("le", "le", input, other)


def gt(input: Operand, other: Operand) -> Tensor:
    """`input > other`, for each element."""
    return _compare("gt", "lt", input, other, swap=True)


def ge(input: Operand, other: Operand) -> Tensor:
    """`input >= other`, for each element."""
    return _compare("ge", "le", input, other, swap=True)


def _bitwise(op: str, *operands: Operand) -> Tensor:
    promoted, dtype = promote(op, operands)
    if dtype.is_floating_point:
        raise DTypeError(
            f"bitwise_{op}: expected booleans or integers, got {dtype}; compare first, as in x != 0"
        )
    return pointwise(op, promoted, dtype)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`, for integers or booleans."""
    return _bitwise("and", input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`, for integers or booleans."""
    return _bitwise("or", input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`, for integers or booleans."""
    return _bitwise("xor", input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`, for integers or booleans."""
    return _bitwise("not", input)


def _logical(op: str, *operands: Tensor) -> Tensor:
    expect_tensors(f"logical_{op}", *operands)
    return _bitwise(op, *(cast(each, bool_) for each in operands))


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both `input` and `other` are nonzero."""
    return _logical("and", input, other)


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where `input`, `other` or both are nonzero."""
    return _logical("or", input, other)


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Where exactly one of `input` and `other` is nonzero."""
    return _logical("xor", input, other)


def logical_not(input: Tensor) -> Tensor:
    """Where `input` is zero."""
    return _logical("not", input)


clip = clamp


class Methods:
    add = add
    sub = sub
    mul = mul
    div = div
    floor_divide = floor_divide
    remainder = remainder
    fmod = fmod
    pow = pow
    atan2 = atan2
    maximum = maximum
    minimum = minimum
    clamp = clamp
    clip = clamp
    clamp_min = clamp_min
    clamp_max = clamp_max
    lerp = lerp
    addcmul = addcmul
    addcdiv = addcdiv
    masked_fill = masked_fill
    eq = eq
    ne = ne
    lt = lt
    le = le
    gt = gt
    ge = ge
    bitwise_and = bitwise_and
    bitwise_or = bitwise_or
    bitwise_xor = bitwise_xor
    bitwise_not = bitwise_not
    logical_and = logical_and
    logical_or = logical_or
    logical_xor = logical_xor
    logical_not = logical_not

    add_ = in_place(add, saves_input=False)
    sub_ = in_place(sub, saves_input=False)
    mul_ = in_place(mul)
    div_ = in_place(div)
    floor_divide_ = in_place(floor_divide)
    remainder_ = in_place(remainder)
    pow_ = in_place(pow)
    bitwise_and_ = in_place(bitwise_and)
    bitwise_or_ = in_place(bitwise_or)
    bitwise_xor_ = in_place(bitwise_xor)
    addcmul_ = in_place(addcmul)
    addcdiv_ = in_place(addcdiv)
    lerp_ = in_place(lerp)
    clamp_ = in_place(clamp)
    clamp_min_ = in_place(clamp_min)
    clamp_max_ = in_place(clamp_max)
    masked_fill_ = in_place(masked_fill)
