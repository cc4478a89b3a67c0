"""What holds for every entry of the catalogue: its gradients, and that it compiles, saves and learns."""

import itertools
import sys
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn, optim
from pytensor_wgpu.autograd.checks import _widened
from pytensor_wgpu.core.devices import inside, new_scope
from pytensor_wgpu.training.validation import carries_state, temporary_eval
from tests.zoo.probes import (
    CATALOG,
    array,
    assert_close,
    differs,
    every_entry,
    example,
    floats_in,
    jolted,
    other_inputs,
    score,
    tensors_in,
)

with inside(new_scope("cpu")):
    _MODULES = [each.example()[0] for each in CATALOG]


def entries_where(condition):
    chosen = itertools.compress(CATALOG, map(condition, _MODULES))
    return pytest.mark.parametrize("entry", list(chosen), ids=lambda each: each.name)


def forward_and_backward(module, *inputs):
    """The results, and then the gradient of every input and parameter."""
    module.zero_grad()
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    with nn.Collector(module) as found:
        results = tensors_in(module(*inputs))
    (score(results) + found.total_loss()).backward()
    return [*results, *(x.grad for x in floats_in(inputs)), *(each.grad for each in module.parameters())]


def two_steps(entry, prepare=lambda step: step):
    """All that two steps give and leave behind. The second meets the first one's state."""
    module, inputs = example(entry)
    step = prepare(lambda *inputs: forward_and_backward(module, *inputs))
    batches = [inputs, other_inputs(entry)]
    found = [array(each) for batch in batches for each in step(*batch)]
    return [*found, *map(array, module.buffers())]


@contextmanager
def stop_gradients_as_constants():
    """Each `detach()` in the zoo gives what it gave in the first pass. Call the result to start a pass.

    A surrogate gradient is then the true gradient, which finite differences can confirm.
    """
    detach, first_pass, positions = pw.Tensor.detach, {}, [itertools.count()]

    def constant(tensor):
        if not sys._getframe(1).f_globals["__name__"].startswith("pytensor_wgpu.zoo"):
            return detach(tensor)
        return first_pass.setdefault(next(positions[-1]), detach(tensor).clone())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pw.Tensor, "detach", constant)
        yield lambda: positions.append(itertools.count())


def assert_matches_finite_differences(module, inputs, objective, start_pass):
    """In float64, along random directions that move all inputs and weights at once."""
    variables = [*(x.requires_grad_() for x in floats_in(inputs)), *module.parameters()]
    buffers, rng, step = list(module.buffers()), np.random.default_rng(0), 1e-6

    def evaluate():
        pw.manual_seed(0)
        start_pass()
        return objective()

    def at(direction, distance):
        with pw.no_grad():
            for tensor, values in zip(buffers, states, strict=True):
                tensor.copy_(values)
            for tensor, start, change in zip(variables, starts, direction, strict=True):
                tensor.copy_(start + change.to(start.dtype) * distance)
            return evaluate().item()

    with _widened([*variables, *buffers]):
        starts, states = ([each.detach().clone() for each in group] for group in (variables, buffers))
        gradients = pw.autograd.grad(evaluate(), variables)
        for _ in range(2):
            direction = [pw.tensor(rng.normal(size=each.shape)) for each in variables]
            exact = sum((array(a) * array(b)).sum() for a, b in zip(gradients, direction, strict=True))
            estimate = (at(direction, step) - at(direction, -step)) / (2 * step)
            assert abs(exact) > 1e-3
            assert estimate == pytest.approx(exact, rel=1e-5, abs=1e-6)


@pytest.mark.long
@every_entry
def test_gradients_match_finite_differences(entry):
    module, inputs = example(entry)
    with nn.Collector(module) as first:
        module(*other_inputs(entry))  # so that any state is not zero
    with stop_gradients_as_constants() if entry.straight_through else nullcontext(int) as start_pass:
        assert_matches_finite_differences(module, inputs, lambda: score(module(*inputs)), start_pass)

    def with_auxiliary_losses():
        with nn.Collector(module) as found:
            return score(module(*inputs)) + 100 * found.total_loss()

    if first.losses:  # which may pull towards a target that they hold still
        with stop_gradients_as_constants() as start_pass:
            assert_matches_finite_differences(module, inputs, with_auxiliary_losses, start_pass)


