"""Complex tensors against PyTorch: every op either agrees or raises."""

# ruff: noqa: E501

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.core.complex.forms import FORMS

from .comparing import assert_agree, draw

UNARY = "neg abs angle sgn reciprocal square sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sigmoid"


def functional(lib):
    return lib.nn.functional


def written(lib, z, w):
    out = z.clone()
    out[0] = w
    out[:, 1] += 1j
    out[..., -1] = w.real[:3]
    out.mul_(w).addcmul_(z, w, value=2j).T[2].zero_()
    out[lib.tensor([2, 0]), 0] = w[:2]
    out[out.real > 1] = 3 - 1j
    out.real *= 2
    lib.view_as_real(out)[1, 1, 1] = 5
    return out


# fmt: off
FORMULAS = {
    "arithmetic": lambda lib, z, w: (z + w, z - 2, 1j - z, z.real + w, z * w.imag, z.imag * w, z / w, z.real / w, z / (1 - 2j), z / 3, z.add(w, alpha=2j), lib.sub(z, w, alpha=2), z.lerp(z * w, 0.3), -z, abs(z)),
    "powers": lambda lib, z, w: (z**2, z**-3, z**0.5, z**1j, 2**z, 1j**z.real, z**w, w.abs() ** z, z ** lib.arange(4), (z**0).detach()),
    "comparing": lambda lib, z, w: (z == z[0], z != 1j, z.real == z, z.isfinite(), (z / 0).isinf(), z.isclose(z + w * 1e-5), z.bool(), (z * (z.real > 0)).count_nonzero()),
    "reductions": lambda lib, z, w: (z.sum(), z.sum(-1, keepdim=True), z.mean((0, 1)), z.cumsum(-1), z.prod(), z.prod(0), z.cumprod(-1), z.var(0), z.std(), z.norm(), z.norm(1, -1), z.trace(), z.diff(), z.detach().real.sum(dtype=z.dtype)),
    "views": lambda lib, z, w: (z.view(2, -1), z.T.reshape(6, 2), z.flatten(), z.unflatten(-1, (2, 2)), z[:1].squeeze(), z.unsqueeze(-1), z[None].permute(2, 0, 1), z.transpose(-1, 0), z[None].movedim(0, -1), z.H, w.expand_as(z), w.real.expand_as(z), z.narrow(-1, 1, 2), z.select(-1, 1), z.diagonal(1), z.unfold(-1, 2, 1), *z.split(3, -1), *z.unbind(), *lib.broadcast_tensors(z, w.real), z.T.contiguous()),
    "joining": lambda lib, z, w: (lib.cat([z, w[None]]), lib.stack([w, w.imag], dim=-1), lib.vstack([z, w]), z.flip(-1), z.roll((1, 2), (0, -1)), z.repeat(2, 1, 2), w.repeat_interleave(2), z.tril(), z.diag_embed(), w.diag(), functional(lib).pad(z, (1, -1, 0, 2), value=3), functional(lib).pad(z, (2, 1), "reflect")),
    "indices": lambda lib, z, w: (z[1], z[..., None], z[:, [3, 0]], z[[0, 1], [2, 3]], z[z.real > 0], z[None, ..., 1::2], z.gather(1, z.real.argsort(1)), z.scatter_add(1, z.real.argsort(1), z * w), z.index_add(0, lib.tensor([1]), w[None]), z.where(z.real > 0, w), z.detach().imag.where(z.real > 0, w), z.clone(memory_format=lib.contiguous_format), lib.where(z.real > 0, 2.0, z), z.masked_fill(z.real > 0, 1j)),
    "products": lambda lib, z, w: (z @ w, z @ z.mH, z.mv(w), w.dot(w), w.vdot(z[0]), w.outer(w), lib.kron(z, z), lib.tensordot(z, z, 2), z[None].bmm(z.T[None]), lib.addmm(w, z.T, z, beta=1j), lib.einsum("ij->j", z), lib.einsum("...j,j,kj", z, w, z), lib.einsum("ij,j,ik,k->k", [z, w, z, w])),
    "layers": lambda lib, z, w: (functional(lib).linear(z, z, w[:3]), functional(lib).conv1d(z[None], z[:2, :3, None], w[:2], padding=1), functional(lib).unfold(z[None, None], 2), functional(lib).l1_loss(z, z * w), lib.utils.data.default_collate([w, z[0]])),
    "writes": written,
    "factories": lambda lib, z, w: (lib.zeros_like(z), lib.ones_like(z), z.new_full((2,), 1j), lib.zeros_like(z, dtype=lib.int32), lib.full((2,), 2 - 1j), lib.eye(2, dtype=lib.cfloat), lib.tensor([1j, 2]), lib.tensor([1, 2], dtype=lib.cdouble), z.new_tensor([1.5]), lib.as_tensor([[1j]]), lib.linspace(0, 2j, 3), lib.ones(2, 3, dtype=lib.cfloat)),
    "casts": lambda lib, z, w: (z.real.to(z.dtype), z.real.type_as(z), z.to(lib.float64), z.double(), z.imag.cdouble(), z.detach().cfloat(), z.detach().cfloat() * lib.tensor(2.0, dtype=lib.float64), lib.arange(3) * 1j, z.detach().view(lib.float64), z.detach().abs().view(lib.cdouble)),
}
# fmt: on


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name):
    assert_agree(lambda lib, z: getattr(lib, name)(z), draw(3, 4, kind=np.complex128), order=2)


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(name):
    assert_agree(FORMULAS[name], draw(3, 4, kind=np.complex128), draw(4, kind=np.complex128))


