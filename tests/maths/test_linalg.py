"""`pw.linalg` against PyTorch in double precision: real and complex, with first and second derivatives."""

# ruff: noqa: E501

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.compat.pytorch import maths

from .comparing import assert_agree, draw

INF = float("inf")


def definite(a):
    return a @ a.mH + (a * 0 + 1).triu().tril()


def by_real_part(lib, values, vectors):
    order = (values.real + values.imag / 1000).detach().argsort()
    return values[order], vectors[:, order].abs()


def usv(lib, a, full):
    u, s, vh = lib.linalg.svd(a, full)
    k = s.shape[-1]
    return s, u[..., :k].abs(), u[..., :k] @ vh[..., :k, :]


# fmt: off
SQUARE = {
    "solve": lambda lib, a, b: (lib.linalg.solve(a, b), lib.linalg.solve(a, b[:, 0]), lib.linalg.solve(a, b.mT.expand(2, 2, 4)[:, 0]), lib.linalg.solve(a[0], b.mT, left=False), lib.linalg.solve_ex(a[0], b).result),
    "triangular": lambda lib, a, b: (lib.linalg.solve_triangular(a, b, upper=False), lib.linalg.solve_triangular(a[0], b.mT[None], upper=True, left=False, unitriangular=True)),
    "inv": lambda lib, a, b: (lib.linalg.inv(a), *lib.linalg.inv_ex(a), lib.linalg.matrix_power(a, -3), lib.linalg.matrix_power(a, 0).detach()),
    "cholesky": lambda lib, a, b: (lib.linalg.cholesky(definite(a)), *lib.linalg.cholesky_ex(definite(a), upper=True), lib.cholesky_solve(b, lib.linalg.cholesky(definite(a)).mH, upper=True)),
    "det": lambda lib, a, b: (lib.linalg.det(a), *lib.linalg.slogdet(a), lib.logdet(definite(a))),
    "eigh": lambda lib, a, b: (lib.linalg.eigvalsh(a + a.mH, "U"), lib.linalg.eigh(a + a.mH).eigenvectors.abs()),
    "eig": lambda lib, a, b: by_real_part(lib, *lib.linalg.eig(a[0])),
    "lu_solve": lambda lib, a, b: (lib.linalg.lu_solve(*lib.linalg.lu_factor(a), b[None]), lib.linalg.lu_solve(*lib.linalg.lu_factor(a[0]), b.mT, left=False, adjoint=True)),
    "matrix_exp": lambda lib, a, b: (lib.linalg.matrix_exp(a), lib.linalg.matrix_exp(a[0] / 100)),
    "cond": lambda lib, a, b: (lib.linalg.cond(a), lib.linalg.cond(a, -2), lib.linalg.cond(a.detach(), "fro")),
    "products": lambda lib, a, b: (lib.linalg.multi_dot([b[:, 0], a[0], a[1], b]), lib.linalg.vecdot(a, a[0], dim=1), lib.linalg.diagonal(a, offset=1), lib.linalg.householder_product(a[0, :, :3], b[0])),
}
ANY_SHAPE = {
    "qr": lambda lib, a: lib.linalg.qr(a),
    "svd": lambda lib, a: (*usv(lib, a, False), *usv(lib, a, True), lib.linalg.svdvals(a)),
    "pinv": lambda lib, a: (lib.linalg.pinv(a), lib.linalg.matrix_rank(a)),
    "lstsq": lambda lib, a: lib.linalg.lstsq(a, a[..., :2].sin())[:3],
    "lu": lambda lib, a: (*lib.linalg.lu(a), *lib.linalg.lu_factor_ex(a)),
    "norms": lambda lib, a: [lib.linalg.norm(a, each, (2, 1), each == 1) for each in ("fro", "nuc", 1, -1, 2, -2, INF, -INF)] + [a[0].norm("nuc"), lib.linalg.vector_norm(a, 3)],
}
# fmt: on


