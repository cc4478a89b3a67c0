"""Systems of equations: solvers, inverses, and the Cholesky and LU factors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...errors import ArgumentError, ShapeError
from ...ir.dtypes import int32
from ..ops.checks import expect_integers
from ..ops.creation import eye
from ..ops.joining import cat
from ..pairs import as_real, takes_complex, track_mixed
from ..tensor import Tensor
from . import host
from .host import as_system, expect_matrices, in_numpy, raise_if_failed, read, upload

_SINGULAR = "singular: pivot {} is zero"


class Solved(NamedTuple):
    result: Tensor
    info: Tensor


class Inverted(NamedTuple):
    inverse: Tensor
    info: Tensor


class Cholesky(NamedTuple):
    L: Tensor
    info: Tensor


class PackedLU(NamedTuple):
    LU: Tensor
    pivots: Tensor


class CheckedLU(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return eye(rows, columns, dtype=as_real(like).dtype, device=like.device).to(like.dtype)


def summed_to(gradient: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undoes the broadcasting of a batch."""
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    dims = [dim for dim, n in enumerate(padded) if n != gradient.shape[dim]]
    return (gradient.sum(dims, keepdim=True) if dims else gradient).reshape(shape)


def are_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1])


def _solved(op: str, A: Tensor, B: Tensor, check: bool) -> Solved:
    A, B = as_system(op, A, B)
    with in_numpy(op):
        solution, info = host.solve(read(A), read(B))
    if check:
        raise_if_failed(op, info, _SINGULAR)
    X, shape = upload(solution, A), B.shape

    def rule(g: Tensor, A: Tensor, X: Tensor) -> list[Tensor]:
        by_B = _solved(op, A.mH, g, check=False).result
        return [summed_to(-by_B @ X.mH, A.shape), summed_to(by_B, shape)]

    track_mixed(op, [X], [A, B], rule, A, X)
    return Solved(X, upload(info, A, int32))


def _solved_from(op: str, A: Tensor, B: Tensor, left: bool, check: bool) -> Solved:
    expect_matrices(op, A)
    if not left:
        expect_matrices(op, B, square=False)
        X, info = _solved(op, A.mT, B.mT, check)
        return Solved(X.mT, info)
    if are_vectors(A, B):
        X, info = _solved(op, A, B.unsqueeze(-1), check)
        return Solved(X.squeeze(-1), info)
    return _solved(op, A, B, check)


@takes_complex
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """`X` such that `A @ X = B`, or if not `left`, `X @ A = B`. `B` holds matrices or vectors."""
    return _solved_from("solve", A, B, left, check=True).result


@takes_complex
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Solved:
    """`solve(A, B, left=left)` and `info`, which is 0 unless `A` is singular. Then `check_errors` raises."""
    return _solved_from("solve_ex", A, B, left, check_errors)


@takes_complex
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Inverted:
    """`inv(A)` and `info`, which is not 0 where `A` is singular. `check_errors` raises there."""
    expect_matrices("inv", A)
    with in_numpy("inv"):
        inverse, info = host.solve(read(A), np.broadcast_to(np.eye(A.shape[-1]), A.shape))
    if check_errors:
        raise_if_failed("inv", info, _SINGULAR)
    out = upload(inverse, A)
    track_mixed("inv", [out], [A], lambda g, out: [-out.mH @ g @ out.mH], out)
    return Inverted(out, upload(info, A, int32))


@takes_complex
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix of `A`."""
    return inv_ex(A, check_errors=True).inverse


@takes_complex
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`X` such that `A @ X = B`, or if not `left`, `X @ A = B`.

    Only the `upper` or the lower triangle of `A` is read. With `unitriangular`, its diagonal counts as ones.
    """
    op = "solve_triangular"
    if not left:
        expect_matrices(op, A)
        expect_matrices(op, B, square=False)
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    A, B = as_system(op, A, B)
    with in_numpy(op):
        X, shape = upload(host.substitute(read(A), read(B), upper, unitriangular), A), B.shape

    def rule(g: Tensor, A: Tensor, X: Tensor) -> list[Tensor]:
        by_B = solve_triangular(A.mH, g, upper=not upper, unitriangular=unitriangular)
        by_A, skipped = summed_to(-by_B @ X.mH, A.shape), int(bool(unitriangular))
        return [by_A.triu(skipped) if upper else by_A.tril(-skipped), summed_to(by_B, shape)]

    track_mixed(op, [X], [A, B], rule, A, X)
    return X


def _cholesky_rule(g: Tensor, L: Tensor) -> list[Tensor]:
    lower = (L.mH @ g).tril()
    middle = solve_triangular(L.mH, (lower + lower.tril(-1).mH) / 2, upper=True)
    return [solve_triangular(L, middle, upper=False, left=False)]


