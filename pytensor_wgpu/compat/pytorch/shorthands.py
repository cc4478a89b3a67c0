"""Functions that are a line or two of other ops, and that only programs for PyTorch ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.ops.creation import zeros
from ...core.ops.mutation import in_place
from ...errors import ShapeError
from . import functions, maths

_ALSO_METHODS = ["select_scatter", "slice_scatter", "diagonal_scatter", "positive", "isreal", "is_conj"]
__all__ = [*_ALSO_METHODS, "empty_strided", "typename"]


def _with_part(op: str, input: Tensor, src: Tensor, part_of: Callable[[Tensor], Tensor]) -> Tensor:
    expect_tensors(op, input, src)
    result = input.clone()
    if (part := part_of(result)).shape != src.shape:
        raise ShapeError(f"{op}: src must have the shape {part.shape}, got {src.shape}")
    part.copy_(src)
    return result


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _with_part("select_scatter", input, src, lambda x: x.select(dim, index))


def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return _with_part("slice_scatter", input, src, lambda x: sliced(x, dim, start, end, step))


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _with_part("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


def sliced(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return x.movedim(dim, 0)[start:end:step].movedim(0, dim)


def positive(input: Tensor) -> Tensor:
    expect_tensors("positive", input)
    return +input


def isreal(input: Tensor) -> Tensor:
    expect_tensors("isreal", input)
    return input.imag == 0 if input.is_complex() else input.new_ones(input.shape).bool()


def is_conj(input: Tensor) -> bool:
    """Never: `conj` makes a copy."""
    return False


def empty_strided(
    size: Sequence[int], stride: Sequence[int], *, requires_grad: bool = False, **options: Any
) -> Tensor:
    reach = 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) if all(size) else 0
    return zeros(reach, **options).as_strided(size, stride).detach().requires_grad_(requires_grad)


def typename(obj: Any) -> str:
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


_IN_PLACE = """
    absolute acosh arccos arccosh arcsin arcsinh arctan arctanh asinh cosh deg2rad digamma erfc fix greater
    greater_equal heaviside hypot i0 ldexp less less_equal negative not_equal rad2deg sinc sinh xlogy
"""
# What `Tensor` gains under the alias.
METHODS: dict[str, Any] = {name: globals()[name] for name in _ALSO_METHODS}
METHODS |= {f"{name}_": in_place(getattr(Tensor, name)) for name in _IN_PLACE.split()}
METHODS |= {name: getattr(maths, name) for name in ("lu", "lu_solve", "triangular_solve", "conj_physical")}
METHODS |= {"msort": functions.msort, "is_distributed": lambda input: False}
