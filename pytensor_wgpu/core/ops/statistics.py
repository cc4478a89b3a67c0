"""Statistics beyond the plain reductions: those that skip NaN, order statistics, histograms, covariance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...errors import ArgumentError, OutOfRangeError, ShapeError
from ...ir.dtypes import DType, int32
from ..dispatch import is_tensor
from ..tape import track
from .arithmetic import where
from .checks import Dims, as_dim, as_int, expect_floats
from .creation import linspace
from .derived import shared_by_ties
from .indexing import gathered, index_add
from .joining import cat
from .pointwise import cast, widened
from .reductions import ValuesAndIndices
from .scans import latest_where, positions_along
from .sorting import bucketize
from .views import existing_dim

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "nansum", "nanmean", "nanmedian", "aminmax", "kthvalue", "mode", "histc", "cov", "corrcoef", "dist",
    "renorm", "histogram",
]  # fmt: skip


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """`sum(input, dim, keepdim)`, in which NaN counts as 0."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """`mean(input, dim, keepdim)` of the elements that are not NaN."""
    expect_floats("nanmean", input)
    return nansum(input, dim, keepdim, dtype=dtype) / (~input.isnan()).sum(dim, keepdim, dtype=int32)


def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """`amin(input, dim, keepdim)` and `amax` of the same."""
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def _order(op: str, input: Tensor, dim: int) -> tuple[Tensor, int, Tensor]:
    """The input with at least one dimension, `dim` counted from the front, and the order along it."""
    dim, rows = as_dim(op, input, dim), input if input.ndim else input[None]
    if not rows.shape[dim]:
        raise OutOfRangeError(f"{op}: shape {input.shape} has no elements along dim {dim}")
    return rows, dim, rows.argsort(dim)


def _picked(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> ValuesAndIndices:
    parts = gathered(input if input.ndim else input[None], dim, indices), indices
    return ValuesAndIndices(*(x if keepdim and input.ndim else x.squeeze(dim) for x in parts))


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`th smallest value along `dim` (kept if `keepdim`), counted from 1, and its index."""
    rows, dim, order = _order("kthvalue", input, dim)
    if not 1 <= (k := as_int("kthvalue", "k", k)) <= rows.shape[dim]:
        raise OutOfRangeError(f"kthvalue: k = {k} is out of range for dim {dim} of shape {input.shape}")
    return _picked(input, dim, order.narrow(dim, k - 1, 1).contiguous(), keepdim)


