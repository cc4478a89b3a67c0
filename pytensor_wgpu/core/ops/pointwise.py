"""What all elementwise ops share: type promotion, broadcasting and the wiring of derivatives."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from functools import cache, reduce, wraps
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ...backends.base import Backend
from ...backends.select import PLACEMENT
from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import (
    INT_MAX,
    INT_MIN,
    DType,
    bool_,
    category,
    float32,
    float64,
    from_stored,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    overflow_message,
    promoted,
    summed_as,
    to_stored,
    uint8,
    wrapped,
)
from ...ir.graph import Scalar
from ..dispatch import alias, emit, expect_tensors, is_tensor, observing_primitives
from ..modes import Function, autocast, is_grad_enabled, keeps_float64
from ..tape import constant, track
from .checks import broadcast_shapes, expect_floats, expect_integers
from .views import expanded

if TYPE_CHECKING:
    from ..tensor import Tensor

Operand: TypeAlias = "Tensor | float"
Derivative: TypeAlias = "Callable[..., Tensor]"

# The numbers that PyTorch takes for each dtype. A negative one wraps as uint8.
_RANGES = {uint8: (-255, 255), **{each: iinfo(each)[:2] for each in (int8, int16, int32, int64)}}
_NUMBERS_NEVER_WRAP = ("maximum", "minimum", "pow", "where")  # other ops wrap any number to a small integer


def dtype_of(op: str, thing: Any) -> DType:
    if is_tensor(thing):
        return thing._storage.data.dtype
    if type(thing) is float:
        return get_default_dtype()
    if isinstance(thing, bool | np.bool_):
        return bool_
    if isinstance(thing, int | np.integer):
        return int64
    if isinstance(thing, float | np.floating):
        return get_default_dtype()
    raise DTypeError(f"{op}: expected a tensor or a number, got {type(thing).__name__}; see pw.tensor(...)")


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def scalar(op: str, number: Any, dtype: DType, backend: Backend | None = None) -> Scalar:
    """Without a backend, an int64 must fit on every one."""
    if dtype is float32 and type(number) in (float, int) and -1e38 < number < 1e38:
        return Scalar(float(number), dtype)
    dtype_of(op, number)
    if dtype.is_integer:
        low, high = _RANGES[dtype]
        if not low <= (number := _plain(number)) <= high:
            raise ArgumentError(f"{op}: {number} does not fit {dtype}")
        if not INT_MIN <= number <= INT_MAX and not (backend and backend.has_int64):
            raise ArgumentError(overflow_message(op, str(number)))
        return Scalar(wrapped(int(number), dtype) if dtype is uint8 else int(number), dtype)
    if dtype is float32 and abs(_plain(number)) > 3.4028235677973366e38:  # what rounds to infinity
        return Scalar(np.inf if number > 0 else -np.inf, dtype)
    if dtype.is_half:
        with np.errstate(over="ignore"):
            return Scalar(float(from_stored(to_stored(number, dtype), dtype)), dtype)
    return Scalar(bool(number) if dtype is bool_ else float(number), dtype)


def cast(input: Tensor, dtype: DType) -> Tensor:
    old = input._storage.data.dtype
    if dtype is old:
        return input
    if dtype is int64 and PLACEMENT.choose and old.is_floating_point:
        # PyTorch leaves these results open. Its programs make them and mask them out, as T5 does with log(0).
        input = widened(input.detach()).nan_to_num(0.0, 2.0**30, -(2.0**30))
    return track("cast", emit("cast", [input], input._layout.shape, dtype), (input, lambda g: cast(g, old)))


def _beside_float64(operands: Sequence[Any]) -> Sequence[Any]:
    """Where ops move their operands, those on WebGPU must move before they are widened."""
    homes = [each.device for each in operands if is_tensor(each) and each.dtype is float64]
    if not (homes and PLACEMENT.choose):
        return operands
    return [each.to(homes[0]) if is_tensor(each) and each.is_cuda else each for each in operands]


def widened(input: Tensor) -> Tensor:
    """As float32, for a formula that needs at least that. Unlike `.float()`, it leaves float64 as it is."""
    return input if input._storage.data.dtype is float64 else cast(input, float32)


def as_indices(op: str, name: str, tensor: Tensor) -> Tensor:
    """Integers of any dtype, as int32 or int64. Every kernel reads both."""
    expect_integers(op, name, tensor)
    return cast(tensor, int32) if tensor.dtype.is_small_integer else tensor


def _are_float32(operands: Sequence[Any]) -> bool:
    """Whether they are float32 tensors, and perhaps Python numbers: the usual case, with nothing to cast."""
    has_tensor = False
    for each in operands:
        if type(each) is not float and type(each) is not int:
            if not is_tensor(each) or each._storage.data.dtype is not float32:
                return False
            has_tensor = True
    return has_tensor


def common_dtype(op: str, operands: Sequence[Any], at_least: DType = bool_) -> DType:
    """As in PyTorch, a tensor of shape () widens others only if it is of a higher category, as does a number.

    So float16 stays float16 beside one, and uint8 stays uint8 beside an integer. `at_least` counts as such a
    number, and float32 there stands for any float.
    """
    shaped = single = bool_
    number = get_default_dtype() if at_least is float32 else at_least
    for each in operands:
        if not is_tensor(each):
            number = promoted(number, dtype_of(op, each))
        elif each._layout.shape:
            shaped = promoted(shaped, each._storage.data.dtype)
        else:
            single = promoted(single, each._storage.data.dtype)
    if at_least is float64 or (single is float64 and keeps_float64.get()):
        return float64
    return max(shaped, single, number, key=category)  # the first of equals


def promote(op: str, operands: Sequence[Any], at_least: DType = bool_) -> tuple[list[Any], DType]:
    """Casts the tensors among `operands` to their `common_dtype`. Numbers stay numbers."""
    if at_least is not float64 and _are_float32(operands):
        return list(operands), float32
    dtype = common_dtype(op, operands, at_least)
    kept = summed_as(dtype)  # beside halves, a float32 of shape () keeps its digits, as a number does
    if dtype is float64:
        operands = _beside_float64(operands)
    return [cast(x, dtype) if is_tensor(x) and x.dtype is not kept else x for x in operands], dtype


def rounds_once(op: Function) -> Function:
    """For a formula of several tensors: it computes halves in float32, where no step overflows or rounds."""

    @wraps(op)
    def in_float32(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        if not any(map(_is_half, given)):
            return op(*args, **kwargs)
        dtype = common_dtype(op.__name__, [each for each in given if is_tensor(each)])
        wide = [widened(each) if _is_half(each) else each for each in given]
        with autocast(enabled=False):
            return cast(op(*wide[: len(args)], **dict(zip(kwargs, wide[len(args) :], strict=True))), dtype)

    return typing.cast(Function, in_float32)


def _is_half(thing: Any) -> bool:
    return is_tensor(thing) and thing._storage.data.dtype.is_half


def mixed_floats(op: str, *tensors: Any) -> tuple[list[Any], DType]:
    """For ops whose kernels load halves and float32 alike: the tensors, and the widest of their dtypes."""
    present = [each for each in tensors if each is not None]
    expect_floats(op, *present)
    dtype = reduce(promoted, [each.dtype for each in present])
    if dtype is float64:
        return [x if x is None else cast(x, dtype) for x in _beside_float64(tensors)], dtype
    return list(tensors), dtype


def promote_floats(op: str, *tensors: Any) -> list[Any]:
    """For ops that refuse integers. An optional tensor may be None."""
    present = [each for each in tensors if each is not None]
    expect_floats(op, *present)
    converted = iter(promote(op, present)[0])
    return [None if each is None else next(converted) for each in tensors]


def pointwise(
    op: str, operands: Sequence[Any], dtype: DType, result: DType | None = None, **attrs: Any
) -> Tensor:
    """Emits an elementwise primitive, untracked. Numbers among the operands take `dtype`."""
    shapes = [each._layout.shape for each in operands if is_tensor(each)]
    if not shapes:
        expect_tensors(op, *operands)
    shape = broadcast_shapes(op, shapes)
    inputs: list[Tensor | Scalar] = []
    for each in operands:
        if is_tensor(each):
            inputs.append(each if each._layout.shape == shape else _broadcast(each, shape))
        elif dtype.is_integer:
            backend = next(x._storage.backend for x in operands if is_tensor(x))
            may_wrap = dtype.is_small_integer and op not in _NUMBERS_NEVER_WRAP
            inputs.append(scalar(op, wrapped(int(each), dtype) if may_wrap else each, dtype, backend))
        else:
            inputs.append(scalar(op, each, dtype if result else summed_as(dtype)))
    return emit(op, inputs, shape, result or dtype, **attrs)


def _broadcast(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Tracked only inside a tracked backward pass, which must see what each primitive depends on."""
    return (
        expanded(tensor, shape) if observing_primitives() else alias(tensor, tensor._layout.expanded(shape))
    )