@pytest.mark.long
@every_entry
def test_compiled_equals_eager(entry):
    for found, wanted in zip(two_steps(entry, pw.compile), two_steps(entry), strict=True):
        assert_close(found, wanted)


@every_entry
def test_a_step_replays(entry):
    module, inputs = example(entry)

    @pw.compile
    def step(*inputs):
        module.zero_grad()
        with nn.Collector(module) as found:
            loss = sum(each.sum() for each in floats_in(module(*inputs))) + found.total_loss()
        if loss.requires_grad:
            loss.backward()

    for _ in range(2):
        step(*(each.detach() for each in inputs))
    assert step.explain().replays == 1, step.explain()


@pytest.mark.long
@every_entry
def test_webgpu_equals_numpy(entry, webgpu):
    with inside(new_scope("cpu")):
        expected = two_steps(entry)
    largest = max(np.abs(each).max() for each in expected if each.dtype.kind == "f")
    for found, wanted in zip(two_steps(entry, pw.compile), expected, strict=True):
        # A gradient that cancels to 0, as a bias before a norm has, keeps the rounding of the large ones.
        margin = 2e-4 * np.abs(wanted, dtype=float).max() + 2e-6 * largest if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, wanted, rtol=0, atol=margin, equal_nan=False)


@every_entry
def test_saving_and_loading_restores_weights_and_state(entry, tmp_path):
    (module, inputs), (other, earlier) = entry.example(), entry.example()
    jolted(module)
    module(*earlier)
    pw.save(module.state_dict(), tmp_path / "layer.safetensors")
    other.load_state_dict(pw.load(tmp_path / "layer.safetensors"))
    for is_training in (False, True):
        results = []
        for each in (module, other):
            pw.manual_seed(2)
            results.append([x.tolist() for x in tensors_in(each.train(is_training)(*inputs))])
        assert results[0] == results[1]


@entries_where(lambda module: list(module.parameters()))
@pytest.mark.long
def test_overfits_one_batch(entry):
    """The targets come from the same layer with other weights: a normalised output cannot be anything."""
    pw.manual_seed(0)
    module, inputs = entry.example()
    teacher = jolted(entry.example()[0], 0.3)
    if isinstance(module, pw.zoo.AutoTokenizer):  # no gradient can bring in a field that a group left out
        teacher.scores = module.scores
    pw.manual_seed(0)
    targets = [each.detach() for each in floats_in(teacher(*inputs))]
    optimizer = optim.Adam(module.parameters(), betas=(0.8, 0.95))

    @pw.compile
    def step():
        optimizer.zero_grad()
        module.reset_state()
        loss = sum(map(F.mse_loss, floats_in(module(*inputs)), targets))
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    while len(losses) < 2 or losses[-1] > min(losses[0], sum(array(each).var() for each in targets)) / 20:
        assert len(losses) < 400, f"from {losses[0]:.3g} it came no lower than {min(losses):.3g}"
        pw.manual_seed(0)
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - len(losses) / 400)
        losses.append(step().item())
    assert losses[-1] < losses[0] / 20


@pytest.mark.long
@every_entry
def test_blank_and_huge_inputs_give_finite_results_and_gradients(entry):
    pw.manual_seed(0)
    module, inputs = entry.example()
    for factor in (0, 1000):
        found = forward_and_backward(module, *(x * factor if x.is_floating_point() else x for x in inputs))
        assert all(np.isfinite(array(each)).all() for each in found), factor


@pytest.mark.long
@every_entry
def test_samples_do_not_meet_in_evaluation(entry):
    module, inputs = example(entry)
    with temporary_eval(module):
        together = tensors_in(module(*inputs))
    with temporary_eval(module):
        alone = tensors_in(module(*(x[1:2] for x in inputs)))
    for found, wanted in zip(alone, together, strict=True):
        assert_close(found, wanted[1:2])


@entries_where(carries_state)
def test_state_is_carried_reset_and_untouched_by_validation(entry):
    (module, inputs), earlier = example(entry), other_inputs(entry)

    def call(batch, seed=0):
        pw.manual_seed(seed)
        return floats_in(module(*batch))[0]

    def state():
        return [each.tolist() for each in module.buffers()]

    fresh = call(inputs)
    module.reset_state()
    call(earlier, seed=1)
    before = state()
    with temporary_eval(module):
        module(*inputs)
    assert state() == before
    assert differs(call(inputs), fresh)
    module.reset_state()
    assert call(inputs).tolist() == fresh.tolist()
