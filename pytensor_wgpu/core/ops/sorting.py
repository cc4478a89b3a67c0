"""Sorting, and the ops built on it. It is always stable, and NaN sorts as larger than any number."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, OutOfRangeError, ShapeError
from ...ir.dtypes import float64, int32, int64
from ..dispatch import emit, is_tensor
from .arithmetic import where
from .checks import as_dim, as_int, expect_floats
from .creation import as_tensor
from .derived import bincount
from .indexing import gather, gathered, index_select, scatter
from .joining import cat
from .pointwise import Operand
from .reductions import ValuesAndIndices

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["argsort", "sort", "topk", "quantile", "searchsorted", "bucketize", "isin", "unique"]


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort along `dim`, largest first if `descending`. It is always `stable`."""
    dim = as_dim("argsort", input, dim)
    if not input.ndim:
        return input.new_zeros((), dtype=int64)
    rows = input.detach().movedim(dim, -1)
    return (
        emit("argsort", [rows], tuple(rows.shape), int64, descending=bool(descending))
        .movedim(-1, dim)
        .contiguous()
    )


def _in_order(input: Tensor, dim: int, order: Tensor) -> ValuesAndIndices:
    return ValuesAndIndices(gathered(input, dim, order) if input.ndim else input.clone(), order)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> ValuesAndIndices:
    """The values sorted along `dim`, largest first if `descending`, and their indices. Always `stable`."""
    dim = as_dim("sort", input, dim)
    return _in_order(input, dim, argsort(input, dim, descending))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` `largest` values along `dim`, or else the smallest, and their indices. Always `sorted`."""
    dim = as_dim("topk", input, dim)
    if not 0 <= as_int("topk", "k", k) <= (input.shape or [1])[dim]:
        raise OutOfRangeError(f"topk: k = {k} is out of range for dim {dim} of shape {input.shape}")
    order = argsort(input, dim, descending=largest)
    return _in_order(input, dim, order.narrow(dim, 0, k).contiguous() if input.ndim else order)


def quantile(input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The quantiles `q`, from 0 to 1, along `dim` (kept if `keepdim`) or of all.

    Several quantiles come first in the result. Unlike PyTorch's, it only interpolates linearly.
    """
    expect_floats("quantile", input)
    shares = as_tensor(q, input.dtype, input.device)
    if not input.numel() or shares.ndim > 1:
        raise ShapeError(f"quantile: cannot take quantiles of shape {shares.shape} from shape {input.shape}")
    if isinstance(q, int | float) and not 0 <= q <= 1:
        raise ArgumentError(f"quantile: q must lie between 0 and 1, got {q}")
    dims = range(input.ndim) if dim is None else [as_dim("quantile", input, dim)]
    rows = input.movedim(dim, 0) if dim is not None and input.ndim else input.reshape(-1)
    ordered, places = rows.sort(0).values, shares.reshape(-1) * (len(rows) - 1)
    below, above = (index_select(ordered, 0, each.long()) for each in (places.floor(), places.ceil()))
    found = below.lerp(above, places.frac().view(-1, *[1] * (rows.ndim - 1)))
    found = where(ordered[-1].isnan(), ordered[-1], found)  # NaN sorts last
    kept = [1 if d in dims else n for d, n in enumerate(input.shape) if keepdim or d not in dims]
    return found.reshape([*shares.shape, *kept])


def searchsorted(sorted_sequence: Tensor, input: Operand, *, right: bool = False) -> Tensor:
    """Where each value would go in `sorted_sequence`: before equal ones, or with `right` after them."""
    dtype = None if is_tensor(input) or sorted_sequence.dtype is not float64 else float64
    values = as_tensor(input, dtype, sorted_sequence.device)
    batch = sorted_sequence.shape[:-1]
    if not sorted_sequence.ndim or (batch and values.shape[:-1] != batch):
        raise ShapeError(
            f"searchsorted: cannot look up shape {values.shape} in shape {sorted_sequence.shape}"
        )
    wanted, length = values if batch else values.reshape(values.numel()), sorted_sequence.shape[-1]
    passed = wanted.new_zeros(wanted.shape, dtype=int32)
    for step in (2**n for n in reversed(range(length.bit_length()))):  # a binary search
        bound = gather(sorted_sequence, -1, (passed + step).clamp(max=length) - 1)
        is_beyond = bound > wanted if right else bound >= wanted
        passed = where(is_beyond | (passed + step > length), passed, passed + step)
    return passed.long().view(values.shape)


def bucketize(input: Operand, boundaries: Tensor, *, right: bool = False) -> Tensor:
    """Each value's bucket among sorted `boundaries`. One on a boundary goes below, or with `right` above."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize: the boundaries must be a vector, got shape {boundaries.shape}")
    return searchsorted(boundaries, input, right=right)


def isin(elements: Tensor, test_elements: Operand) -> Tensor:
    """Whether each of `elements` is among `test_elements`. Unlike PyTorch's, it takes no `invert`."""
    known = as_tensor(test_elements, device=elements.device).detach().flatten().sort().values
    return (searchsorted(known, elements) < searchsorted(known, elements, right=True)) & (
        elements == elements
    )


def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct values, always `sorted`. Their count is read back. Unlike PyTorch's, it takes no `dim`.

    `return_inverse` adds each element's place among them, and `return_counts` how often each occurs.
    """
    ordered, order = input.detach().flatten().sort()
    is_first = cat([ordered[:1].bool() | True, ordered[1:] != ordered[:-1]])
    groups, found = is_first.cumsum(0) - 1, [ordered[is_first]]
    if return_inverse:
        found.append(scatter(groups, 0, order, groups).view(input.shape))
    if return_counts:
        found.append(bincount(groups))
    return found[0] if len(found) == 1 else tuple(found)


class Methods:
    sort = sort
    argsort = argsort
    topk = topk
    quantile = quantile
    unique = unique
