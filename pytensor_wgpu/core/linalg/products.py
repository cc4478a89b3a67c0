"""Norms and products. These stay on the device, except where they need singular values or an inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from ...errors import ArgumentError, ShapeError
from ...ir.dtypes import DType
from ..dispatch import expect_tensors
from ..ops.checks import Dims, as_dim, as_dims, as_int, as_ints, expect_choice
from ..pairs import takes_complex
from ..tensor import Tensor
from .decompositions import svdvals
from .host import expect_matrices
from .solving import identity, inv, inv_ex

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@takes_complex
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `ord`-norm of `x` along `dim`, or of all. `keepdim` keeps those dimensions at size 1."""
    return x.to(dtype=dtype).norm(ord, dim, keepdim)


@takes_complex
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of the matrices of `A` over the two dimensions `dim`; `keepdim` keeps them at size 1.

    `ord` is "fro", "nuc", or the largest column sum (1), singular value (2) or row sum (inf). A negative
    order gives the smallest.
    """
    expect_choice("matrix_norm", "ord", ord, _MATRIX_ORDERS)
    dims = [as_dim("matrix_norm", A.real, each) for each in as_ints("matrix_norm", [dim], "each dim")]
    if len(dims) != 2 or dims[0] == dims[1]:
        raise ShapeError(f"matrix_norm: dim {dim} does not name two dimensions of shape {A.shape}")
    matrices = A.to(dtype=dtype).movedim(dims, (-2, -1))
    if isinstance(ord, str):
        out = matrices.norm(2, (-2, -1)) if ord == "fro" else svdvals(matrices).sum(-1)
    else:
        sizes = svdvals(matrices) if abs(ord) == 2 else matrices.norm(1, -2 if abs(ord) == 1 else -1)
        out = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return out.reshape([1 if d in dims else n for d, n in enumerate(A.shape)]) if keepdim else out


@takes_complex
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The `vector_norm` of `A` if `dim` names one dimension, and its `matrix_norm` if two.

    With no `ord`, it is the 2-norm of the elements. `keepdim` keeps the dimensions at size 1.
    """
    count = len(as_dims("norm", A.real, dim))
    if ord is None or ord == "fro" or (count < 2 and not isinstance(ord, str)):
        return A.to(dtype=dtype).norm(ord, dim, keepdim)
    if count != 2:
        raise ArgumentError(f"norm: the order {ord!r} is for a vector or a matrix; see vector_norm")
    return matrix_norm(A, ord, dim if isinstance(dim, Sequence) and dim else (0, 1), keepdim, dtype=dtype)


@takes_complex
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number of `A` in the matrix norm of order `p`, by default 2."""
    if p in (None, 2, -2):
        values = svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(A)
    return (matrix_norm(A, p) * matrix_norm(inverse, p)).masked_fill(info != 0, math.inf)


@takes_complex
def matrix_power(A: Tensor, n: int) -> Tensor:
    """The product of `n` times the matrices `A`, or for a negative `n`, of their inverses."""
    n = as_int("matrix_power", "n", n)
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise ShapeError(f"matrix_power: expected square matrices, got shape {A.shape}")
    if n == 0:
        return identity(A, A.shape[-1]).expand(A.shape).clone()
    base = inv(A) if n < 0 else A
    out = base.clone()
    for bit in bin(abs(n))[3:]:
        out = out @ out @ base if bit == "1" else out @ out
    return out


@takes_complex
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of the matrices `tensors`, in the cheapest order. The first and last may be vectors."""
    expect_tensors("multi_dot", *tensors)
    ends = (0, len(tensors) - 1)
    if len(tensors) < 2 or any(x.ndim != 2 and (x.ndim != 1 or n not in ends) for n, x in enumerate(tensors)):
        raise ShapeError(f"multi_dot: expected two or more matrices, got shapes {[x.shape for x in tensors]}")
    sizes = [math.prod(tensors[0].shape[:-1]), *[x.shape[0] for x in tensors[1:]]]
    sizes.append(math.prod(tensors[-1].shape[1:]))

    @cache
    def best(start: int, end: int) -> tuple[int, int]:
        """The fewest multiplications for these factors, and where to split them for that."""
        costs = [
            (best(start, k)[0] + best(k, end)[0] + sizes[start] * sizes[k] * sizes[end], k)
            for k in range(start + 1, end)
        ]
        return min(costs, default=(0, start))

    return _product(tensors, best, 0, len(tensors))


def _product(tensors: Sequence[Tensor], best: Any, start: int, end: int) -> Tensor:
    if end - start == 1:
        return tensors[start]
    split = best(start, end)[1]
    return _product(tensors, best, start, split) @ _product(tensors, best, split, end)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of `input` and `other`, whose vectors of 3 lie along `dim`. The rest broadcasts."""
    return input.cross(other, dim)


@takes_complex
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products of `conj(x)` and `y` along `dim`."""
    return (x.conj() * y).sum(dim)


@takes_complex
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonals of `A` over `dim1` and `dim2`. A positive `offset` is above the main one."""
    return A.diagonal(offset, dim1, dim2)


@takes_complex
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of the product of the reflections `I - tau[k] * v @ v.mH`.

    Each `v` is a column of `A` below the diagonal, after a 1.
    """
    expect_matrices("householder_product", A, square=False)
    rows, columns = A.shape[-2:]
    if tau.ndim != A.ndim - 1 or tau.shape[:-1] != A.shape[:-2] or not tau.shape[-1] <= columns <= rows:
        raise ShapeError(f"householder_product: tau of shape {tau.shape} does not fit shape {A.shape}")
    out = identity(A, rows, columns).expand(A.shape).clone()
    vectors = A.tril(-1) + out
    for k in reversed(range(tau.shape[-1])):
        v = vectors[..., k : k + 1]
        out = out - tau[..., k, None, None] * v * (v.mH @ out)
    return out
