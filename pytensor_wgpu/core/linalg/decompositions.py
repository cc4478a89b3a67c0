"""QR, singular values and eigenvalues, and what follows from them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...errors import GradientError
from ...ir.dtypes import int64
from ..ops.arithmetic import where
from ..ops.checks import expect_choice
from ..ops.creation import eye
from ..ops.joining import cat
from ..pairs import as_real, takes_complex, track_mixed
from ..tape import needs_grad
from ..tensor import Tensor
from . import host
from .host import Array, as_system, expect_matrices, in_numpy, read, upload
from .solving import are_vectors, inv_ex, solve_ex, solve_triangular, summed_to


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return like.new_zeros(like.shape) if gradient is None else gradient


def _diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)


def _over_gaps(matrices: Tensor, values: Tensor) -> Tensor:
    """`matrices[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    on_diagonal = eye(values.shape[-1], dtype=as_real(values).dtype, device=values.device)
    return matrices * (1 - on_diagonal) / (values.unsqueeze(-2) - values.unsqueeze(-1) + on_diagonal)


def _qr_rule(by_Q: Tensor | None, by_R: Tensor | None, Q: Tensor, R: Tensor) -> list[Tensor]:
    by_Q, by_R, k = _or_zeros(by_Q, Q), _or_zeros(by_R, R), R.shape[-2]
    if k > R.shape[-1]:
        raise GradientError("qr: with more rows than columns, mode='complete' has no gradient")
    if k < R.shape[-1]:  # the further columns of R are Q.mH times those of the matrix
        (square,) = _qr_rule(by_Q + Q @ R[..., k:] @ by_R[..., k:].mH, by_R[..., :k], Q, R[..., :k])
        return [cat([square, Q @ by_R[..., k:]], -1)]
    M = R @ by_R.mH - by_Q.mH @ Q
    mirrored = M.tril(-1) + M.tril(-1).mH + _diagonals(M).real.diag_embed()
    return [solve_triangular(R.mH, by_Q + Q @ mirrored, upper=False, left=False)]


@takes_complex
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """`A = Q @ R`, with orthonormal columns in `Q` and an upper triangular `R`.

    In the `mode` "complete", `Q` is square; in "r", it is empty.
    """
    expect_matrices("qr", A, square=False)
    expect_choice("qr", "mode", mode, ("reduced", "complete", "r"))
    with in_numpy("qr"):
        Q, R = (
            upload(each, A) for each in np.linalg.qr(read(A), "complete" if mode[0] == "c" else "reduced")
        )
    track_mixed("qr", [Q, R], [A], _qr_rule, Q, R)
    return QR(Q.new_zeros(0) if mode == "r" else Q, R)


def _svd_rule(by_U: Any, by_S: Any, by_Vh: Any, U: Tensor, S: Tensor, Vh: Tensor) -> list[Tensor]:
    k = S.shape[-1]
    U, Vh, across, down = U[..., :k], Vh[..., :k, :], S.unsqueeze(-2), S.unsqueeze(-1)
    total = (U * _or_zeros(by_S, S).unsqueeze(-2)) @ Vh
    if by_U is not None:
        inner = U.mH @ (by_U := by_U[..., :k])
        turned = U @ _over_gaps((inner - inner.mH) * across, S * S)
        if U.is_complex():
            turned = turned + U * (_diagonals(inner - inner.mH) / (2 * S)).unsqueeze(-2)
        total = total + (turned + (by_U - U @ inner) / across if U.shape[-2] > k else turned) @ Vh
    if by_Vh is not None:
        inner = (by_Vh := by_Vh[..., :k, :]) @ Vh.mH
        turned = _over_gaps(down * (inner.mH - inner), S * S) @ Vh
        total = total + U @ (turned + (by_Vh - inner @ Vh) / down if Vh.shape[-1] > k else turned)
    return [total]


def _read_finite(op: str, A: Tensor) -> Array:
    """LAPACK may never finish with anything else."""
    if not np.isfinite(array := read(A)).all():
        raise host.LinAlgError(f"{op}: the matrix holds NaN or infinity")
    return array


@takes_complex
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """`A = U @ diag(S) @ Vh`, with `S` descending. With `full_matrices`, `U` and `Vh` are square.

    Each pair of singular vectors is fixed only up to a sign. The `driver` has no effect.
    """
    expect_matrices("svd", A, square=False)
    with in_numpy("svd"):
        found = [upload(each, A) for each in np.linalg.svd(_read_finite("svd", A), bool(full_matrices))]
    track_mixed("svd", found, [A], _svd_rule, *found)
    return SVD(*found)


@takes_complex
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values of `A`, descending. The `driver` has no effect."""
    expect_matrices("svdvals", A, square=False)
    if needs_grad(A):
        return svd(A, full_matrices=False).S
    with in_numpy("svdvals"):
        return upload(np.linalg.svd(_read_finite("svdvals", A), compute_uv=False), A)


def _eigh_rule(by_values: Tensor | None, by_V: Tensor | None, values: Tensor, V: Tensor) -> list[Tensor]:
    total = V * _or_zeros(by_values, values).unsqueeze(-2)
    if by_V is not None:
        inner = V.mH @ by_V
        total = total + V @ _over_gaps((inner - inner.mH) / 2, values)
    return [total @ V.mH]


@takes_complex
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues of symmetric or Hermitian `A`, and its eigenvectors, as columns.

    `UPLO` says whether the lower or the upper triangle is read. Each vector is fixed only up to a sign.
    """
    expect_matrices("eigh", A)
    expect_choice("eigh", "UPLO", UPLO.upper(), "LU")
    with in_numpy("eigh"):
        found = [upload(each, A) for each in np.linalg.eigh(read(A), "U" if UPLO in "Uu" else "L")]
    track_mixed("eigh", found, [A], _eigh_rule, *found)
    return Eigen(*found)


@takes_complex
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh(A, UPLO)`."""
    return eigh(A, UPLO).eigenvalues


@takes_complex
def eig(A: Tensor) -> Eigen:
    """The complex eigenvalues of `A`, in no fixed order, and its eigenvectors, as columns of norm 1."""
    expect_matrices("eig", A)
    with in_numpy("eig"):
        found = [upload(each.astype(np.complex128), A) for each in np.linalg.eig(read(A))]
    is_complex = A.is_complex()

    def rule(by_values: Tensor | None, by_V: Tensor | None, values: Tensor, V: Tensor) -> list[Tensor]:
        middle = _or_zeros(by_values, values).diag_embed()
        if by_V is not None:
            inner = V.mH @ by_V
            middle = middle + _over_gaps(
                inner - V.mH @ V * _diagonals(inner).real.unsqueeze(-2), values.conj()
            )
        total = solve_ex(V.mH, middle @ V.mH).result
        return [total if is_complex else total.real]

    track_mixed("eig", found, [A], rule, *found)
    return Eigen(*found)


@takes_complex
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig(A)`."""
    return eig(A).eigenvalues


