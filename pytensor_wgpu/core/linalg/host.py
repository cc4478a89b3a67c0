"""Moves matrices to NumPy and back, and has the algorithms that NumPy lacks. All work in double precision."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...errors import DTypeError, Error, ShapeError
from ...ir.dtypes import DType, complex64, complex128, float32, float64, promoted
from ..ops.checks import broadcast_shapes
from ..ops.creation import from_array
from ..pairs import as_real, from_pairs
from ..tensor import Tensor

Array = np.ndarray[Any, Any]


class LinAlgError(Error):
    """A matrix is singular or not positive definite, or its decomposition does not converge."""


def expect_matrices(op: str, A: Tensor, square: bool = True) -> None:
    if A.dtype not in (float32, float64, complex64, complex128):
        raise DTypeError(f"{op}: expected float32, float64 or complex numbers, got {A.dtype}; use .float()")
    if A.ndim < 2 or (square and A.shape[-1] != A.shape[-2]):
        raise ShapeError(f"{op}: expected {'square ' if square else ''}matrices, got shape {A.shape}")


def as_system(op: str, A: Tensor, B: Tensor, square: bool = True) -> tuple[Tensor, Tensor]:
    """Checks the sides of `A @ X = B`, and gives them one dtype."""
    expect_matrices(op, A, square)
    expect_matrices(op, B, square=False)
    if A.shape[-2] != B.shape[-2]:
        raise ShapeError(f"{op}: shapes {A.shape} and {B.shape} do not make a system of equations")
    broadcast_shapes(op, [A.shape[:-2], B.shape[:-2]], [A.shape, B.shape])
    dtype = promoted(A.dtype, B.dtype)
    return A.to(dtype), B.to(dtype)


def read(tensor: Tensor) -> Array:
    """This waits for the device, and stops a recording."""
    return tensor._read().astype(np.complex128 if tensor.is_complex() else np.float64)


def upload(array: Any, like: Tensor, dtype: DType | None = None) -> Tensor:
    """On the device of `like`, and by default in its precision."""
    array, model = np.asarray(array), as_real(like)
    if array.dtype.kind == "c":
        return from_pairs(upload(np.stack([array.real, array.imag], -1), like))
    dtype = dtype or model.dtype
    with np.errstate(over="ignore"):
        return from_array(np.array(array, dtype.numpy, order="C"), dtype, model._storage.backend)


@contextmanager
def in_numpy(op: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{op}: {error}. The matrix may hold NaN or infinity.") from None


def raise_if_failed(op: str, info: Array, problem: str) -> None:
    """`info` is LAPACK's: 0, or a position from 1 that stands for `{}` in the `problem`."""
    if np.any(info):
        place = tuple(np.argwhere(np.asarray(info) != 0)[0].tolist())
        which = f"matrix {place} of the batch" if place else "the matrix"
        raise LinAlgError(f"{op}: {which} is {problem.format(info[place])}")


def adjoint(a: Array) -> Array:
    return a.swapaxes(-1, -2).conj()


def _first(failed: Array) -> Array:
    """The position, from 1, of the first true entry of each row; or 0."""
    padded = np.concatenate([np.zeros((*failed.shape[:-1], 1), bool), failed], -1)
    return np.asarray(padded.argmax(-1))


def substitute(a: Array, b: Array, upper: bool, unit: bool = False) -> Array:
    """Solves triangular systems by halves, so that matrix products do most of the work."""
    if upper:
        return substitute(a[..., ::-1, ::-1].copy(), b[..., ::-1, :], False, unit)[..., ::-1, :]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = np.array(np.broadcast_to(b, (*batch, *b.shape[-2:])))

    def solve(start: int, end: int) -> None:
        if end - start > 1:
            middle = (start + end) // 2
            solve(start, middle)
            x[..., middle:end, :] -= a[..., middle:end, start:middle] @ x[..., start:middle, :]
            solve(middle, end)
        elif not unit:
            x[..., start:end, :] /= a[..., start:end, start:end]

    solve(0, a.shape[-1])
    return x


def lu_factor(a: Array) -> tuple[Array, Array, Array]:
    """LAPACK's packed factors, row swaps (from 1) and `info`."""
    batch, steps = a.shape[:-2], min(a.shape[-2:])
    lu = a.reshape(math.prod(batch), *a.shape[-2:]).copy()
    pivots, each = np.zeros((len(lu), steps), np.int32), np.arange(len(lu))
    for k in range(steps):
        best = k + (np.abs(lu[:, k:, k].real) + np.abs(lu[:, k:, k].imag)).argmax(1)
        lu[each, best], lu[each, k] = lu[each, k], lu[each, best]
        pivots[:, k], pivot = best + 1, lu[:, k, k, None]
        lu[:, k + 1 :, k] /= np.where(pivot == 0, 1, pivot)
        lu[:, k + 1 :, k + 1 :] -= lu[:, k + 1 :, k, None] * lu[:, k, None, k + 1 :]
    lu = lu.reshape(a.shape)
    return lu, pivots.reshape(*batch, steps), _first(np.diagonal(lu, 0, -2, -1) == 0)


def permutation(pivots: Array, rows: int) -> Array:
    """The matrices `P` of `A = P @ L @ U`."""
    swaps = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    order, each = np.tile(np.arange(rows), (len(swaps), 1)), np.arange(len(swaps))
    for k, other in enumerate(swaps.T):
        order[each, other], order[each, k] = order[each, k], order[each, other]
    return np.eye(rows)[order].swapaxes(-1, -2).reshape(*pivots.shape[:-1], rows, rows)


def solve(a: Array, b: Array) -> tuple[Array, Array]:
    """The solutions and `info`. A singular matrix gives infinities or NaN."""
    try:
        return np.linalg.solve(a, b), np.zeros(a.shape[:-2], np.int32)
    except np.linalg.LinAlgError:  # which does not say where
        lu, pivots, info = lu_factor(a)
        swapped = adjoint(permutation(pivots, a.shape[-1])) @ b
        return substitute(lu, substitute(lu, swapped, upper=False, unit=True), upper=True), info


def cholesky(a: Array) -> tuple[Array, Array]:
    """The lower factors and `info`. From where a matrix fails, its factor is NaN."""
    try:
        lower = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:  # which does not say where
        lower = np.tril(a)
        for k in range(a.shape[-1]):
            lower[..., k:, k : k + 1] -= lower[..., k:, :k] @ adjoint(lower[..., k : k + 1, :k])
            lower[..., k:, k] /= np.sqrt(lower[..., k, k, None].real)
    return lower, _first(~(np.diagonal(lower, 0, -2, -1).real > 0))


def matrix_exp(a: Array) -> Array:
    """Taylor's series of each matrix scaled down to a norm of at most 1/2, and then squared back."""
    norms = np.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    halvings = np.maximum(np.frexp(norms)[1] + 1, 0)
    small, identity = a * 0.5**halvings, np.eye(a.shape[-1])
    total = identity + small / 15
    for k in range(14, 0, -1):
        total = identity + small @ total / k
    for done in range(halvings.max(initial=0)):
        total = np.where(done < halvings, total @ total, total)
    return total
