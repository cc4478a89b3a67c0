"""Sums and products of int64 and uint8, for a device whose kernels total only int32.

An int32 total is right but for a multiple of 2³². A float32 estimate beside it tells whether that is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ...ir.dtypes import float32, int32, overflow_message, uint8
from ..dispatch import composed_form, emit
from .pointwise import cast, require

if TYPE_CHECKING:
    from ..tensor import Tensor

_ESTIMATE_ERROR = 2.0**-12  # at most, as a share of the total of the terms' sizes


def checked_total(
    op: str, total: Callable[..., Tensor], operands: Sequence[Tensor], sizes: Sequence[Tensor] = ()
) -> Tensor:
    """`total(*operands)` in int32. The estimate is made from `sizes`, if given."""
    wrapped = total(*(cast(each, int32) for each in operands))
    if operands[0].dtype is uint8:  # which wraps anyway
        return wrapped
    floats = [cast(each, float32) for each in sizes or operands]
    doubt = total(*(each.abs() for each in floats)) * _ESTIMATE_ERROR
    return require((total(*floats) - wrapped).abs() + doubt < 2.0**31, wrapped, overflow_message(op))


@composed_form("sum")
def _sum(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    return checked_total("sum", lambda x: x.sum(dims, True, dtype=x.dtype), [x])


@composed_form("prod")
def _prod(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    sizes = x.where((x != 0).all(dims, True), 0)  # or an estimate could be infinity times zero
    return checked_total("prod", lambda x: x.prod(dims, True, dtype=x.dtype), [x], [sizes])


@composed_form("matmul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    shape = (*a.shape[:-1], b.shape[-1])
    return checked_total("matmul", lambda a, b: emit("matmul", [a, b], shape, a.dtype), [a, b])


@composed_form("scatter")
def _scatter_add(base: Tensor, index: Tensor, source: Tensor, dim: int, accumulate: bool) -> Tensor:
    def total(base: Tensor, source: Tensor) -> Tensor:
        shape = base._layout.shape
        return emit("scatter", [base, index, source], shape, base.dtype, dim=dim, accumulate=accumulate)

    return checked_total("scatter_add", total, [base, source])
