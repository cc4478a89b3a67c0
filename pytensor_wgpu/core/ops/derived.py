"""Everyday PyTorch functions that are a few other ops each, and so need no kernel or derivative."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, ShapeError
from ...ir.dtypes import DType, bool_, int32, int64
from ..dispatch import expect_tensors
from ..modes import in_float32
from ..tape import track
from . import arithmetic
from .arithmetic import add, factor_for
from .checks import Dims, as_dim, as_int, broadcast_shapes, expect_broadcastable, expect_dtype, expect_floats
from .indexing import gather, gathered, in_range, index_add, nonzero, scatter, spread_along
from .joining import cat, listed, stack
from .matmul import bmm, mm
from .mutation import in_place
from .pointwise import Operand, as_indices, cast, common_dtype, rounds_once, widened
from .reductions import ValuesAndIndices, summable
from .views import broadcast_tensors, existing_dim

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "addmm", "baddbmm", "isclose", "allclose", "equal", "trace", "cdist", "logaddexp", "cumprod", "diff",
    "median", "count_nonzero", "bincount", "masked_select", "take_along_dim", "index_copy", "hstack",
    "vstack", "mv", "diag_embed", "logit", "atanh", "where", "var_mean", "std_mean",
]  # fmt: skip


def shifted_product(op: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    expect_broadcastable(op, "the input", input.shape, product.shape)
    beta, alpha = factor_for(op, "beta", beta, product), factor_for(op, "alpha", alpha, product)
    if beta == 0:  # the input is ignored, even if it holds NaN
        return product * alpha
    return add(input if beta == 1 else input * beta, product, alpha=alpha)


def _add_product(op: str, input: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> Tensor:
    def formula(input: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return shifted_product(op, input, (mm if op == "addmm" else bmm)(left, right), beta, alpha)

    # A product of halves, such as attention's scores, may fit a half only once it is scaled.
    return (formula if alpha == 1 else rounds_once(formula))(input, left, right)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`."""
    return _add_product("addmm", input, mat1, mat2, beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * batch1 @ batch2`, for batches of matrices."""
    return _add_product("baddbmm", input, batch1, batch2, beta, alpha)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """`|input - other| <= atol + rtol * |other|`, for each element. With `equal_nan`, NaN is close to NaN."""
    expect_tensors("isclose", input, other)
    if input.dtype.is_integer and other.dtype.is_integer:  # float32 cannot tell large neighbours apart
        gap = (input.long() - other.long()).abs().float()
    else:
        gap = (widened(input) - other).abs()
    close = (input == other) | ((gap < math.inf) & (gap <= atol + rtol * widened(other).abs()))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose(input, other, rtol, atol, equal_nan)` holds everywhere. This waits for the device."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether `input` and `other` have the same shape and values. This waits for the device."""
    expect_tensors("equal", input, other)
    return input.shape == other.shape and bool((input == other).all())


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise ShapeError(f"trace: expected a matrix, got shape {input.shape}")
    return input.diagonal().sum()


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The `p`-norm distance from each row of `x1` `(..., P, M)` to each row of `x2` `(..., R, M)`.

    Whatever the `compute_mode`, it subtracts the rows, which is the most accurate way.
    """
    expect_floats("cdist", x1, x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist: shapes {x1.shape} and {x2.shape} are not (..., P, M) and (..., R, M)")
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    dtype = common_dtype("logaddexp", [input, other])
    return stack(broadcast_tensors(cast(input, dtype), cast(other, dtype))).logsumexp(0)


def scanned(input: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Each element combined with all before it along `dim`. `combine` must be associative."""
    out, reach = input.clone(), 1
    length = input.shape[dim] if input.ndim else 1
    while reach < length:  # each round doubles the elements that one holds
        done, rest = out.split([reach, length - reach], dim)
        out, reach = cat([done, combine(rest, out.narrow(dim, 0, length - reach))], dim), 2 * reach
    return out


@in_float32
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Integers give int64."""
    return scanned(summable("cumprod", input, dtype), as_dim("cumprod", input, dim), arithmetic.mul)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element minus the one before it along `dim`, `n` times over.

    `prepend` and `append` are joined to the input first.
    """
    dim, n = existing_dim("diff", input, dim), as_int("diff", "n", n, minimum=0)
    out = cat([each for each in (prepend, input, append) if each is not None], dim) if n else input.clone()
    for _ in range(min(n, out.shape[dim])):
        later, earlier = (out.narrow(dim, start, out.shape[dim] - 1) for start in (1, 0))
        out = later ^ earlier if out.dtype is bool_ else later - earlier
    return out


def shared_by_ties(gradient: Tensor, input: Tensor, middle: Tensor) -> Tensor:
    ties = (input == middle) | (input.isnan() & middle.isnan())
    return arithmetic.where(ties, gradient / ties.sum(), 0.0)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | ValuesAndIndices:
    """The middle value, or the lower of two. With a `dim`, values and indices; `keepdim` keeps that dim."""
    if dim is None and not input.numel() and input.dtype.is_floating_point:
        return input.sum() * math.nan
    if dim is None:
        middle = median(input.detach().flatten(), 0)[0]
        return track("median", middle, (input, shared_by_ties, input, middle))
    dim = as_dim("median", input, dim)
    if not input.ndim:
        return input.sort()
    if not input.shape[dim]:
        raise ShapeError(f"median: shape {input.shape} has no elements along dim {dim}")
    missing = input.isnan()
    middle = input.argsort(dim).narrow(dim, (input.shape[dim] - 1) // 2, 1)
    indices = missing.int().argmax(dim, keepdim=True).where(missing.any(dim, keepdim=True), middle)
    return ValuesAndIndices(
        *(x if keepdim else x.squeeze(dim) for x in (gather(input, dim, indices), indices))
    )


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero, along `dim` or in all."""
    return input.bool().sum(dim)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer occurs, or the sum of its `weights`, in at least `minlength` bins.

    The largest integer is read back, since it decides the shape.
    """
    input = as_indices("bincount", "the input", input)
    if input.ndim != 1 or (weights is not None and weights.shape != input.shape):
        shapes = " and ".join(str(each.shape) for each in (input, weights) if each is not None)
        raise ShapeError(f"bincount: expected a vector, with a weight for each element if any, got {shapes}")
    length = max(
        as_int("bincount", "minlength", minlength, minimum=0), int(input.max()) + 1 if len(input) else 0
    )
    amounts = input.new_ones(len(input), dtype=int32) if weights is None else widened(weights)
    totals = index_add(amounts.new_zeros(length), 0, in_range("bincount", input, length), amounts)
    return cast(totals, int64) if weights is None else totals


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the mask is true. Their count is read back, since it decides the shape."""
    expect_dtype("masked_select", "the mask", mask, bool_)
    input, mask = broadcast_tensors(input, mask)
    return input[mask]


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` at `indices` along `dim`, the other dimensions broadcast. With no `dim`, both are flat."""
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    dim = existing_dim("take_along_dim", input, dim)
    shapes = [input.shape, indices.shape]
    if input.ndim != indices.ndim:
        raise ShapeError(f"take_along_dim: shapes {input.shape} and {indices.shape} differ in rank")
    others = broadcast_shapes("take_along_dim", [shape[:dim] + shape[dim + 1 :] for shape in shapes], shapes)
    input, indices = (x.expand(*others[:dim], -1, *others[dim:]) for x in (input, indices))
    return gathered(input, dim, in_range("take_along_dim", indices, input.shape[dim], wrap=True))


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy whose slices at `index` along `dim` are those of `source`."""
    dim = existing_dim("index_copy", input, dim)
    places, source = spread_along(input, dim, index.flatten()), source if source.ndim else source[None]
    if index.ndim > 1 or source.shape != places.shape:
        raise ShapeError(
            f"index_copy: a source of shape {source.shape} and an index of shape {index.shape} do not fit "
            f"dim {dim} of shape {input.shape}"
        )
    return scatter(input, dim, places, source)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins `tensors` side by side: along dimension 1, or end to end if they are vectors."""
    parts = [part if part.ndim else part[None] for part in listed("hstack", tensors)]
    return cat(parts, min(parts[0].ndim - 1, 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins `tensors` along dimension 0. A vector counts as one row."""
    return cat([part[(None,) * (2 - part.ndim)] for part in listed("vstack", tensors)])


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix `(M, N)` and the vector `vec` `(N,)`."""
    if (input.ndim, vec.ndim) != (2, 1):
        raise ShapeError(f"mv: expected a matrix and a vector, got shapes {input.shape} and {vec.shape}")
    return input @ vec


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The last dimension as diagonals over `dim1` and `dim2`. A positive `offset` is above the main one."""
    offset = as_int("diag_embed", "offset", offset)
    length = input.shape[existing_dim("diag_embed", input, -1)] + abs(offset)
    out = input.new_zeros(*input.shape[:-1], length, length)
    out.diagonal(offset, -2, -1).copy_(input)
    return out.movedim((-2, -1), (dim1, dim2)).contiguous()


def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise ShapeError(f"fill_diagonal_: expected a matrix, or equal sizes, got shape {input.shape}")
    # With `wrap`, the diagonal of a tall matrix starts again after a gap of one row.
    for start in range(0, len(input), input.shape[1] + 1) if wrap else [0]:
        part = input[start:]
        while part.ndim > 1:
            part = part.diagonal()
        part.fill_(fill_value)
    return input


@in_float32
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of the sigmoid. With `eps`, the input is first kept that far from 0 and 1."""
    if eps is not None and not 0 <= eps <= 0.5:
        raise ArgumentError(f"logit: eps must lie between 0 and 0.5, got {eps}")
    share = widened(input) if eps is None else widened(input).clamp(eps, 1 - eps)
    return share.log() - (-share).log1p()


@in_float32
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
    return (input.log1p() - (-widened(input)).log1p()) / 2


def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. With neither, the indices where it holds."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    if input is None or other is None:
        raise ArgumentError("where: give both input and other, or neither")
    return arithmetic.where(condition, input, other)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var(input, dim, unbiased, keepdim, correction=...)`, and the mean over the same dimensions."""
    variance = input.var(dim, unbiased, keepdim, correction=correction)
    return variance, input.mean(None if isinstance(dim, bool) else dim, keepdim)


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std(input, dim, unbiased, keepdim, correction=...)`, and the mean over the same dimensions."""
    deviation = input.std(dim, unbiased, keepdim, correction=correction)
    return deviation, input.mean(None if isinstance(dim, bool) else dim, keepdim)


class Methods:
    isclose = isclose
    allclose = allclose
    equal = equal
    addmm = addmm
    baddbmm = baddbmm
    trace = trace
    logaddexp = logaddexp
    cumprod = cumprod
    diff = diff
    median = median
    count_nonzero = count_nonzero
    bincount = bincount
    masked_select = masked_select
    take_along_dim = take_along_dim
    index_copy = index_copy
    mv = mv
    diag_embed = diag_embed
    fill_diagonal_ = fill_diagonal_
    logit = logit
    atanh = atanh

    index_copy_ = in_place(index_copy)