def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | ValuesAndIndices:
    """`median(input, dim, keepdim)` of the elements that are not NaN."""
    if dim is None and not input.numel():
        return input.median()
    if dim is None:
        middle = nanmedian(input.detach().flatten(), 0)[0]
        return track("nanmedian", middle, (input, shared_by_ties, input, middle))
    rows, dim, order = _order("nanmedian", input, dim)
    count = (~rows.isnan()).sum(dim, keepdim=True, dtype=int32)
    return _picked(input, dim, gathered(order, dim, (count - 1).clamp(min=0) // 2), keepdim)


def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The commonest value along `dim` (kept if `keepdim`), or the least of several, and its last index."""
    rows, dim, order = _order("mode", input, dim)
    ordered = gathered(rows.detach(), dim, order)
    earlier = cat([ordered.narrow(dim, 0, 1), ordered.narrow(dim, 0, rows.shape[dim] - 1)], dim)
    run_lengths = positions_along(rows, dim) - latest_where(ordered != earlier, dim)
    return _picked(input, dim, gathered(order, dim, run_lengths.argmax(dim, keepdim=True)), keepdim)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements fall in each of `bins` equal bins from `min` to `max`.

    If those two are equal, the bins span the elements.
    """
    bins, x = as_int("histc", "bins", bins, minimum=1), widened(input.detach()).flatten()
    if not -math.inf < float(min) <= float(max) < math.inf:
        raise ArgumentError(f"histc: the range from {min} to {max} must be finite and in order")
    if float(min) == float(max) and len(x):
        low, high = x.min(), x.max()
    else:
        low, high = x.new_full((), float(min)), x.new_full((), float(max))
    is_point = (low == high).float()
    low, high = low - is_point, high + is_point
    is_inside = (x >= low) & (x <= high)
    places = where(is_inside, (x - low) * bins / (high - low), 0.0).int().clamp(0, bins - 1)
    return cast(index_add(places.new_zeros(bins), 0, places, is_inside.int()), input.dtype)


def histogram(
    input: Tensor,
    bins: int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count, or total `weight`, in each bin, and the edges. With `density`, its integral is 1.

    `bins` is a vector of edges, or the number of equal bins across `range`, by default that of the elements.
    """
    expect_floats("histogram", input)
    if weight is not None and weight.shape != input.shape:
        raise ShapeError(f"histogram: weights of shape {weight.shape} do not fit shape {input.shape}")
    x = input.detach().flatten()
    edges = bins.detach() if is_tensor(bins) and bins.is_floating_point() else _equal_edges(x, bins, range)
    if edges.ndim != 1 or len(edges) < 2:
        raise ShapeError(f"histogram: expected a vector of at least 2 edges, got shape {edges.shape}")
    places = (bucketize(x, edges, right=True) - 1).clamp(0, len(edges) - 2)
    amounts = x.new_ones(len(x)) if weight is None else weight.detach().flatten()
    amounts = where((x >= edges[0]) & (x <= edges[-1]), amounts, 0.0)
    totals = index_add(x.new_zeros(len(edges) - 1), 0, places, amounts)
    return Histogram(totals / totals.sum() / edges.diff() if density else totals, edges)


def _equal_edges(x: Tensor, bins: int, span: Sequence[float] | None) -> Tensor:
    bins = as_int("histogram", "bins", bins, minimum=1)
    if span is None:
        low, high = x.aminmax() if len(x) else x.new_tensor([0, 1]).unbind()
    elif isinstance(span, list | tuple) and len(span) == 2 and span[0] <= span[1]:
        low, high = x.new_tensor(span).unbind()
    else:
        raise ArgumentError(f"histogram: range must be a low and a high number, got {span!r}")
    margin = cast(low == high, x.dtype) / 2
    return (low - margin).lerp(high + margin, linspace(0, 1, bins + 1, dtype=x.dtype, device=x.device))


def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance matrix of variables in rows, observed in columns. It divides by `n - correction`.

    `fweights` says how often each observation occurs, and `aweights` how much it matters.
    """
    if input.ndim > 2:
        raise ShapeError(f"cov: expected at most 2 dimensions, got shape {input.shape}")
    x = input[(None,) * (2 - input.ndim)] * 1.0
    weights = x.new_ones(x.shape[1])
    for each in (fweights, aweights):
        if each is not None:
            if each.numel() != len(weights) or each.ndim > 1:
                raise ShapeError(f"cov: weights of shape {each.shape} do not fit shape {input.shape}")
            weights = weights * each
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return ((centred * weights) @ centred.T / (total - lost).clamp(min=0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    """The Pearson correlations between the rows of a matrix."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return (input - other).norm(p)


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`, to that norm."""
    dim = existing_dim("renorm", input, dim)
    if input.ndim < 2:
        raise ShapeError(f"renorm: expected at least 2 dimensions, got shape {input.shape}")
    if not (float(p) > 0 and float(maxnorm) >= 0):
        raise ArgumentError(f"renorm: p must be positive and maxnorm not negative, got {p} and {maxnorm}")
    norms = input.norm(float(p), [d for d in range(input.ndim) if d != dim], keepdim=True)
    return input * where(norms > float(maxnorm), float(maxnorm) / (norms + 1e-7), 1.0)


class Methods:
    nansum = nansum
    nanmean = nanmean
    nanmedian = nanmedian
    aminmax = aminmax
    kthvalue = kthvalue
    mode = mode
    histc = histc
    histogram = histogram
    cov = cov
    corrcoef = corrcoef
    dist = dist
    renorm = renorm