@pytest.mark.parametrize("device", ["cpu", pytest.param("webgpu-gpu", marks=pytest.mark.long)], indirect=True)
def test_zeros_the_negative_axis_and_extremes(device):
    z = np.array([0, -4, complex(-4, -0.0), 3e30 + 4e30j, 3e-30j], np.complex64)
    ours, theirs = (lib.tensor(z, requires_grad=True) for lib in (pw, torch))
    for each in (ours, theirs):
        each.abs().sum().backward()
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), 1e-6)
    for formula in (abs, lambda z: z.sqrt(), lambda z: z.sgn(), lambda z: z[1:] / z[1:], lambda z: z**0.5):
        np.testing.assert_allclose(formula(ours).numpy(), formula(theirs).detach().numpy(), 1e-5)


@pytest.mark.filterwarnings("ignore")
def test_no_op_gives_a_wrong_number():
    """Tries each public function and method with one to three complex tensors."""
    z, agreed = draw(3, 3, kind=np.complex64), 0
    np.fill_diagonal(z, [4.5, 5, 5.5])  # so that it passes for positive definite, and for a Cholesky factor
    owners = [
        (pw, torch),
        (pw.functional, torch.nn.functional),
        (pw.linalg, torch.linalg),
        (pw.Tensor, torch.Tensor),
    ]
    for ours, theirs in owners:
        for name in dir(ours):
            function = getattr(ours, name)
            is_op = (
                inspect.isfunction(function) and hasattr(function, "__wrapped__") and hasattr(theirs, name)
            )
            if not is_op or any(
                word in name for word in ("rand", "empty", "uniform", "normal_", "eig", "svd", "result_type")
            ):
                continue
            for count in (1, 2, 3):
                try:
                    found = function(*[pw.tensor(z + n) for n in range(count)])
                except (pw.Error, TypeError):
                    continue
                try:
                    expected = getattr(theirs, name)(*[torch.tensor(z + n) for n in range(count)])
                except (RuntimeError, TypeError, ValueError):  # taking more than PyTorch does is no fault
                    continue
                pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
                for x, y in pairs:
                    y = y.numpy(force=True) if torch.is_tensor(y) else y
                    np.testing.assert_allclose(np.asarray(x), y, 1e-3, 1e-4, err_msg=name)
                agreed += 1
    assert agreed > 200


def test_every_form_is_of_a_public_op():
    places = {"F": [pw.functional], "": [pw, pw.Tensor, pw.functional]}
    named = [each.rpartition(".") for each in FORMS]
    assert [name for place, _, name in named if not any(hasattr(x, name) for x in places[place])] == []


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z.relu(), lambda z: z.max(), lambda z: z < 1, lambda z: z % 2, lambda z: z.sort(),
        lambda z: pw.functional.mse_loss(z, z), lambda z: pw.nn.LayerNorm(3)(z), lambda z: z.real.add_(z),
        lambda z: z.real.fill_(1j), lambda z: pw.arange(3, dtype=pw.cfloat), lambda z: pw.exp(1j),
        lambda z: pw.tensor([1j], dtype=pw.float32), lambda z: z.sum().backward(), lambda z: z.real[z],
        lambda z: pw.autograd.functional.jacobian(lambda x: x * z, z.real),
        lambda z: z.real.clamp(1j), lambda z: z.real.imag, lambda z: pw.view_as_complex(z.real),
    ],
)  # fmt: skip
def test_what_has_no_complex_form_is_a_clear_error(call):
    with pytest.raises(pw.Error):
        call(pw.ones(3, dtype=pw.cfloat))


def test_a_bad_index_names_the_complex_shape():
    with pytest.raises(IndexError, match=r"too many indices for shape \(3,\)"):
        pw.ones(3, dtype=pw.cfloat)[0, 0]


def test_random_numbers_have_pytorchs_spread():
    for z in (pw.randn(20000, dtype=pw.cfloat), pw.empty(20000, dtype=pw.cfloat).normal_()):
        assert np.cov(pw.view_as_real(z).numpy().T) == pytest.approx(np.eye(2) / 2, abs=0.02)
    assert pw.rand_like(z).mean().item() == pytest.approx(0.5 + 0.5j, abs=0.02)


def test_as_a_python_object(webgpu):
    z = pw.nn.Parameter(pw.tensor([[1 + 2j, 3]]))
    assert (z.shape, z.size(-1), z.numel(), len(z), z.stride(), z.element_size()) == (
        (1, 2),
        2,
        2,
        1,
        (2, 1),
        8,
    )
    assert pw.result_type(z, 1.0) is pw.cfloat
    assert z.tolist() == [[1 + 2j, 3]] and complex(z[0, 0]) == 1 + 2j and "1.+2.j" in repr(z)
    for twin in (copy.deepcopy(z), pickle.loads(pickle.dumps(z))):
        assert isinstance(twin, pw.nn.Parameter) and twin.requires_grad and twin.equal(z)
        twin.data.zero_()
        assert z.all()
    assert z.cpu().is_cpu and z.cpu().equal(z.to("cpu", pw.cfloat))