def with_derivatives(name: str, out: Tensor, operands: Sequence[Any], *derivatives: Derivative) -> Tensor:
    """Tracks an elementwise result, given a derivative for each operand.

    After the gradient `g`, a derivative names what it needs among `a`, `b`, `c` (the operands) and `out`.
    Only those are kept for the backward pass.
    """
    if not is_grad_enabled():
        return out
    edges, shape, known = [], out._layout.shape, (*operands, out)
    for each, derivative in zip(operands, derivatives, strict=False):
        if is_tensor(each) and each.requires_grad:
            spread = each if each._layout.shape == shape else expanded(each, shape)  # whose gradient sums
            edges.append((spread, derivative, *[known[n] for n in _wanted(derivative.__code__)]))
    return track(name, out, *edges, inputs=operands) if edges else out


@cache
def _wanted(derivative: CodeType) -> list[int]:
    return [
        -1 if name == "out" else "abc".index(name)
        for name in derivative.co_varnames[1 : derivative.co_argcount]
    ]


def apply(op: str, operands: Sequence[Any], *derivatives: Derivative, at_least: DType = bool_) -> Tensor:
    operands, dtype = promote(op, operands, at_least)
    return with_derivatives(op, pointwise(op, operands, dtype), operands, *derivatives)


def zero_derivative(g: Tensor) -> Tensor:
    return constant(g.new_zeros(g.shape))


def require(holds: Tensor, value: Tensor, message: str, fallback: int = 0, is_index: bool = False) -> Tensor:
    """The integers `value`, which must satisfy `holds`; `{}` in the message stands for one that does not.

    A device cannot raise. It goes on with `fallback`, and the error comes with the next read-back.
    """
    return pointwise("require", [holds, value, fallback], value.dtype, message=message, is_index=is_index)
