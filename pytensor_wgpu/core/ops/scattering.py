"""The rarer ways to read and write elements by position. All are built on gather and scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import bool_, int32, int64
from ..dispatch import is_tensor
from ..tape import track
from .arithmetic import where
from .checks import as_dim, as_shape, expect_broadcastable, expect_choice, expect_dtype
from .creation import iota
from .indexing import gather, gathered, in_range, index_add, nonzero, scatter, scatter_add, spread_along
from .joining import cat
from .pointwise import Operand, cast, require
from .views import broadcast_tensors, existing_dim, sliced

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "scatter_reduce", "index_reduce", "index_put", "index_fill", "masked_scatter", "take", "argwhere",
    "unravel_index",
]  # fmt: skip


def _expect_same_dtype(op: str, input: Tensor, source: Tensor) -> None:
    if source.dtype is not input.dtype:
        raise DTypeError(f"{op}: a source of {source.dtype} does not fit a tensor of {input.dtype}")


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter(input, dim, index, src)` in which all that meet at one place are combined.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". With `include_self`, the old value takes part.
    """
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    expect_choice("scatter_reduce", "reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    _expect_same_dtype("scatter_reduce", input, src)
    dim = as_dim("scatter_reduce", input, dim)
    if not index.numel():
        return input.clone()
    if not (input.ndim or index.ndim or src.ndim):
        return scatter_reduce(input[None], 0, index[None], src[None], reduce, include_self=include_self)[0]
    if src.ndim != index.ndim or any(n > size for n, size in zip(index.shape, src.shape, strict=True)):
        raise ShapeError(
            f"scatter_reduce: an index of shape {index.shape} does not fit a source of shape {src.shape}"
        )
    src = sliced(src, [slice(n) for n in index.shape])
    if reduce in ("amax", "amin"):
        return _scatter_extreme(input, dim, index, src, reduce == "amax", include_self)
    start = input if include_self else scatter(input, dim, index, int(reduce == "prod"))
    if reduce == "prod":
        return start * _scatter_product(input.new_ones(input.shape), dim, index, src)
    total = scatter_add(start, dim, index, src)
    if reduce == "sum":
        return total
    counts = scatter_add(input.new_full(input.shape, int(bool(include_self)), dtype=int32), dim, index, 1)  # type: ignore[arg-type]
    counts = counts.clamp(min=1)
    return total / counts if total.dtype.is_floating_point else cast(total // counts, total.dtype)


def _scatter_extreme(
    input: Tensor, dim: int, index: Tensor, src: Tensor, is_max: bool, include_self: bool
) -> Tensor:
    old, values = input.detach(), src.detach()
    # The last write stays, so the best go last. NaN beats all, and sorts last only in ascending order.
    if is_max or not src.dtype.is_floating_point:
        order = values.argsort(dim, descending=not is_max)
    else:
        order = (-values).argsort(dim)
    out = scatter(old, dim, gathered(index, dim, order), gathered(values, dim, order))
    if include_self:
        out = out.maximum(old) if is_max else out.minimum(old)

    def shares(g: Tensor, input: Tensor, index: Tensor, src: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        """Ties share the gradient. As in PyTorch, an equal old value counts even if it took no part."""
        winners = src == gather(out, dim, index)
        return g / scatter_add(cast(input == out, int32), dim, index, cast(winners, int32)), winners

    def by_input(g: Tensor, input: Tensor, index: Tensor, src: Tensor, out: Tensor) -> Tensor:
        share = where(input == out, shares(g, input, index, src, out)[0], 0.0)
        return share if include_self else scatter(share, dim, index, 0.0)

    def by_source(g: Tensor, input: Tensor, index: Tensor, src: Tensor, out: Tensor) -> Tensor:
        share, winners = shares(g, input, index, src, out)
        return where(winners, gather(share, dim, index), 0.0)

    saved = input, index, src, out
    return track("scatter_reduce", out, (input, by_input, *saved), (src, by_source, *saved))


def _scatter_product(ones: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Sorted by place, each run of factors is multiplied up into its last, whose write stays."""
    places, order = index.sort(dim)
    products, length, reach = gathered(src, dim, order), index.shape[dim], 1
    while reach < length:
        rest = length - reach
        is_same = places.narrow(dim, reach, rest) == places.narrow(dim, 0, rest)
        factors = products.narrow(dim, 0, rest).masked_fill(~is_same, 1)
        products = cat([products.narrow(dim, 0, reach), products.narrow(dim, reach, rest) * factors], dim)
        reach *= 2
    is_last = places.narrow(dim, 1, length - 1) != places.narrow(dim, 0, length - 1)
    is_last = cat([is_last, places.narrow(dim, 0, 1) >= 0], dim)
    return scatter(ones, dim, places, where(is_last, products, products.detach()))


def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combines the slices of `source` with those at `index` along `dim`.

    `reduce` and `include_self` are as in `scatter_reduce`.
    """
    dim = existing_dim("index_reduce", input, dim)
    places = spread_along(input, dim, index.flatten())
    if index.ndim > 1 or source.shape != places.shape:
        raise ShapeError(f"index_reduce: expected a source of shape {places.shape}, got {source.shape}")
    return scatter_reduce(input, dim, places, source, reduce, include_self=include_self)


def index_put(input: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy after `copy[indices] = values`. With `accumulate` they are added, once for each mention."""
    if not isinstance(indices, tuple | list) or not all(x is None or is_tensor(x) for x in indices):
        raise DTypeError("index_put: indices must be a tuple of tensors")
    _expect_same_dtype("index_put", input, values)
    key = tuple(slice(None) if each is None else each for each in indices)
    if not accumulate:
        out = input.clone()
        out[key] = values
        return out
    places = iota(input.numel(), input._storage.backend).view(input.shape)[key]
    expect_broadcastable("index_put", "a value", values.shape, places.shape)
    amounts = values.expand(places.shape).flatten()
    return index_add(input.flatten(), 0, places.flatten(), amounts).view(input.shape)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy whose slices at `index` along `dim` hold `value`."""
    dim = as_dim("index_fill", input, dim)
    if index.ndim > 1:
        raise ShapeError(f"index_fill: expected a vector of indices, got shape {index.shape}")
    size = input.shape[dim] if input.ndim else 1
    places = in_range("index_fill", index.flatten(), size, wrap=True)
    mask = scatter(input.new_zeros(size, dtype=bool_), 0, places, True)
    return input.masked_fill(mask.view([size if d == dim else 1 for d in range(input.ndim)]), value)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where `mask` is true take the elements of `source`, in order."""
    expect_dtype("masked_scatter", "the mask", mask, bool_)
    _expect_same_dtype("masked_scatter", input, source)
    input, mask = broadcast_tensors(input, mask)
    ranks = mask.flatten().cumsum(0, dtype=int32)  # from 1, so that the places before the first pick a zero
    ranks = require(ranks <= source.numel(), ranks, "masked_scatter: the source has too few elements")
    taken = gathered(cat([source.new_zeros(1), source.flatten()]), 0, ranks)
    return where(mask, taken.view(input.shape), input)


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements of the flat tensor at `index`, in the shape of that."""
    places = in_range("take", index.flatten(), input.numel(), wrap=True)
    return gathered(input.flatten(), 0, places).view(index.shape)


def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each nonzero element. Their count is read back, since it decides the shape."""
    return nonzero(input)  # type: ignore[return-value]


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates, in a tensor of `shape`, of `indices` into its flat form."""
    sizes = as_shape("unravel_index", [shape])
    if not indices.dtype.is_integer or 0 in sizes:
        raise ArgumentError(f"unravel_index: indices of {indices.dtype} cannot point into shape {sizes}")
    return tuple(cast(indices, int64) // math.prod(sizes[d + 1 :]) % n for d, n in enumerate(sizes))


class Methods:
    scatter_reduce = scatter_reduce
    index_reduce = index_reduce
    index_put = index_put
    index_fill = index_fill
    masked_scatter = masked_scatter
    take = take
    argwhere = argwhere
