"""The linear algebra that PyTorch also has at the top level, and as methods. `pw.linalg` does the work.

All but a positive `matrix_power` read their matrices back and compute in NumPy.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ..pairs import takes_complex

if TYPE_CHECKING:
    from ..linalg.decompositions import QR, SignAndLog
    from ..linalg.solving import PLU
    from ..tensor import Tensor

__all__ = [
    "inverse", "pinverse", "det", "logdet", "slogdet", "cholesky", "cholesky_solve", "cholesky_inverse", "qr",
    "svd", "lu_unpack", "matrix_power", "matrix_exp",
]  # fmt: skip

# Each function imports what it needs, so that `import pytensor_wgpu` does not.


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@takes_complex
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix: `linalg.inv`."""
    from ..linalg.solving import inv

    return inv(input)


@takes_complex
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudoinverse of each matrix. Singular values up to `rcond` times the largest count as 0."""
    from ..linalg.decompositions import pinv

    return pinv(input, float(rcond))


@takes_complex
def det(input: Tensor) -> Tensor:
    """The determinant of each matrix."""
    from ..linalg import decompositions

    return decompositions.det(input)


@takes_complex
def slogdet(input: Tensor) -> SignAndLog:
    """The sign of each determinant, and the logarithm of its absolute value."""
    from ..linalg import decompositions

    return decompositions.slogdet(input)


@takes_complex
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN where a real one is negative."""
    sign, size = slogdet(input)
    return sign.log() + size if input.is_complex() else size.masked_fill(sign < 0, math.nan)


@takes_complex
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower Cholesky factor of each positive definite matrix, or the `upper` one."""
    from ..linalg import solving

    return solving.cholesky(input, upper=upper)


@takes_complex
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """`X` such that `A @ X = input`, where `input2` is the lower, or the `upper`, Cholesky factor of `A`."""
    from ..linalg.solving import solve_triangular

    L = input2.mH if upper else input2
    return solve_triangular(L.mH, solve_triangular(L, input, upper=False), upper=True)


@takes_complex
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of each matrix, given its lower, or its `upper`, Cholesky factor."""
    from ..linalg.solving import expect_matrices, identity

    expect_matrices("cholesky_inverse", input)
    return cholesky_solve(identity(input, input.shape[-1]), input, upper)


@takes_complex
def qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr`: reduced with `some`, and else complete."""
    from ..linalg import decompositions

    return decompositions.qr(input, "reduced" if some else "complete")


@takes_complex
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SVD:
    """`input = U @ diag(S) @ V.mH`. Without `some`, `U` and `V` are square; without `compute_uv`, zeros."""
    from ..linalg import decompositions

    if compute_uv:
        U, S, Vh = decompositions.svd(input, full_matrices=not some)
        return SVD(U, S, Vh.mH)
    S = decompositions.svdvals(input)
    U, V = (input.new_zeros(*input.shape[:-2], n, n) for n in input.shape[-2:])
    return SVD(U, S, V)


@takes_complex
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor) -> PLU:
    """The matrices `P`, `L` and `U`, given `LU_data, LU_pivots = linalg.lu_factor(A)`."""
    from ..linalg import solving

    return solving.lu_unpack(LU_data, LU_pivots)


@takes_complex
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` times each matrix, or for a negative `n`, of its inverse."""
    from ..linalg import products

    return products.matrix_power(input, n)


@takes_complex
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix."""
    from ..linalg import decompositions

    return decompositions.matrix_exp(input)


class Methods:
    inverse = inverse
    pinverse = pinverse
    det = det
    logdet = logdet
    slogdet = slogdet
    cholesky = cholesky
    cholesky_solve = cholesky_solve
    cholesky_inverse = cholesky_inverse
    qr = qr
    svd = svd
    matrix_power = matrix_power
    matrix_exp = matrix_exp
