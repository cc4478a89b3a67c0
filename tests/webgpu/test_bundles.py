"""Many small updates run as a few dispatches, on state that has moved into shared buffers."""

import copy
import gc
import random
import weakref
from functools import partial

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn, optim
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.core.devices import inside, new_scope

OPTIMIZERS = {
    "SGD": lambda model: optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.1),
    "AdamW": lambda model: optim.AdamW(model.parameters(), 0.01),
    "AdamMini": lambda model: optim.AdamMini(model.named_parameters(), 0.01),
    "RMSprop": lambda model: optim.RMSprop(model.parameters(), 0.01, momentum=0.5, centered=True),
    "Adadelta": lambda model: optim.Adadelta(model.parameters()),
}


def assert_as_on_numpy(program):
    """`program` takes the function that compiles, and returns tensors."""

    def arrays(compiled):
        pw.manual_seed(0)
        return [each.detach().numpy() for each in program(compiled)]

    with inside(new_scope("cpu")):
        right = arrays(lambda function: function)
    for ours, numpys in zip(arrays(pw.compile), right, strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=1e-4, atol=1e-5)


def network():
    return nn.Sequential(*(nn.Linear(n, n + 3) for n in (5, 8, 11, 14)))


def clipped_step(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        (model(x) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()

    return step


def clipped_update(sizes):
    weights = [pw.randn(size).requires_grad_() for size in sizes]
    for weight in weights:
        weight.grad = pw.randn_like(weight)
    optimizer = optim.AdamW(weights, 0.01)

    def update():
        nn.utils.clip_grad_norm_(weights, 0.1)
        optimizer.step()

    return weights, update


def dispatches_of(compiled):
    compiled()
    before = pw.stats().dispatches
    compiled()
    return pw.stats().dispatches - before


def test_more_parameters_take_no_more_dispatches(family):
    few, many = (dispatches_of(pw.compile(clipped_update([12] * n)[1])) for n in (4, 60))
    assert few == many < 12


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_gives_numpys_weights(family, name):
    def program(compiled):
        model = network()
        step = compiled(clipped_step(model, OPTIMIZERS[name](model)))
        for _ in range(3):
            step(pw.randn(6, 5))
        return list(model.parameters())

    with pw.profile() as profile:
        assert_as_on_numpy(program)
    assert "×" in profile.table("kernel")


@pytest.mark.parametrize(
    "sizes, limits",
    [
        (range(1, 150, 2), {}),
        ([8, 600, 12, 200, 16, 100, 20, 100, 24], {"max-storage-buffer-binding-size": 1024}),
        ([20_000, 12, 30_000, 8, 40_000], {"max-compute-workgroups-per-dimension": 7}),
    ],
    ids=["more than a table holds", "more than a buffer holds", "more than a row of workgroups"],
)
def test_what_is_too_much_for_one_is_cut(family, monkeypatch, sizes, limits):
    def program(compiled):
        weights, update = clipped_update(sizes)
        update = compiled(update)
        update(), update()
        return weights

    backend = pw.get_default_device()._backend
    monkeypatch.setattr(backend.device, "limits", backend.device.limits | limits)
    pw.set_device(pw.device(WebGpuBackend(backend.device, backend.kernels)))
    assert_as_on_numpy(program)


def test_an_earlier_plan_and_eager_ops_follow_weights_that_moved(family):
    def program(compiled):
        model, x = network(), pw.randn(6, 5)
        predict = compiled(pw.no_grad(model))
        seen, view = [predict(x)], model[2].weight.detach()[1:3]
        step = compiled(clipped_step(model, optim.SGD(model.parameters(), 1.0)))
        step(x)
        seen.append(predict(x))
        with pw.no_grad():
            model[0].bias.add_(model[1].bias[:8])  # one buffer is both read and written
            model[3].weight[2:4] = pw.randn(2, 14)
        step(x)
        return [*seen, predict(x), model(x), view]

    assert_as_on_numpy(program)


def test_plans_whose_state_overlaps_take_turns(family):
    def scale_all(weights):
        for each in weights:
            each.mul_(1.5).sub_(1)

    def program(compiled):
        weights = [pw.randn(4 * n) for n in range(1, 9)]
        scalings = [compiled(partial(scale_all, some)) for some in (weights[:5], weights[3:], weights[::-1])]
        for scale in scalings * 2:
            scale()
        return weights

    assert_as_on_numpy(program)


def test_a_checkpoint_loads_into_packed_state(webgpu):
    model, x = network(), pw.randn(6, 5)
    optimizer = optim.AdamW(model.parameters(), 0.01)
    step = pw.compile(clipped_step(model, optimizer))
    step(x)
    weights, moments = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    step(x)
    right = model(x).detach().numpy()
    step(x)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    step(x)
    np.testing.assert_array_equal(model(x).detach().numpy(), right)


CHANGES = [
    lambda x, y: x.mul_(0.9).add_(0.1),
    lambda x, y: x.add_(y.tanh()),
    lambda x, y: x.sub_(y.square().mean().tanh()),
    lambda x, y: x.copy_(y.flip(0)),
    lambda x, y: x[:4].copy_(y[4:] * 0.5),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_to_state_keep_their_order(family, seed):
    chance = random.Random(seed)
    rounds = [(chance.choice(CHANGES), chance.sample(range(7), 5), chance.randrange(7)) for _ in range(6)]

    def program(compiled):
        state = [pw.randn(8) for _ in range(7)]

        @compiled
        def change():
            for how, places, shift in rounds:
                for n in places:
                    how(state[n], state[n - shift])

        change(), change()
        return state

    assert_as_on_numpy(program)


def test_weights_that_got_their_values_together_are_still_updated_in_one_dispatch(webgpu):
    weights = [pw.tensor([0.0] * 12, requires_grad=True) for _ in range(8)]
    for n, weight in enumerate(weights):
        (nn.init.normal_ if n % 2 else nn.init.ones_)(weight)
        weight.grad = pw.tensor([1.0] * 12)
    optimizer = optim.SGD(weights, 0.1)
    with pw.profile() as profile:
        optimizer.step()
    assert profile.kernels()[-1].name.endswith("× 8")


def test_a_pack_goes_with_its_last_member(webgpu):
    weights, update = clipped_update([12] * 5)
    pw.compile(update)()
    buffers = {each._storage.memory.chunks[0].handle for each in weights}
    assert len(buffers) == 1
    pack, kept, right = weakref.ref(buffers.pop()), weights[2], weights[2].detach().numpy()
    del weights, update
    gc.collect()
    release_idle = pw.get_default_device()._backend.release_idle
    release_idle()
    assert pack() is not None
    np.testing.assert_array_equal((kept * 1).detach().numpy(), right)
    del kept
    gc.collect()
    release_idle()
    assert pack() is None


def test_weights_and_gradients_that_were_made_in_one_pack_part_for_their_update(webgpu):
    tensors = [pw.tensor([float(n)] * 12) * 2 for n in range(12)]
    pw.stats()
    assert len({each._storage.memory.chunks[0].whole for each in tensors}) == 1
    weights = [each.requires_grad_() for each in tensors[:6]]
    for weight, gradient in zip(weights, tensors[6:], strict=True):
        weight.grad = gradient
    with pw.profile() as profile:
        optim.SGD(weights, 0.5).step()
    assert profile.kernels()[-1].name.endswith("× 6")
    assert [each[0].item() for each in weights] == [n - 6 for n in range(6)]