@takes_complex
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """`cholesky(A, upper=upper)` and `info`: 0, or the order of the first minor that is not positive.

    With `check_errors`, such a minor raises.
    """
    expect_matrices("cholesky", A)
    A = A.mH if upper else A
    with in_numpy("cholesky"):
        lower, info = host.cholesky(read(A))
    if check_errors:
        raise_if_failed("cholesky", info, "not positive-definite, as its leading minor of order {} shows")
    L = upload(lower, A)
    track_mixed("cholesky", [L], [A], _cholesky_rule, L)
    return Cholesky(L.mH if upper else L, upload(info, A, int32))


@takes_complex
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `A = L @ L.mH`, for positive definite `A`. With `upper`, `L.mH`."""
    return cholesky_ex(A, upper=upper, check_errors=True).L


def _lu_rule(g: Tensor, LU: Tensor, pivots: Tensor) -> list[Tensor]:
    (P, L, U), k = lu_unpack(LU, pivots), min(LU.shape[-2:])
    by_L, by_U, square_L, square_U = g[..., :k, :k], g[..., :k, :k], L[..., :k, :], U[..., :k]
    is_wide = LU.shape[-1] > k
    # What lies beyond the square part is the solution of a triangular system.
    if is_wide:
        beyond = solve_triangular(L.mH, g[..., k:], upper=True, unitriangular=True)
        by_L = by_L - beyond @ U[..., k:].mH
    else:
        beyond = solve_triangular(U.mH, g[..., k:, :], upper=False, left=False)
        by_U = by_U - L[..., k:, :].mH @ beyond
    middle = (square_L.mH @ by_L.tril(-1)).tril(-1) + (by_U.triu() @ square_U.mH).triu()
    middle = solve_triangular(square_L.mH, middle, upper=True, unitriangular=True)
    square = solve_triangular(square_U.mH, middle, upper=False, left=False)
    return [P @ cat([square, beyond], -1 if is_wide else -2)]


@takes_complex
def lu_factor_ex(A: Tensor, *, check_errors: bool = False) -> CheckedLU:
    """`lu_factor(A)` and `info`, which is not 0 where a pivot is zero. `check_errors` raises there."""
    expect_matrices("lu_factor", A, square=False)
    with in_numpy("lu_factor"):
        packed, swaps, info = host.lu_factor(read(A))
    if check_errors:
        raise_if_failed("lu_factor", info, _SINGULAR)
    LU, pivots = upload(packed, A), upload(swaps, A, int32)
    track_mixed("lu_factor", [LU], [A], _lu_rule, LU, pivots)
    return CheckedLU(LU, pivots, upload(info, A, int32))


@takes_complex
def lu_factor(A: Tensor) -> PackedLU:
    """The LU factors of `A` in one matrix, and its row swaps, counted from 1."""
    return PackedLU(*lu_factor_ex(A, check_errors=True)[:2])


def lu_unpack(LU: Tensor, pivots: Tensor) -> PLU:
    expect_matrices("lu_unpack", LU, square=False)
    expect_integers("lu_unpack", "the pivots", pivots)
    (rows, columns), k = LU.shape[-2:], min(LU.shape[-2:])
    if pivots.shape != (*LU.shape[:-2], k):
        raise ShapeError(f"lu_unpack: pivots of shape {pivots.shape} do not fit factors of shape {LU.shape}")
    swaps = pivots._read().astype(np.int64)
    if np.any((swaps < 1) | (swaps > rows)):
        raise ArgumentError(f"lu_unpack: each pivot must lie between 1 and {rows}")
    P = upload(host.permutation(swaps, rows), LU).to(LU.dtype)
    return PLU(P, LU[..., :k].tril(-1) + identity(LU, rows, k), LU[..., :k, :columns].triu())


@takes_complex
def lu(A: Tensor) -> PLU:
    """A permutation `P`, and lower and upper triangular factors, with `A = P @ L @ U`."""
    return lu_unpack(*lu_factor_ex(A)[:2])


@takes_complex
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve(A, B, left=left)`, given `LU, pivots = lu_factor(A)`. With `adjoint`, it is for `A.mH`."""
    expect_matrices("lu_solve", LU)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    LU, B = as_system("lu_solve", LU, B)
    P, L, U = lu_unpack(LU, pivots)
    if adjoint:
        return P @ solve_triangular(L.mH, solve_triangular(U.mH, B, upper=False), upper=True)
    return solve_triangular(U, solve_triangular(L, P.mH @ B, upper=False), upper=True)
