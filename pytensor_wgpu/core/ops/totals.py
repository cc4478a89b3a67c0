"""Composed forms of sums and products: for long running sums, and integers that kernels cannot total."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ...ir.dtypes import (
    float32,
    int32,
    int64,
    overflow_message,
)
from ..dispatch import composed_form, emit
from .joining import pad
from .pointwise import cast, require
from .reductions import cumsum

if TYPE_CHECKING:
    from ..tensor import Tensor

SCAN_BLOCK = 256  # a longer running sum is built from blocks of this length
_ESTIMATE_ERROR = 2.0**-12  # at most, as a share of the total of the terms' sizes


@composed_form("cumsum")
def _cumsum_by_blocks(rows: Tensor) -> Tensor:
    def running(x: Tensor) -> Tensor:
        return cumsum(x, -1, dtype=x.dtype)

    if rows.dtype is int64 or rows.dtype.is_small_integer:
        return _checked_total("cumsum", running, [rows])
    length = rows.shape[-1]
    blocks = -(-length // SCAN_BLOCK)
    within = running(pad(rows, (0, blocks * SCAN_BLOCK - length)).view(*rows.shape[:-1], blocks, SCAN_BLOCK))
    before = pad(running(within[..., :-1, -1]), (1, 0))
    return (within + before.unsqueeze(-1)).flatten(-2)[..., :length]


def _checked_total(
    op: str, total: Callable[..., Tensor], operands: Sequence[Tensor], sizes: Sequence[Tensor] = ()
) -> Tensor:
    """`total(*operands)` of other integers, for a device whose kernels total only int32.

    An int32 total is right but for a multiple of 2³². A float32 estimate beside it, made from `sizes` if they
    are given, tells whether that is zero.
    """
    wrapped = total(*(cast(each, int32) for each in operands))
    if operands[0].dtype.is_small_integer:  # which wraps anyway
        return wrapped
    floats = [cast(each, float32) for each in sizes or operands]
    doubt = total(*(each.abs() for each in floats)) * _ESTIMATE_ERROR
    return require((total(*floats) - wrapped).abs() + doubt < 2.0**31, wrapped, overflow_message(op))


@composed_form("sum")
def _sum(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    return _checked_total("sum", lambda x: x.sum(dims, True, dtype=x.dtype), [x])


@composed_form("prod")
def _prod(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    sizes = x.where((x != 0).all(dims, True), 0)  # or an estimate could be infinity times zero
    return _checked_total("prod", lambda x: x.prod(dims, True, dtype=x.dtype), [x], [sizes])


@composed_form("matmul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    shape = (*a.shape[:-1], b.shape[-1])
    return _checked_total("matmul", lambda a, b: emit("matmul", [a, b], shape, a.dtype), [a, b])


@composed_form("scatter")
def _scatter_add(base: Tensor, index: Tensor, source: Tensor, dim: int, accumulate: bool) -> Tensor:
    def total(base: Tensor, source: Tensor) -> Tensor:
        shape = base._layout.shape
        return emit("scatter", [base, index, source], shape, base.dtype, dim=dim, accumulate=accumulate)

    return _checked_total("scatter_add", total, [base, source])
