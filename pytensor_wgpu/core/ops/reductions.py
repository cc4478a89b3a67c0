"""Ops that combine the elements along some dimensions. Inside, `sum`, `max` and the like are the ops."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from ...errors import ArgumentError, OutOfRangeError
from ...ir.dtypes import (
    INT_MAX,
    DType,
    bool_,
    float32,
    int8,
    int16,
    int32,
    int64,
    summed_as,
    uint8,
)
from ..dispatch import composed_form, emit, expect_tensors, is_tensor
from ..modes import in_float32, is_autocast_enabled, is_grad_enabled
from ..tape import track
from .arithmetic import maximum, minimum, where
from .checks import Dims, as_dim, as_dims, as_dtype, expect_floats
from .creation import iota
from .indexing import gathered
from .joining import flip, pad
from .pointwise import cast, promote
from .views import reshaped

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "sum", "prod", "mean", "var", "std", "norm", "amax", "amin", "argmax", "argmin", "max", "min", "all",
    "any", "logsumexp", "cumsum",
]  # fmt: skip

_LARGEST = {bool_: 1, uint8: 255, int8: 2**7, int16: 2**15}


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _reduced(op: str, input: Tensor, dims: tuple[int, ...], identity: float | None = None) -> Tensor:
    """The primitive, untracked, with the reduced dimensions kept at size 1."""
    sizes = input._layout.shape
    shape = tuple([1 if d in dims else n for d, n in enumerate(sizes)])
    if 0 not in sizes or builtins.all(sizes[d] for d in dims):
        return emit(op, [input], shape, input.dtype, dims=dims)
    if identity is None:
        raise OutOfRangeError(f"{op}: shape {input.shape} has no elements along dims {dims}")
    return input.new_full(shape, identity)


def _finished(out: Tensor, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    return (
        out
        if keepdim
        else reshaped(out, tuple([n for d, n in enumerate(out._layout.shape) if d not in dims]))
    )


def summable(op: str, input: Tensor, dtype: DType | None) -> Tensor:
    """As in PyTorch, integers and booleans are totalled as int64, unless `dtype` says otherwise."""
    expect_tensors(op, input)
    usual = summed_as(input.dtype) if is_autocast_enabled() else input.dtype
    input = cast(input, as_dtype(op, dtype, usual if usual.is_floating_point else int64))
    return cast(input, int64) if input.dtype is bool_ else input


def _sums_fit_int32(input: Tensor, dim: Dims, dtype: DType | None) -> bool:
    """Counts cannot overflow, and so need no check."""
    largest = _LARGEST.get(input.dtype) if dtype is None and is_tensor(input) else None
    return largest is not None and largest * _count("sum", input, dim) <= INT_MAX


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum along `dim`, or of all. `keepdim` keeps those dimensions at size 1. Integers give int64."""
    if _sums_fit_int32(input, dim, dtype):
        return cast(sum(input, dim, keepdim, dtype=int32), int64)
    input = summable("sum", input, dtype)
    dims, shape = as_dims("sum", input, dim), input.shape
    return _finished(
        track("sum", _reduced("sum", input, dims, 0), (input, lambda g: g.expand(shape))), dims, keepdim
    )


def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product along `dim`, or of all. `keepdim` keeps those dimensions at size 1. Integers give int64."""
    input = summable("prod", input, dtype)
    dims = as_dims("prod", input, dim)

    def derivative(g: Tensor, x: Tensor) -> Tensor:  # the product of the others, without dividing by zero
        if is_grad_enabled():
            return g * _product_of_others(x, dims)
        zero = x == 0
        nonzero = where(zero, 1.0, x)
        return where(sum(zero, dims, True, dtype=int32) > zero, 0.0, g * prod(nonzero, dims, True) / nonzero)

    return _finished(
        track("prod", _reduced("prod", input, dims, 1), (input, derivative, input)), dims, keepdim
    )


def _product_of_others(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """By products alone, so that its own derivatives are right at zeros too."""
    if not dims or not x.numel():
        return x.new_ones(x.shape)
    last = tuple(range(-len(dims), 0))
    moved = x.movedim(dims, last)
    rows = moved.flatten(last[0])

    def before(rows: Tensor) -> Tensor:
        length, running = rows.shape[-1], pad(rows, (1, -1), value=1)
        for step in (2**n for n in range((length - 1).bit_length())):
            running = running * pad(running, (step, -step), value=1)
        return running

    return (before(rows) * flip(before(flip(rows, -1)), -1)).reshape(moved.shape).movedim(last, dims)


def _count(op: str, input: Tensor, dim: Dims) -> int:
    return math.prod(input.shape[d] for d in as_dims(op, input, dim))


@in_float32
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean of floats along `dim`, or of all. `keepdim` keeps those dimensions at size 1."""
    count = _count("mean", input, dim)
    input = cast(input, as_dtype("mean", dtype, input.dtype))
    expect_floats("mean", input)
    return sum(input, dim, keepdim) / count if count else sum(input, dim, keepdim) + math.nan


