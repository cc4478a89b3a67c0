"""The tensor as a Python object: what goes in, what comes out, and what a mistake says."""

import asyncio
import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F


@pytest.mark.parametrize(
    ("given", "kept"),
    [(np.float64, np.float32), (np.int64, np.int64), (np.uint8, np.uint8), (">f4", np.float32), (bool, bool)],
)
def test_arrays_of_any_type_and_order_make_the_round_trip(device, given, kept):
    array = np.arange(15).reshape(3, 5).astype(given).T[::-1]
    tensor = pw.tensor(array)
    assert_array_equal(tensor.numpy(), array.astype(kept), strict=True)
    assert_array_equal(asyncio.run(tensor[1:, ::2].numpy_async()), array[1:, ::2])


def test_a_tensor_shares_no_memory_with_an_array(device):
    array = np.ones(3, np.float32)
    tensor = pw.from_numpy(array)
    array[0] = np.array(tensor)[1] = 7
    assert tensor.tolist() == [1, 1, 1]


def test_it_acts_as_a_python_number_and_sequence():
    x = pw.tensor([1.5, 0.0])
    assert (float(x[0]), int(x[0]), bool(x[1]), "abc"[pw.tensor(2)], f"{x[0]:.2f}") == (
        1.5,
        1,
        False,
        "c",
        "1.50",
    )
    assert (len(x), [each.item() for each in x], 1.5 in x, 2 in x[None]) == (2, [1.5, 0], True, False)
    assert (np.ones(2) + x).tolist() == (x + np.ones(2)).tolist() == [2.5, 1]
    assert pw.tensor([x[0], x[1]]).tolist() == x.tolist()
    assert (x == None, x != "text") == (False, True)  # noqa: E711


@pytest.mark.parametrize("name", ["Tensor", "FloatTensor", "LongTensor"])
def test_the_classes_tell_sizes_from_data_as_pytorchs_do(name):
    def shapes(lib):
        given = [(), (2, 3), (np.int64(4),), (lib.ones(2, 3).shape,), ([2, 3],), ((2, 3),)]
        return [tuple(getattr(lib, name)(*each).shape) for each in given]

    assert shapes(pw) == shapes(torch)


def test_it_says_what_it_is():
    x = pw.ones(2, 3)
    assert (x.nelement(), x.ndimension(), x.element_size(), x.half().element_size()) == (6, 2, 4, 2)
    assert (isinstance(x, pw.FloatTensor), isinstance(x, pw.LongTensor)) == (True, False)
    assert type(copy.copy(pw.nn.Parameter(x))) is pw.nn.Parameter


@pytest.mark.parametrize("enabled", [True, False])
def test_modes_take_pytorchs_flags(enabled):
    with pw.inference_mode(enabled), pw.autocast("cpu", pw.float16 if enabled else pw.float32, enabled):
        assert (pw.is_grad_enabled(), pw.is_autocast_enabled()) == (not enabled, enabled)


def test_it_prints_its_values():
    x = pw.tensor([[1.0, 2.5]], requires_grad=True)
    assert repr(x) == "tensor([[1. , 2.5]], requires_grad=True)"
    assert repr(x.sum()) == "tensor(3.5, grad_fn=<gradient of view>)"
    assert repr(pw.ones(0, 2)) == "tensor([], shape=(0, 2))"


def test_numpy_spellings_are_taken_as_in_pytorch():
    x = pw.ones(2, 3)
    assert (x.sum(axis=1, keepdims=True).shape, pw.cat([x, x], axis=1).shape) == ((2, 1), (2, 6))


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda x: x + x.T, ValueError, r"^add: shapes \(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda x: x @ x, ValueError, r"^matmul: shapes \(2, 3\) and \(2, 3\)"),
        (lambda x: x @ x.T.long(), TypeError, "^matmul: float32 and int64"),
        (
            lambda x: x.lerp(x.T, 0.5),
            ValueError,
            r"^lerp, given float32 \(2, 3\) and float32 \(3, 2\), failed",
        ),
        (lambda x: x.view(4, -1), ValueError, r"^view: shape \(2, 3\).*\(4, -1\)"),
        (lambda x: x.T.view(6), ValueError, "use reshape"),
        (lambda x: pw.cat([x, x.T]), ValueError, r"^cat: shapes \(2, 3\), \(3, 2\)"),
        (lambda x: x.sum(2), IndexError, r"^sum: dim 2 is out of range for shape \(2, 3\)"),
        (lambda x: x[2], IndexError, r"index 2 is out of range for size 2 in shape \(2, 3\)"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[x], TypeError, "got a tensor of float32"),
        (lambda x: x[::-1], ValueError, "use flip"),
        (lambda x: x[[[0], [0, 1]], :], ValueError, "not a rectangular array"),
        (lambda x: x.__setitem__(0, x), ValueError, r"shape \(2, 3\) does not broadcast to shape \(3,\)"),
        (lambda x: x.long().mul_(0.5), TypeError, "^mul_: the float32 result cannot be stored"),
        (lambda x: x[0].add_(x), ValueError, r"^add_: the result of shape \(2, 3\)"),
        (lambda x: x[:1].expand(2, 3).add_(1), ValueError, "share memory"),
        (lambda x: x.long() // x.long().zero_(), ValueError, "integer division by zero"),
        (lambda x: x + [1, 2, 3], TypeError, "^add: expected a tensor or a number, got list"),  # noqa: RUF005
        (lambda x: bool(x), ValueError, r"shape \(2, 3\) is not one number"),
        (lambda x: F.relu(x.numpy()), TypeError, "^relu: input must be a tensor.*got ndarray"),
        (lambda x: F.linear(x, x.T), ValueError, r"^linear: .*\(2, 3\).*\(3, 2\)"),
        (lambda x: F.cross_entropy(x, x[:, 0]), TypeError, "^cross_entropy: class labels must be int64"),
        (lambda x: F.embedding(x, x), TypeError, r"^embedding: the ids must be int64.*\.long\(\)"),
        (lambda x: pw.tensor([2**31], dtype=pw.int32), ValueError, "2147483648 does not fit int32"),
        (lambda x: pw.tensor([[1], [1, 2]]), ValueError, "not a rectangular array"),
        (lambda x: pw.tensor("text"), TypeError, "expected numbers"),
        (lambda x: pw.rand(2, generator=3), TypeError, "generator must be"),
        (lambda x: pw.meshgrid(x, x), ValueError, r"^meshgrid: .*\(2, 3\)"),
        (lambda x: x.to("cuda"), RuntimeError, "'cuda' means WebGPU.*webgpu"),
        (lambda x: x.to("mps"), ValueError, "unknown device 'mps'.*'webgpu'"),
        (lambda x: x.cuda(), RuntimeError, "on NumPy here.*webgpu"),
        (lambda x: pw.nn.ReLU().cuda(), RuntimeError, "on NumPy here.*webgpu"),
        (lambda x: x.to(torch.float32), TypeError, "dtype must be pw.float32"),
    ],
)
def test_a_mistake_raises_at_the_call_and_names_its_cause(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake(pw.ones(2, 3))
    assert isinstance(caught.value, pw.Error)


def test_a_loss_that_broadcasts_warns_at_the_callers_line():
    with pytest.warns(UserWarning, match="rarely meant") as caught:
        F.mse_loss(pw.ones(3, 1), pw.ones(3))
    assert caught[0].filename == __file__
