"""Inputs that WebGPU libraries are known to get wrong, with the right results written out."""

import gc
import sys
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F


@pytest.fixture(params=["eager", "compiled"])
def call(request, device):
    """Calls a function on data, and gives its results as arrays."""

    def call(function, *data):
        function = pw.compile(function) if request.param == "compiled" else function
        results = function(*(each if pw.is_tensor(each) else pw.tensor(each) for each in data))
        return [each.numpy() for each in results] if isinstance(results, tuple) else results.numpy()

    return call


def with_gradients(function):
    def both(*inputs):
        leaves = [each.detach().requires_grad_() for each in inputs]
        result = function(*leaves)
        return result, *pw.autograd.grad(result.sum(), leaves)

    return both


def gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


@pytest.mark.parametrize(
    ("function", "inputs", "values", "slopes"),
    [
        (pw.tanh, [1000.0, -1000.0], [1, -1], [0, 0]),
        (F.gelu, [20.625, -13.24], [20.625, 0], [1, 0]),
        (gelu_tanh, [20.625, -13.24], [20.625, 0], [1, 0]),
        (pw.sigmoid, [-200.0, 200.0], [0, 1], [0, 0]),
        (F.softplus, [200.0, -200.0], [200, 0], [1, 0]),
    ],
)
def test_nothing_overflows_inside_a_builtin(call, function, inputs, values, slopes):
    assert_allclose(call(with_gradients(function), inputs), [values, slopes], rtol=1e-7, atol=1e-30)


def test_pow_does_not_go_through_a_logarithm(call):
    assert_array_equal(call(lambda x: x**2, [-1.0, 2.0, -3.0]), [1, 4, 9])
    assert_array_equal(call(lambda x: (x**0, x**0.3), 0.0), [1, 0])
    assert_array_equal(call(pw.pow, [-1.0, 2.0, -3.0, 0.0, 0.0], [2, 2, 2, 0, 0.3]), [1, 4, 9, 1, 0])


def test_softmax_of_the_lowest_float(call):
    assert_array_equal(call(lambda x: x.softmax(0), [pw.finfo().min] * 2), [0.5, 0.5])


def test_masked_weights_are_exactly_zero(call):
    weights = call(lambda x, mask: x.masked_fill(mask, -inf).softmax(0), [9.0, 1, 1], [True, False, False])
    assert_array_equal(weights, [0, 0.5, 0.5])


def test_a_row_with_every_key_masked(call):
    mask = pw.tensor([[True, False, True], [False] * 3])
    attend = with_gradients(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask))
    out, by_query, by_key, by_value = call(attend, pw.randn(2, 4), pw.randn(3, 4), pw.randn(3, 4))
    assert np.isfinite(np.concatenate([out, by_query, by_key, by_value])).all()
    assert_array_equal([out[1], by_query[1], by_key[1], by_value[1]], 0)
    assert out[0].all()


def test_nan_is_not_optimised_away(call):
    assert_array_equal(call(pw.isnan, [nan, 1]), [True, False])
    assert_array_equal(call(lambda x: x != x, [nan, 1]), [True, False])
    assert np.isnan(call(lambda x, y: (x.maximum(y), y.maximum(x), y.minimum(x), x.relu()), nan, 0.0)).all()


def test_more_elements_than_one_dimension_of_workgroups_reaches(call):
    assert np.array_equal(
        call(lambda x: x + 1, pw.arange(20_000_000)), np.arange(1, 20_000_001, dtype=np.int32)
    )


@pytest.mark.long
def test_a_batch_of_65536_products(call):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 65536, 2, 2)).astype(np.float32)
    assert_array_equal(call(pw.matmul, a, b), a @ b)


def test_long_loops_are_not_cut_short(call):
    total, running = call(lambda x: (x.sum(), x.cumsum(0)), pw.ones(1_000_000))
    assert total == 1_000_000
    assert np.array_equal(running, np.arange(1, 1_000_001))


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (lambda x: x @ x, 200_000),
        (lambda x: x.view(-1, 2).T @ x.view(-1, 2), 100_000),
        (lambda x: x.view(-1, 2).sum(0), 100_000),
        (lambda x: x.cumsum(0).argmax(), 199_999),
        (lambda x: x.cumsum(0).amax(), 200_000),
        (lambda x: x.cumsum(0).argsort(descending=True)[0], 199_999),
        (lambda x: x.softmax(0)[-1] * 200_000, 1),
        (lambda x: F.cross_entropy(x, x[0].long()).exp(), 200_000),
        (lambda x: F.rms_norm(x * 3, x.shape)[-1], 1),
        (lambda x: F.layer_norm(x.cumsum(0).gt(100_000).float(), x.shape, eps=0)[-1], 1),
        (lambda x: x.new_zeros(1).index_add(0, x.long() - 1, x), 200_000),
        (lambda x: F.scaled_dot_product_attention(x[:1, None], x[:, None], x[:, None].cumsum(0) / 1e5), 1),
    ],
    ids=[
        *["dot", "matmul", "columns", "argmax", "amax", "sort", "softmax", "cross_entropy"],
        *["rms_norm", "layer_norm", "index_add", "attention"],
    ],
)
def test_no_op_stops_early_on_a_long_row(call, function, result):
    found = call(function, pw.ones(200_000))
    assert_allclose(found, result, rtol=1e-4 if found.dtype.kind == "f" else 0)


