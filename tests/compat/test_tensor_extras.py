"""Expressions that PyTorch programs hold, on both libraries in one process."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.compat.alias import names_of
from pytensor_wgpu.compat.pytorch.tensor_extras import additions

EXPRESSIONS = """
x[True]
x[False]
x[..., True]
x[np.ix_([0, 1], [1, 2])]
t.tensor([s[None].detach(), 1.0])
t.asarray([1.0, 2])
t.frombuffer(bytearray(b"abcdefgh"), dtype=t.int32)
t.scalar_tensor(2)
t.range(0, 1, 0.25)
t.arange(3, out=t.IntTensor())
t.zeros_like(x, memory_format=t.preserve_format, layout=x.layout, pin_memory=False)
t.empty(2, 3, 4, 5, memory_format=t.channels_last).stride()
x.new([1, 2])
n.new(x.size()).zero_()
x.view(size=(4, 3))
x.repeat(repeats=(1, 2))
x.swapaxes(axis0=0, axis1=1)
(x.T * 2).T.view(12)
x.sum_to_size(1, 4)
x.resize(4, 3)
reversed(x)
str(x.shape)
t.repeat_interleave(i)
x.repeat_interleave(i, 0, output_size=4)
x[0].gather(0, k)
x[0].scatter(0, k, s)
x.scatter(0, i[:0], 1)
x.take_along_dim(n % 3 - 3, 1)
x.detach().scatter(1, n % 3, 2.0, reduce="multiply")
s.nonzero(as_tuple=True)
x.max(dim=k - 1)
x.max(k - 1)
x.max(other=-x)
x.diff(prepend=x[:, :1], append=x)
x.norm(s.detach(), dtype=t.float32)
t.searchsorted(x[0], x, sorter=x[0].argsort(), side="right", out_int32=True)
t.isin(x, x[0].log(), invert=True)
t.zeros(7, 2).fill_diagonal_(1, wrap=True)
t.div(7, 2, rounding_mode="floor")
t.numel(x)
(x * 1).add_(0.5, x).addcmul_(2, x, x).addcdiv_(-1, x, x + 9)
(x * 1).addmm_(1, -2, x, x.T @ x)
t.addmm(0.5, x, 2, x, x.T @ x)
x[None, :, None].squeeze(0, 2)
t.relu_(x * 1)
t.selu_(x * 1)
t.layer_norm(x, (4,))
t.group_norm(x, 2)
t.embedding(x, i)
t.batch_norm(x, None, None, None, None, True, 0.1, 1e-5, False)
t.dropout(x, 0.5, False)
t.msort(x)
t.fill(n, 2)
t._shape_as_tensor(x)
np.exp(x.detach())
n.clone().apply_(lambda a: a * 2)
t.Tensor._make_subclass(t.Tensor, x, False)
(x.is_sparse, x.is_meta, x.is_pinned(), n.add_(1)._version)
(x[1].untyped_storage().data_ptr() == x.data_ptr(), x[1].untyped_storage().nbytes(), x.storage().size())
t._foreach_add([x, s], [x, s], alpha=2)
t._foreach_mul([x, s], [2, 3.0])
t._foreach_pow(2.0, [x, s])
t._foreach_norm([x, s], 1)
t._foreach_addcdiv([s], [s], [s + 9], t.tensor([2.0]))
t._foreach_lerp_([x * 1], [x * x], 0.3)
t._foreach_maximum_([x.detach()], 0.1)
t._foreach_copy_([s], [-s])
"""


@pytest.fixture
def ours(monkeypatch):
    for owner, name, each in additions():
        monkeypatch.setattr(owner, name, each, raising=False)
    return SimpleNamespace(**names_of("torch"))


def outcome(lib, expression):
    """Each result's kind and values, and then the gradient of `x`."""
    x = lib.tensor(np.random.default_rng(0).normal(size=(3, 4)), dtype=lib.float32, requires_grad=True)
    numbers = {"s": 1.5, "k": 2, "i": [2, 0, 2], "n": np.arange(12).reshape(3, 4) * 7 % 11}
    result = eval(expression, {"t": lib, "np": np, "x": x} | {k: lib.tensor(v) for k, v in numbers.items()})
    found = []
    for each in result if isinstance(result, tuple | list) else [result]:
        if not isinstance(each, lib.Tensor):
            found.append((repr(each), 0))
            continue
        found.append((each.detach().numpy().dtype, each.detach().numpy()))
        if each.requires_grad:
            (each * each.detach()).sum().backward(retain_graph=True)
    return [*found, ("gradient", np.zeros((3, 4)) if x.grad is None else x.grad.numpy())]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_it_gives_pytorchs_result(ours, expression):
    pairs = zip(outcome(ours, expression), outcome(torch, expression), strict=True)
    for (kind, values), (expected_kind, expected) in pairs:
        assert (kind, np.shape(values)) == (expected_kind, np.shape(expected))
        np.testing.assert_allclose(values, expected, 1e-4, 1e-5)


def test_a_view_that_needed_a_copy_refuses_writes(ours):
    with pytest.raises(pw.Error, match="a write would not pass on"):
        pw.ones(2, 3).T.view(6).zero_()


def test_foreach_needs_lists_of_one_length(ours):
    with pytest.raises(pw.Error, match="one length"):
        ours._foreach_add([pw.ones(1)], [1, 2])