def _cofactors(A: Tensor) -> Tensor:
    """The gradient of `det`, in a form that holds for singular matrices too."""
    U, S, Vh = svd(A)
    others = where(eye(S.shape[-1], device=S.device) == 1, 1.0, S.unsqueeze(-2)).prod(-1)
    return (det(U) * det(Vh)).conj()[..., None, None] * (U * others.unsqueeze(-2)) @ Vh


@takes_complex
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix of `A`."""
    expect_matrices("det", A)
    with in_numpy("det"):
        values = np.linalg.det(read(A))
    out, is_singular = upload(values, A), not np.all(values)

    def rule(g: Tensor, A: Tensor, out: Tensor) -> list[Tensor]:
        if is_singular:
            return [g[..., None, None] * _cofactors(A)]
        return [(g * out.conj())[..., None, None] * inv_ex(A).inverse.mH]

    track_mixed("det", [out], [A], rule, A, out)
    return out


def _slogdet_rule(by_sign: Tensor | None, by_log: Tensor | None, A: Tensor, sign: Tensor) -> list[Tensor]:
    factor = _or_zeros(by_log, sign.real)
    if by_sign is not None and sign.is_complex():
        factor = factor + 1j * (by_sign * sign.conj()).imag
    return [factor[..., None, None] * inv_ex(A).inverse.mH]


@takes_complex
def slogdet(A: Tensor) -> SignAndLog:
    """The sign of each determinant of `A`, and the logarithm of its absolute value."""
    expect_matrices("slogdet", A)
    with in_numpy("slogdet"):
        found = [upload(each, A) for each in np.linalg.slogdet(read(A))]
    track_mixed("slogdet", found, [A], _slogdet_rule, A, found[0])
    return SignAndLog(*found)


def _truncated_svd(op: str, A: Tensor, atol: Any, rtol: Any, hermitian: bool) -> tuple[Array, Array, Array]:
    """The pseudoinverse, the rank and the singular values."""
    expect_matrices(op, A, square=bool(hermitian))
    absolute = np.asarray(0.0 if atol is None else atol, np.float64)[..., None]
    rounding = float(np.finfo(A.dtype.numpy).eps) * max(A.shape[-2:])
    relative = (
        np.where(absolute > 0, 0, rounding) if rtol is None else np.asarray(rtol, np.float64)[..., None]
    )
    with in_numpy(op):
        u, s, vh = np.linalg.svd(_read_finite(op, A), full_matrices=False, hermitian=bool(hermitian))
        kept = s > np.maximum(absolute, relative * s[..., :1])
        return host.adjoint(u * np.where(kept, 1 / s, 0)[..., None, :] @ vh), kept.sum(-1), s


def _pinv_rule(g: Tensor, A: Tensor, P: Tensor) -> list[Tensor]:
    if A.shape[-2] < A.shape[-1]:  # so that every square product has the smaller size
        return [_pinv_rule(g.mH, A.mH, P.mH)[0].mH]
    outside_range = (g.mH - A @ (P @ g.mH)) @ (P @ P.mH)
    inner = P @ g.mH
    return [outside_range + P.mH @ (inner - inner @ (P @ A) - g @ P.mH)]


@takes_complex
def pinv(
    A: Tensor,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:
    """The pseudoinverse of `A`. If it is `hermitian`, only its lower triangle is read.

    Singular values up to `atol`, or up to `rtol` (or `rcond`) times the largest, count as 0.
    """
    out = upload(_truncated_svd("pinv", A, atol, rcond if rtol is None else rtol, hermitian)[0], A)
    track_mixed("pinv", [out], [A], _pinv_rule, A, out)
    return out


@takes_complex
def matrix_rank(
    A: Tensor,
    tol: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:
    """How many singular values of `A` exceed both `atol` (or `tol`) and `rtol` times the largest.

    If it is `hermitian`, only its lower triangle is read.
    """
    limits = (atol, rtol) if tol is None else (tol, 0.0)
    return upload(_truncated_svd("matrix_rank", A, *limits, hermitian)[1], A, int64)


@takes_complex
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The shortest `X` that minimises the norm of `A @ X - B`. `rcond` is as in `pinv`.

    As in PyTorch on a CPU, the `driver` decides which other results are not empty: "gelsd" gives them all.
    """
    expect_choice("lstsq", "driver", driver, (None, "gels", "gelsy", "gelsd", "gelss"))
    if are_vectors(A, B):
        found = lstsq(A, B.unsqueeze(-1), rcond, driver=driver)
        return found._replace(solution=found.solution.squeeze(-1))
    A, B = as_system("lstsq", A, B, square=False)
    inverse, rank, values = _truncated_svd("lstsq", A, None, 0.0 if driver == "gels" else rcond, False)
    with in_numpy("lstsq"):
        X = upload(inverse @ read(B), A)

    def rule(g: Tensor, A: Tensor, B: Tensor) -> list[Tensor]:
        P = pinv(A, 0.0 if driver == "gels" else rcond)
        return [_pinv_rule(summed_to(g @ B.mH, P.shape), A, P)[0], summed_to(P.mH @ g, B.shape)]

    track_mixed("lstsq", [X], [A, B], rule, A, B)
    rows, columns = A.shape[-2:]
    has_residuals = driver not in (None, "gelsy") and rows > columns and np.all(rank == columns)
    return LeastSquares(
        X,
        (A @ X - B).abs().square().sum(-2) if has_residuals else upload([], A),
        upload([] if driver == "gels" else rank, A, int64),
        upload(values if driver in ("gelsd", "gelss") else [], A),
    )


def _matrix_exp_rule(g: Tensor, A: Tensor) -> list[Tensor]:
    n = A.shape[-1]
    blocks = cat([cat([A.mH, g], -1), cat([A.new_zeros(A.shape), A.mH], -1)], -2)
    return [matrix_exp(blocks)[..., :n, n:]]


@takes_complex
def matrix_exp(A: Tensor) -> Tensor:
    """The exponential `I + A + A @ A / 2 + ...` of each matrix of `A`."""
    expect_matrices("matrix_exp", A)
    with in_numpy("matrix_exp"):
        out = upload(host.matrix_exp(read(A)), A)
    track_mixed("matrix_exp", [out], [A], _matrix_exp_rule, A)
    return out
