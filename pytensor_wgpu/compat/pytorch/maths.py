"""Old spellings of linear algebra, and the complex dtype that programs only test for."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...core import Tensor
from ...core.ops.complex import conj
from ...core.ops.random import randn
from ...errors import ArgumentError
from ...ir.dtypes import DType, complex64

__all__ = [
    "complex32",
    "chalf",
    "conj_physical",
    "triangular_solve",
    "lu",
    "lu_solve",
    "svd_lowrank",
    "pca_lowrank",
]

# No tensor has this dtype, and asking for it is an error.
complex32 = chalf = DType("complex64", complex64.rank)
complex32.name = "complex32"

conj_physical = conj


class _Solved(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


def _linalg() -> Any:
    from ... import linalg  # on first use

    return linalg


def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> _Solved:
    options = {"upper": upper != transpose, "unitriangular": unitriangular}
    return _Solved(_linalg().solve_triangular(A.mT if transpose else A, input, **options), A.clone())


def lu(A: Tensor, *, get_infos: bool = False) -> tuple[Tensor, ...]:
    return tuple(_linalg().lu_factor_ex(A))[: 3 if get_infos else 2]


def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return _linalg().lu_solve(LU_data, LU_pivots, input)


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Estimates `U`, `S` and `V` for the `q` largest singular values of `A - M`, in `niter` rounds."""
    A, linalg = A if M is None else A - M, _linalg()
    if A.shape[-2] < A.shape[-1]:
        return svd_lowrank(A.mH, q, niter)[::-1]
    probes = randn(A.shape[-1], 6 if q is None else q, dtype=A.real.dtype, device=A.device)
    basis = linalg.qr(A @ probes).Q
    for _ in range(2 if niter is None else niter):
        basis = linalg.qr(A @ linalg.qr(A.mH @ basis).Q).Q
    U, S, Vh = linalg.svd(basis.mH @ A, full_matrices=False)
    return basis @ U, S, Vh.mH


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, ...]:
    """`svd_lowrank` of the rows of `A`, with `center` after their mean is taken off."""
    most = min(A.shape[-2:])
    if q is not None and not 0 <= q <= most:
        raise ArgumentError(f"pca_lowrank: q must lie between 0 and {most}, got {q}")
    return svd_lowrank(
        A, min(6, most) if q is None else q, niter, A.mean(-2, keepdim=True) if center else None
    )