@pytest.mark.parametrize("kind", [np.float64, np.complex128])
@pytest.mark.parametrize("name", SQUARE)
def test_square_matrices(name, kind):
    assert_agree(SQUARE[name], draw(2, 4, 4, kind=kind), draw(4, 2, kind=kind), order=2, tolerance=1e-7)


@pytest.mark.parametrize("kind", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 3, 5), (1, 3, 3)])
@pytest.mark.parametrize("name", ANY_SHAPE)
def test_matrices_of_any_shape(name, shape, kind):
    assert_agree(ANY_SHAPE[name], draw(*shape, kind=kind), order=2, tolerance=1e-7)


def test_matrices_of_low_rank():
    def results(lib, a):
        low = a[:, :2] @ a[:2]
        solution, _, rank, values = lib.linalg.lstsq(low, a, driver="gelsd")
        return lib.linalg.pinv(low), lib.linalg.matrix_rank(low), solution, rank, values.detach()

    assert_agree(results, draw(4, 4))


def test_the_determinant_of_a_singular_matrix_has_a_gradient():
    a = pw.tensor([[1.0, 2.0], [2.0, 4.0]], requires_grad=True)
    a.det().backward()
    np.testing.assert_allclose(a.grad.numpy(), [[4, -2], [-2, 1]], atol=1e-5)


def test_other_modes():
    def results(lib, a):
        solved = lib.linalg.lstsq(a, a[:, :1].sin(), driver="gelsd")
        return *lib.linalg.qr(a, "complete"), *lib.linalg.qr(a, "r"), *solved, *lib.svd(a, compute_uv=False)

    assert_agree(results, draw(5, 3), order=0)


def test_a_failure_is_raised_or_reported(device):
    batch = np.array([[[2, 0], [0, 1]], [[1, 2], [2, 4]], [[-1, 0], [0, 1]]], np.float32)
    a = pw.tensor(batch)
    with pytest.raises(pw.linalg.LinAlgError, match=r"matrix \(1,\) of the batch is singular"):
        pw.linalg.solve(a, pw.ones(2))
    with pytest.raises(pw.linalg.LinAlgError, match=r"not positive-definite.*order 1"):
        pw.linalg.cholesky(a[2])
    with pytest.raises(pw.linalg.LinAlgError, match="NaN"):
        pw.linalg.svd(a / 0)
    for name in ("inv_ex", "cholesky_ex", "lu_factor_ex"):
        ours, theirs = getattr(pw.linalg, name)(a), getattr(torch.linalg, name)(torch.tensor(batch))
        assert ours.info.tolist() == theirs.info.tolist()
        assert ours[0].device == a.device
        np.testing.assert_allclose(ours[0][0].numpy(), theirs[0][0], 1e-6)


def test_a_compiled_function_is_not_replayed_with_a_stale_factor(device):
    solve = pw.compile(lambda a: pw.linalg.inv(a * 2) + 1)
    assert [solve(pw.tensor([[n]])).item() for n in (0.5, 0.25, 0.125)] == [2, 3, 5]


@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_older_and_randomised_functions(shape):
    def results(lib, a):
        names, low, square = maths if lib is pw else lib, a[:, :3] @ a[:3], a[:4, :4]
        (u, s, v), components = names.svd_lowrank(low, 3), names.pca_lowrank(low, 3)
        solved = names.lu_solve(a[:4], *names.lu(square)), *names.triangular_solve(a[:4], square, False, True)
        return u * s @ v.mT, s, components[1], *solved, lib.linalg.norm(input=a)

    assert_agree(results, draw(*shape), order=0)


def test_no_tensor_has_complex32():
    for make in (pw.zeros(2).to, pw.zeros(2, dtype=pw.cfloat).to, lambda dtype: pw.zeros(2, dtype=dtype)):
        with pytest.raises(pw.Error, match="complex32 is not supported"):
            make(maths.chalf)
