"""The tape: accumulation, modes, hooks, version checks, and freeing memory without the cycle collector."""

import asyncio
import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F


def leaf(*values):
    return pw.tensor(values or [1.0, 2.0], requires_grad=True)


def test_gradients_accumulate_over_uses_and_calls(device):
    x = leaf()
    for _ in range(2):
        (x * x + x).sum().backward()
    assert x.grad.tolist() == [6, 10]


def test_no_two_leaves_share_a_gradient_and_the_seed_is_left_alone(device):
    x, y, seed = leaf(), leaf(), pw.ones(2)
    (x + y).backward(seed)
    (x + y).backward(seed)
    x.grad.zero_()
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([0, 0], [2, 2], [1, 1])


def test_no_gradient_is_computed_for_an_input_that_needs_none():
    def dispatches(x, w):
        loss = (x @ w).sum()
        before = pw.stats().dispatches
        loss.backward()
        return pw.stats().dispatches - before

    matrices = [pw.ones(3, 3, requires_grad=wanted) for wanted in (False, True, True, True)]
    assert dispatches(*matrices[:2]) < dispatches(*matrices[2:])
    assert matrices[0].grad is None


def test_grad_modes_nest_and_decorate():
    x = leaf()

    @pw.no_grad()
    def steps():
        yield (x * 2).requires_grad

    with pw.no_grad():
        assert not (x * 2).requires_grad
        with pw.enable_grad():
            assert (x * 2).requires_grad
        assert not pw.is_grad_enabled()
    with pw.set_grad_enabled(False), pw.inference_mode():
        assert not (x * 2).requires_grad
    assert [(tracked, pw.is_grad_enabled()) for tracked in steps()] == [(False, True)]
    assert not pw.no_grad(lambda: x * 2)().requires_grad
    with pytest.raises(pw.Error, match="set_grad_enabled"):
        pw.no_grad(False)


def test_the_grad_mode_belongs_to_a_thread_or_task():
    seen = []

    @pw.no_grad()
    async def quiet():
        await asyncio.sleep(0)
        seen.append(pw.is_grad_enabled())

    async def other():
        seen.append(pw.is_grad_enabled())

    async def both():
        await asyncio.gather(quiet(), other())

    with pw.no_grad():
        thread = threading.Thread(target=asyncio.run, args=[both()])
        thread.start()
        thread.join()
    assert seen == [True, False]


def test_detach_shares_memory_and_stops_gradients():
    x = leaf()
    y = x * 2
    y[0] = y[0].detach()
    y.sum().backward()
    x.detach().add_(1)
    assert (x.grad.tolist(), x.tolist()) == ([0, 2], [2, 3])


def test_hooks_see_and_replace_the_total_gradient(device):
    x, seen = leaf(), []
    y = x * 3
    y.register_hook(lambda g: seen.append(g.tolist()))
    y.register_hook(lambda g: g * 10)
    y.register_hook(lambda g: g * 0).remove()
    x.register_hook(lambda g: g + 1)
    y.retain_grad()
    (y + y).sum().backward()
    assert (seen, y.grad.tolist(), x.grad.tolist()) == ([[2, 2]], [20, 20], [61, 61])


@pytest.mark.parametrize(
    "returned", [1.0, np.ones(2), pw.ones(3, device="cpu"), pw.tensor([1, 2], device="cpu")]
)
def test_a_hook_must_return_a_like_tensor(returned):
    x = leaf()
    x.register_hook(lambda g: returned)
    with pytest.raises(pw.Error, match=r"hook.*\(2,\)"):
        x.sum().backward()


def test_grad_changes_nothing_and_goes_no_further_than_it_must():
    x, other = leaf(), leaf()
    other.register_hook(lambda g: pytest.fail("this gradient was not asked for"))
    hidden = x * x
    hidden.retain_grad()
    (by_hidden,) = pw.autograd.grad((hidden * hidden + other).sum(), hidden)
    assert (by_hidden.tolist(), x.grad, hidden.grad) == ([2, 8], None, None)
    hidden.backward(by_hidden)  # what `x * x` saved is still there
    assert x.grad.tolist() == [4, 32]


def test_grad_of_several_by_several():
    x, unused = leaf(), leaf()
    y = x * 3
    found = pw.autograd.grad([y.sum(), y], [x, y, unused, x], [None, pw.ones(2)], allow_unused=True)
    assert [g if g is None else g.tolist() for g in found] == [[6, 6], [2, 2], None, [6, 6]]
    with pytest.raises(pw.Error, match="allow_unused"):
        pw.autograd.grad(x.sum(), unused)