@in_float32
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance along `dim`, or of all. `keepdim` keeps those dimensions at size 1.

    It divides by `n - correction`; the correction is 1 unless `unbiased` is false.
    """
    expect_floats("var", input)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    divisor = builtins.max(0, _count("var", input, dim) - correction)
    return sum((input - mean(input, dim, keepdim=True)) ** 2, dim, keepdim) / divisor


def _root(squares: Tensor, p: float = 2) -> Tensor:
    """The p-th root, with a zero gradient at zero, as a norm has."""
    root = squares.detach().sqrt() if p == 2 else squares.detach() ** (1 / p)

    def derivative(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        divisor = where(x == 0, 1.0, x) if is_grad_enabled() else x  # or the next derivative would be NaN
        return where(x == 0, 0.0, g * y / (p * divisor))

    return track("root", root, (squares, derivative, squares, root))


@in_float32
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation: the square root of `var(input, dim, unbiased, keepdim, correction=...)`."""
    return _root(var(input, dim, unbiased, keepdim, correction=correction))


@in_float32
def norm(
    input: Tensor,
    p: float | str | None = 2,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The vector `p`-norm along `dim`, or of all; `keepdim` keeps those dims. "nuc" is for matrices."""
    input, p = cast(input, as_dtype("norm", dtype, input.dtype)), p.item() if is_tensor(p) else p
    expect_floats("norm", input)
    as_dims("norm", input, dim)
    if p is None or p in (2, "fro"):
        return _root(sum(input**2, dim, keepdim))
    if p == "nuc":
        from ..linalg import products

        return products.norm(input, p, dim, keepdim)
    if isinstance(p, str):
        raise ArgumentError(f"norm: p must be a number, 'fro' or 'nuc', got {p!r}")
    if math.isinf(p):
        return (amax if p > 0 else amin)(input.abs(), dim, keepdim)
    if p in (0, 1):
        return sum(input.abs() if p else cast(input != 0, input.dtype), dim, keepdim)
    return _root(sum(input.abs() ** p, dim, keepdim), p)


def _holds(x: Tensor, extreme: Tensor) -> Tensor:
    return (x == extreme) | x.isnan() if x.dtype.is_floating_point else x == extreme


def _extreme(op: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = as_dims(op, input, dim)

    def derivative(g: Tensor, x: Tensor, out: Tensor) -> Tensor:  # ties share the gradient
        winners = _holds(x, out)
        return where(winners, g / sum(winners, dims, keepdim=True, dtype=int32), 0.0)

    out = _reduced(op, input, dims)
    return _finished(track(op, out, (input, derivative, input, out)), dims, keepdim)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest value along `dim`, or of all; `keepdim` keeps those dims. Ties share the gradient."""
    return _extreme("amax", input, dim, keepdim)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest value along `dim`, or of all; `keepdim` keeps those dims. Ties share the gradient."""
    return _extreme("amin", input, dim, keepdim)


def _arg_extreme(op: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    dims = as_dims(op, input, None if dim is None else as_dim(op, input, dim))
    if not _count(op, input, dims):
        raise OutOfRangeError(f"{op}: shape {input.shape} has no elements along dims {dims}")
    shape = tuple(1 if d in dims else n for d, n in enumerate(input.shape))
    rows = input.detach().flatten() if dim is None or not input.ndim else input.detach().movedim(dim, -1)
    return _finished(emit(op, [rows], tuple(rows.shape[:-1]), int64).view(shape), dims, keepdim)


def _first_position(rows: Tensor, extreme: Tensor) -> Tensor:
    length = rows.shape[-1]
    return amin(where(_holds(rows, extreme), iota(length, rows._storage.backend), length), -1)


composed_form("argmax")(lambda rows: _first_position(rows, amax(rows, -1, keepdim=True)))
composed_form("argmin")(lambda rows: _first_position(rows, amin(rows, -1, keepdim=True)))


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value or NaN, along `dim` (kept if `keepdim`) or in the flat tensor."""
    return _arg_extreme("argmax", input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value or NaN, along `dim` (kept if `keepdim`) or in the flat tensor."""
    return _arg_extreme("argmin", input, dim, keepdim)


def _picked(find: Callable[..., Tensor], input: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    dim = as_dim(find.__name__, input, dim)
    indices = find(input, dim, keepdim=True)
    dims = as_dims(find.__name__, input, dim)
    if not dims:
        return ValuesAndIndices(input.clone(), indices)
    spread = (input.shape[dim], *[1] * (input.ndim - dims[0] - 1))

    def derivative(g: Tensor, chosen: Tensor) -> Tensor:  # one winner a row needs no scatter
        return where(iota(spread[0], g._storage.backend).view(spread) == chosen, g, 0.0)

    values = track(find.__name__, gathered(input.detach(), dims[0], indices), (input, derivative, indices))
    return ValuesAndIndices(_finished(values, dims, keepdim), _finished(indices, dims, keepdim))


@overload
def max(input: Tensor, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, other: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def max(input: Tensor, *, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
def max(input: Tensor, other: Any = None, keepdim: bool = False, *, dim: int | None = None) -> Any:
    """The largest element, or with an `other` tensor their `maximum`.

    Along a `dim`, which may come second, it gives values and indices. `keepdim` keeps that dimension.
    """
    if is_tensor(other) and dim is None and not keepdim:
        return maximum(input, other)
    dim = other if dim is None else dim
    return amax(input) if dim is None else _picked(argmax, input, dim, keepdim)


@overload
def min(input: Tensor, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, other: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def min(input: Tensor, *, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
def min(input: Tensor, other: Any = None, keepdim: bool = False, *, dim: int | None = None) -> Any:
    """The least element, or with an `other` tensor their `minimum`.

    Along a `dim`, which may come second, it gives values and indices. `keepdim` keeps that dimension.
    """
    if is_tensor(other) and dim is None and not keepdim:
        return minimum(input, other)
    dim = other if dim is None else dim
    return amin(input) if dim is None else _picked(argmin, input, dim, keepdim)


def _as_truth_of(input: Tensor, truth: Tensor) -> Tensor:
    return cast(truth, uint8) if input.dtype is uint8 else truth  # as in PyTorch


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero, along `dim` or in all. `keepdim` keeps those dims at size 1."""
    dims = as_dims("all", input, dim, empty_is_all=False)
    return _as_truth_of(input, _finished(_reduced("amin", cast(input, bool_), dims, True), dims, keepdim))


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is nonzero, along `dim` or in all. `keepdim` keeps those dims at size 1."""
    dims = as_dims("any", input, dim, empty_is_all=False)
    return _as_truth_of(input, _finished(_reduced("amax", cast(input, bool_), dims, False), dims, keepdim))


@in_float32
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input), dim, keepdim))`, without overflow."""
    dims = as_dims("logsumexp", input, dim)
    (input,), _ = promote("logsumexp", [input], float32)
    x = input.detach()
    peak = _reduced("amax", x, dims, identity=0)
    peak = where(peak.isinf(), 0.0, peak)  # inf - inf would be NaN
    out = sum((x - peak).exp(), dims, keepdim=True).log() + peak
    return _finished(
        track("logsumexp", out, (input, lambda g, x, y: g * (x - y).exp(), input, out)), dims, keepdim
    )


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`. Integers give int64."""
    if _sums_fit_int32(input, dim, dtype):
        return cast(cumsum(input, dim, dtype=int32), int64)
    input = summable("cumsum", input, dtype)
    dim = as_dim("cumsum", input, dim)
    if not input.ndim:
        return input.clone()
    rows = input.movedim(dim, -1)
    out = emit("cumsum", [rows], tuple(rows.shape), rows.dtype)
    return (
        track("cumsum", out, (rows, lambda g: flip(cumsum(flip(g, -1), -1), -1)))
        .movedim(-1, dim)
        .contiguous()
    )


class Methods:
    sum = sum
    prod = prod
    mean = mean
    var = var
    std = std
    norm = norm
    amax = amax
    amin = amin
    argmax = argmax
    argmin = argmin
    max = max
    min = min
    all = all
    any = any
    logsumexp = logsumexp
    cumsum = cumsum