def test_a_weight_gradient_over_100000_positions(call):
    image = pw.ones(1, 1, 251, 401)
    _, gradient = call(with_gradients(lambda weight: F.conv2d(image, weight)), pw.ones(1, 1, 2, 2))
    assert_array_equal(gradient, 100_000)


def test_more_tensors_than_bindings(call):
    parts = np.arange(32 * 3.0).reshape(32, 3)
    assert_array_equal(call(lambda *xs: pw.cat(xs), *parts), parts.ravel())
    assert_array_equal(call(lambda *xs: sum(xs), *parts), parts.sum(0))
    assert_array_equal(call(lambda x: tuple(x + n for n in range(0, 96, 3)), parts[0]), parts)


def test_an_output_past_the_binding_size(call):
    rows, columns = np.arange(8250, dtype=np.float32)[:, None], np.arange(4096, dtype=np.float32)
    try:
        found = call(pw.add, rows, columns)
    except pw.Error as error:
        assert "128 MiB" in str(error) or "134217728" in str(error).replace(",", "")
        assert "128.9 MiB" in str(error) or "135168000" in str(error).replace(",", "")
    else:
        assert np.array_equal(found, rows + columns)


def test_one_buffer_read_and_written(call):
    def doubled(x):
        x += x
        return x

    def shifted(x):
        x[1:] = x[:-1]
        return x

    assert_array_equal(call(doubled, [1, 2, 3]), [2, 4, 6])
    assert_array_equal(call(shifted, [1, 2, 3]), [1, 1, 2])
    assert_array_equal(call(shifted, np.arange(5000.0)), [0, *range(4999)])
    assert_array_equal(call(lambda x: x.copy_(x.T), [[1.0, 2], [3, 4]]), [[1, 3], [2, 4]])


def test_state_read_and_written_at_once(call):
    square, row = pw.arange(4900.0).view(70, 70), pw.arange(5000.0)
    call(lambda: (square.add_(square.T), row[1:].copy_(row[:-1])))
    assert_array_equal(square.numpy(), 71 * np.add.outer(np.arange(70), np.arange(70)))
    assert_array_equal(row.numpy(), [0, *range(4999)])


def test_empty_tensors(call):
    assert call(pw.add, pw.ones(2, 0), pw.ones(2, 1)).shape == (2, 0)
    assert_array_equal(
        call(pw.matmul, pw.ones(2, 0), pw.ones(0, 3)), np.zeros((2, 3), np.float32), strict=True
    )


def test_sizes_that_are_no_multiple_of_a_word_or_a_tile(call):
    assert_array_equal(call(pw.clone, [True, False, True]), np.array([True, False, True]), strict=True)
    a, b = np.arange(7 * 13.0).reshape(7, 13), np.arange(13 * 5.0).reshape(13, 5)
    assert_array_equal(call(pw.matmul, a, b), a @ b)


def test_integers_never_pass_through_floats(call):
    assert call(lambda n: n * 2, 821892087) == 1643784174
    assert call(lambda n: n + 821892087, 821892087) == 1643784174
    assert call(lambda n: n.new_full((), 821892087) + n.new_zeros(1).fill_(821892087), 0) == 1643784174


def test_the_remainder_has_the_sign_of_the_divisor(call):
    assert call(lambda a, b: (a % b, a % 768, a // b), -1, 768) == [767, 767, -1]


@pytest.mark.parametrize(
    "function",
    [
        lambda ids: F.embedding(ids, pw.ones(5, 2)),
        lambda ids: F.cross_entropy(pw.ones(2, 5), ids),
        lambda ids: F.nll_loss(pw.ones(2, 5), ids),
        lambda ids: F.one_hot(ids, 5),
        lambda ids: pw.ones(5)[ids],
        lambda ids: pw.ones(5).gather(0, ids),
        lambda ids: pw.ones(5).scatter_add(0, ids, pw.ones(2)),
    ],
    ids=["embedding", "cross_entropy", "nll_loss", "one_hot", "subscript", "gather", "scatter_add"],
)
def test_an_index_out_of_range(call, function):
    for wrong in (5, -6):
        with pytest.raises(IndexError, match=f"index {wrong} is out of range for size 5") as caught:
            call(function, [0, wrong])
        assert isinstance(caught.value, pw.Error)
    assert np.isfinite(call(function, [0, 4])).all()


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@pytest.mark.parametrize(("megabytes", "times"), [(8, 40), pytest.param(100, 100, marks=pytest.mark.long)])
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
def test_dropped_uploads_do_not_leak(device, megabytes, times):
    data = np.ones(megabytes * 250_000, np.float32)
    gc.collect()
    live = pw.stats().live_bytes
    for n in range(times):
        pw.tensor(data)
        if n == times // 4:
            resident = resident_bytes()
    assert pw.stats().live_bytes == live
    assert resident_bytes() - resident < data.nbytes * times / 8


@pytest.mark.parametrize(
    "function",
    [lambda x: pw.zeros(2**40) + x, lambda x: x.expand(2**20, 2**20) * 2, lambda x: pw.randn(2**40)],
    ids=["zeros", "broadcast", "randn"],
)
def test_out_of_memory(call, function):
    with pytest.raises(MemoryError, match="4 TiB") as caught:
        call(function, 1.0)
    assert isinstance(caught.value, pw.Error)
    assert call(lambda x: x + 1, 1.0) == 2


def test_bmm_does_not_broadcast():
    with pytest.raises(pw.Error, match="differ in batch size"):
        pw.bmm(pw.ones(1, 2, 3), pw.ones(4, 3, 2))