@pytest.mark.long
def test_a_graph_100000_ops_deep_runs_and_is_freed(no_collector):
    y = x = leaf(1.0)
    for _ in range(100_000):
        y = -y
    y.backward()
    del y
    assert x.grad.tolist() == [1]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.add_(1),
        lambda x: x[0].zero_(),
        lambda x: x.detach().mul_(2),
        lambda x: x.__setitem__([0], 1.0),
    ],
)
def test_a_saved_tensor_changed_in_place_is_an_error(change):
    y = leaf() * 1
    loss = y.sin().sum()
    change(y)
    with pytest.raises(pw.Error, match=r"\(2,\) that sin saved.*changed in place"):
        loss.backward()


@pytest.mark.parametrize("wrap", [lambda step: step, pw.compile], ids=["eager", "compiled"])
def test_an_update_between_forward_and_backward_is_an_error(wrap):
    x = leaf()
    step = wrap(pw.optim.SGD([x], lr=1).step)
    for _ in range(2):
        loss = x.sin().sum()
        loss.backward(retain_graph=True)
        step()
        with pytest.raises(pw.Error, match="changed in place"):
            loss.backward()


def backward_twice(x):
    y = x.exp().sum()
    y.backward()
    y.backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (backward_twice, "retain_graph=True"),
        (lambda x: (x * 2).backward(), r"shape \(2,\) needs a gradient"),
        (lambda x: x.backward(pw.ones(3)), r"shape \(2,\), got \(3,\)"),
        (lambda x: x.detach().sum().backward(), "does not require a gradient"),
        (lambda x: x.sum().backward(inputs=[]), "must not be empty"),
        (lambda x: x.add_(1), "no_grad"),
        (lambda x: x[0].zero_(), "no_grad"),
        (lambda x: (x * 2).requires_grad_(False), "only on a leaf"),
        (lambda x: x.long().requires_grad_(), "only floating point"),
        (lambda x: setattr(x, "grad", pw.ones(3)), r"\(2,\).*\(3,\)"),
        (lambda x: setattr(x, "grad", x.long()), "float32.*int64"),
        (lambda x: setattr(x, "grad", np.ones(2)), "ndarray"),
        (lambda x: setattr(x, "data", np.ones(2)), "ndarray"),
        (lambda x: setattr(x, "data", x.long()), "int64"),
        (lambda x: x.register_hook(None), "function"),
        (lambda x: x.detach().register_hook(print), "does not require a gradient"),
        (lambda x: pw.autograd.grad(1.0, x), "expected a tensor"),
        (lambda x: pw.autograd.grad(x.sum(), [None]), "expected a tensor"),
        (lambda x: copy.deepcopy(x * 2), "only leaves"),
    ],
)
def test_mistakes_explain_themselves(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake(leaf())


def test_a_gradient_follows_a_tensor_across_devices(webgpu):
    x = pw.tensor([1.0, 2.0], device="cpu", requires_grad=True)
    (x.to("webgpu") ** 2).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [2, 4])
    with pytest.raises(pw.Error, match="add: the tensors are on cpu and webgpu"):
        x + pw.ones(2)
    with pytest.raises(pw.Error, match=r"on cpu.*on webgpu"):
        x.grad = pw.ones(2)


class Doubled(pw.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x * 2
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, g):
        return g * 2


@pytest.mark.parametrize("runs_backward", [False, True])
def test_memory_returns_without_the_cycle_collector(device, no_collector, runs_backward):
    def work():
        x, w = pw.randn(2, 4, 4, requires_grad=True), pw.randn(4, 4, requires_grad=True)
        h = Doubled.apply(F.layer_norm((x @ w).tanh(), (4,), w[0]).softmax(-1))
        h = F.scaled_dot_product_attention(*h.split(1), h[:1]).clone()
        h.retain_grad()
        h[0, 1].mul_(w[1])
        h.relu_()
        h = F.max_pool1d(F.conv1d(h, w[..., None]), 2).max(-1).values
        loss = F.cross_entropy(F.dropout(h), pw.tensor([1])) + h.sort().values.logsumexp(1).norm()
        if runs_backward:
            loss.backward()
        loss.item()

    work()  # makes the generator's state
    before = pw.stats().live_bytes
    work()
    assert pw.stats().live_bytes == before


def test_backward_frees_what_was_saved(device, no_collector):
    x = pw.ones(10_000, requires_grad=True)
    loss = x.exp().exp().exp().sum()
    held = pw.stats().live_bytes
    loss.backward()
    assert held - pw.stats().live_bytes >= 2 * 40_000  # three results go, and one gradient comes


def test_deepcopy_gives_an_independent_leaf():
    x = leaf()
    x.sum().backward()
    twin = copy.deepcopy(x)
    (twin * 2).sum().backward()
    twin.data += 1
    assert_allclose(
        [x.numpy(), x.grad.numpy(), twin.numpy(), twin.grad.numpy()], [[1, 2], [1, 1], [2, 3], [3, 3]]
    )
