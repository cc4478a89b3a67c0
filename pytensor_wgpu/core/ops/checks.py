"""Argument checks that the ops share. Every message starts with the op's name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from ...ir.dtypes import PYTHON_TYPES, DType
from ...ir.layout import Shape
from ..dispatch import expect_tensors, is_tensor

if TYPE_CHECKING:
    from ..tensor import Tensor

Dims = int | Sequence[int] | None


def as_int(op: str, name: str, value: Any, minimum: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise DTypeError(f"{op}: {name} must be an integer, got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ArgumentError(f"{op}: {name} must be at least {minimum}, got {number}")
    return number


def as_ints(op: str, values: Sequence[Any], name: str = "each size") -> tuple[int, ...]:
    """Accepts both `f(2, 3)` and `f((2, 3))`."""
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    for value in values:
        if type(value) is not int:
            return tuple([as_int(op, name, value) for value in values])
    return tuple(values)


def as_shape(op: str, sizes: Sequence[Any]) -> Shape:
    shape = as_ints(op, sizes)
    if any(n < 0 for n in shape):
        raise ShapeError(f"{op}: shape {shape} has a negative size")
    return shape


def as_dtype(op: str, dtype: Any, default: DType) -> DType:
    if isinstance(dtype, type):  # PyTorch takes Python's own
        dtype = PYTHON_TYPES.get(dtype, dtype)
    if dtype is not None and not isinstance(dtype, DType):
        raise DTypeError(f"{op}: dtype must be pw.float32, pw.int64, pw.bool or the like, got {dtype!r}")
    if dtype is not None and dtype.is_complex:  # which sends the call on to the op's complex form, if any
        raise DTypeError(f"{op}: the dtype {dtype} is not supported")
    return dtype or default


def as_dim(op: str, tensor: Tensor, dim: int, extra: int = 0) -> int:
    """`dim` counted from the front. `extra` allows for dimensions that the op adds."""
    if not is_tensor(tensor):
        expect_tensors(op, tensor)
    rank = len(tensor._layout.shape) + extra or 1
    dim = dim if type(dim) is int else as_int(op, "dim", dim)
    if not -rank <= dim < rank:
        raise OutOfRangeError(f"{op}: dim {dim} is out of range for shape {tensor.shape}")
    return dim % rank


def as_dims(op: str, tensor: Tensor, dims: Dims, empty_is_all: bool = True) -> tuple[int, ...]:
    """Sorted dimensions. None means all of them, and for most of PyTorch's ops so does an empty list."""
    expect_tensors(op, tensor)
    if dims is None:
        return tuple(range(len(tensor._layout.shape)))
    listed = list(dims) if isinstance(dims, tuple | list | range) else [dims]
    found = sorted([as_dim(op, tensor, dim) for dim in listed])  # type: ignore[arg-type]
    if len(set(found)) < len(found):
        raise ArgumentError(f"{op}: dims {tuple(listed)} name a dimension twice")
    means_all = (empty_is_all and not found) or not tensor.ndim
    return tuple(range(tensor.ndim) if means_all else found)


def broadcast_shapes(op: str, shapes: Sequence[Shape], shown: Iterable[Shape] | None = None) -> Shape:
    first = shapes[0]
    if shapes.count(first) == len(shapes):
        return tuple(first)
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, n in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = n
            elif n not in (1, result[dim]):
                raise ShapeError(f"{op}: shapes {' and '.join(map(str, shown or shapes))} do not broadcast")
    return tuple(result)


def expect_broadcastable(op: str, name: str, shape: Shape, target: Shape) -> None:
    if len(shape) <= len(target) and shape == target[len(target) - len(shape) :]:
        return
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(n not in (1, wanted) for n, wanted in pairs):
        raise ShapeError(f"{op}: {name} of shape {shape} does not broadcast to shape {target}")


def expect_dtype(op: str, name: str, tensor: Tensor, dtype: DType) -> None:
    expect_tensors(op, tensor)
    if tensor.dtype is not dtype:
        raise DTypeError(f"{op}: {name} must be {dtype}, got {tensor.dtype} of shape {tensor.shape}")


def expect_integers(op: str, name: str, tensor: Tensor) -> None:
    expect_tensors(op, tensor)
    if not tensor.dtype.is_integer:
        raise DTypeError(
            f"{op}: {name} must be int64 or int32, got {tensor.dtype} of shape {tensor.shape}; "
            "convert it with .long()"
        )


def expect_floats(op: str, *tensors: Tensor) -> None:
    expect_tensors(op, *tensors)
    for tensor in tensors:
        if not tensor._storage.data.dtype.is_floating_point:
            raise DTypeError(
                f"{op}: expected floating point, got {tensor.dtype} of shape {tensor.shape}; "
                "convert it with .float()"
            )


def expect_choice(op: str, name: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ArgumentError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
