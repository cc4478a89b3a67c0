"""With a tiny binding limit nearly every tensor lies in several buffers, and no result may change."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn, optim
from pytensor_wgpu.backends.webgpu.lowering import splitting
from pytensor_wgpu.errors import LimitError

TINY = {"max-storage-buffer-binding-size": 1024}  # 256 elements


def ids(limit, *shape):
    return pw.randint(limit, shape)


def assigned(x, y):
    x = x.clone()
    x[3:40:2, 1:] = y
    return x


CASES = {
    "broadcast": (lambda x, y: x * y + 1, [(37, 20), (20,)]),
    "one long row": (lambda x: x.exp(), [(1001,)]),
    "transposed": (lambda x, y: x.T + y, [(30, 21), (21, 30)]),
    "reshaped across buffers": (lambda x: x.view(20, 36).softmax(-1), [(36, 20)]),
    "sum of all": (lambda x: x.sum(), [(50, 21)]),
    "sum of columns": (lambda x: (x * x).sum(0), [(50, 20)]),
    "max of rows": (lambda x: x.amax(1), [(3, 700)]),
    "matmul": (lambda a, b: a @ b, [(40, 28), (28, 36)]),
    "linear": (lambda x, w, b: F.relu(F.linear(x, w, b)), [(33, 19), (41, 19), (41,)]),
    "batched matmul": (lambda a, b: a @ b, [(5, 9, 12), (5, 12, 8)]),
    "matrix times vector": (lambda a, b: a @ b, [(40, 30), (30,)]),
    "embedding": (lambda w: F.embedding(ids(70, 300), w), [(70, 12)]),
    "cross entropy": (lambda x: F.cross_entropy(x, ids(30, 25)), [(25, 30)]),
    "cross entropy over split rows": (lambda x: F.cross_entropy(x, ids(600, 3)), [(3, 600)]),
    "layer norm": (lambda x, w, b: F.layer_norm(x, (24,), w, b), [(30, 24), (24,), (24,)]),
    "attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), [(2, 3, 20, 8)] * 3),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), [(4, 2, 6, 6), (3, 2, 3, 3)]),
    "cat": (lambda x, y: pw.cat([x, y], 1), [(30, 10), (30, 7)]),
    "assignment": (assigned, [(45, 9), (19, 8)]),
    "scatter": (lambda x, y: x.scatter(0, ids(40, 1, 20), y), [(40, 20), (1, 20)]),
    "sort": (lambda x: x.sort(1).values, [(12, 50)]),
    "cumsum": (lambda x: x.cumsum(0), [(900,)]),
    "random": (lambda x: x + pw.randn(40, 15), [(40, 15)]),
}


def results_and_gradients(name, compiled):
    function, shapes = CASES[name]
    pw.manual_seed(1)
    leaves = [pw.randn(shape).requires_grad_() for shape in shapes]

    def both(*leaves):
        result = function(*leaves)
        result.backward(pw.randn(result.shape))
        return result.detach()

    result = (pw.compile(both) if compiled else both)(*leaves)
    return [result.numpy(), *(leaf.grad.numpy() for leaf in leaves)]


def assert_matches_numpy(compute, limits):
    pw.set_device("cpu")
    expected = compute()
    pw.set_device("webgpu", limits=limits)
    for found, right in zip(compute(), expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-4, atol=5e-5)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", CASES)
def test_an_op_on_split_tensors(family, name, compiled):
    assert_matches_numpy(lambda: results_and_gradients(name, compiled), TINY)


@pytest.mark.parametrize("dtype", [pw.uint8, pw.bfloat16], ids=str)
def test_split_tensors_whose_elements_share_words(webgpu, dtype):
    def compute():
        x = pw.tensor(np.arange(151 * 21).reshape(151, 21) % 97).to(dtype)
        changed = assigned(x, x[100:119, 1:] * 2)
        return [each.numpy() for each in (changed, x[49:], x.T.contiguous(), x[pw.tensor([150, 3, 77])])]

    assert_matches_numpy(compute, TINY)


def trained_weights():
    pw.manual_seed(0)
    table, head = nn.Embedding(90, 12), nn.Linear(12, 90)
    head.weight = table.weight
    model = nn.Sequential(table, nn.Tanh(), head)
    optimizer = optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)

    @pw.compile
    def step(x):
        optimizer.zero_grad()
        F.cross_entropy(model(x), x).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()

    for _ in range(3):
        step(ids(90, 16))
    return [each.numpy() for each in model.parameters()]


def test_training_with_a_split_tied_weight(family):
    assert_matches_numpy(trained_weights, TINY)


def test_what_cannot_be_split_names_the_size_and_the_limit(webgpu):
    pw.set_device("webgpu", limits=TINY)
    with pytest.raises(
        LimitError, match=r"sorting a row needs 3\.9\d* KiB .* max-storage-buffer-binding-size is 1 KiB"
    ):
        pw.zeros(1000).sort()
    assert pw.ones(1000).sum().item() == 1000


def test_long_work_is_cut_into_several_dispatches(family, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_WORK", 20_000)
    a, b = pw.randn(61, 23), pw.randn(23, 59)
    before = pw.stats().dispatches
    product = a @ b
    assert pw.stats().dispatches - before >= 61 * 23 * 59 / 20_000
    np.testing.assert_allclose(product.numpy(), a.numpy() @ b.numpy(), atol=1e-5)
