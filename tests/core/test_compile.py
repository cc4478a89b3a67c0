"""What `pw.compile` promises: the eager results, recorded once, for as long as its assumptions hold."""

import copy
import dataclasses
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.core.compile import MAX_RECORDINGS, REPLAYS_TO_AMORTIZE
from pytensor_wgpu.core.devices import inside, new_scope
from pytensor_wgpu.core.generator import default_generator
from pytensor_wgpu.core.recording import gate_writes
from tests.compiling import counted


class Learner:
    def __init__(self):
        pw.manual_seed(1)
        self.weights = [pw.randn(*shape, requires_grad=True) for shape in [(8, 3), (2, 8)]]
        self.optimizer = pw.optim.AdamW(self.weights, lr=0.01)
        self.batch = pw.randn(5, 3), pw.randint(2, (5,))

    def loss(self, x, y):
        hidden = F.dropout(F.linear(x, self.weights[0]).tanh(), 0.2)
        return F.cross_entropy(F.linear(hidden, self.weights[1]), y)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        self.optimizer.step()
        return loss

    def state(self):
        return np.concatenate([each.numpy().ravel() for w in self.weights for each in (w, w.grad)])


def test_training_gives_the_eager_losses_weights_and_gradients(device):
    def train(wrap):
        learner = Learner()
        step = wrap(learner.step)
        losses = [step(*learner.batch) for _ in range(4)]
        losses += [learner.step(*learner.batch), step(*learner.batch)]  # the two ways may alternate
        return [*(loss.item() for loss in losses), *learner.state()]

    assert_allclose(train(pw.compile), train(lambda step: step), rtol=1e-4, atol=1e-6)


def test_a_replay_is_one_submit_and_takes_no_memory_but_its_result(device, no_collector):
    learner = Learner()
    step, recordings = counted(learner.step)
    for _ in range(3):
        step(*learner.batch).item()
    before = pw.stats()
    loss = step(*learner.batch)
    assert (pw.stats().submits, pw.stats().readbacks) == (before.submits + 1, before.readbacks)
    loss.item()
    del loss
    after = pw.stats()
    assert (after.live_bytes, after.peak_bytes, len(recordings)) == (before.live_bytes, before.peak_bytes, 1)


def test_a_replay_creates_no_buffer(webgpu, monkeypatch):
    learner = Learner()
    step = pw.compile(learner.step)
    for _ in range(2):
        step(*learner.batch).item()
    monkeypatch.setattr(pw.get_default_device()._backend.device, "create_buffer", None)
    assert np.isfinite([step(*learner.batch).item() for _ in range(50)]).all()


def test_memory_after_step_1000_equals_that_after_step_10(device, no_collector):
    learner = Learner()
    step, memory = pw.compile(learner.step), {}
    for n in range(1, 1001):
        learner.optimizer.param_groups[0]["lr"] = 0.01 / n
        loss = step(*(each.clone() for each in learner.batch))
        if n in (10, 1000):
            loss.item()
            memory[n] = pw.stats().live_bytes
    assert memory[1000] == memory[10]


def test_dead_ops_are_dropped(device):
    def dispatches(function):
        x, compiled = pw.ones(4, 4), pw.compile(function)
        compiled(x).numpy()
        before = pw.stats().dispatches
        compiled(x).numpy()
        return pw.stats().dispatches - before

    assert dispatches(lambda x: [x @ x @ x, x + 1][1]) == dispatches(lambda x: x + 1)


def test_buffers_are_reused_by_lifetime(device):
    def chain(x):
        for _ in range(40):
            x = x.softmax(-1)
        return x

    with inside(new_scope(budget=12 * 256 * 256 * 4)):
        assert_allclose(pw.compile(chain)(pw.ones(256, 256)).numpy(), 1 / 256, rtol=1e-5)


def test_each_call_takes_effect_once_and_results_stay_valid(device):
    total = pw.zeros(2)
    add = pw.compile(lambda x: (total.add_(x), x))
    argument = pw.ones(2)
    results = [add(argument) for _ in range(3)]
    argument.zero_()
    assert [(a.tolist(), b.tolist()) for a, b in results] == [([n, n], [1, 1]) for n in (1, 2, 3)]
    total.fill_(10)
    assert add(argument)[0].tolist() == [10, 10]


def test_a_constant_made_inside_starts_afresh(device):
    function = pw.compile(lambda x: pw.tensor([1.0, 2.0]).add_(x))
    assert [function(pw.ones(2)).tolist() for _ in range(2)] == [[2, 3]] * 2


def test_dropout_differs_on_each_replay_and_follows_the_seed(device):
    drop, recordings = counted(F.dropout)
    x = pw.ones(64)
    first, second = drop(x).tolist(), drop(x).tolist()
    pw.manual_seed(0)
    assert first != second
    assert [drop(x).tolist(), F.dropout(x).tolist(), len(recordings)] == [first, second, 1]


def test_it_records_again_only_for_something_new():
    weight, x = pw.ones(2, 2, requires_grad=True), pw.ones(2)

    def product(x, factor=1):
        return (x * factor * weight[0]).detach()

    def records(*args, **kwargs):
        before = function.explain().recordings
        assert function(*args, **kwargs).tolist() == product(*args, **kwargs).tolist()
        return function.explain().recordings > before

    function = pw.compile(product)
    assert records(x) and not records(x + 1) and not records(pw.ones(2, 2)[1])
    assert records(x[None]) and records(x.long()) and records(x.clone().requires_grad_())
    assert records(x, 2) and records(x, 2.0) and records(x, factor=3) and not records(x, 2)
    with pw.no_grad():
        assert records(x)
    function = pw.compile(product)
    assert records(x)
    weight.requires_grad_(False)
    assert records(x)
    weight.data = pw.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert records(x)
    weight.data = weight.data.T
    assert records(x) and not records(x) and not function.explain().uncompiled


def test_the_cache_is_bounded_and_goes_with_the_function(device, no_collector):
    function, recordings = counted(lambda x, n: x.softmax(0) + 1)
    x = pw.ones(1000)
    start, live = pw.stats().live_bytes, []
    for n in [*range(2 * MAX_RECORDINGS), 0]:
        for _ in range(1 + REPLAYS_TO_AMORTIZE):
            function(x, n).numpy()
        live.append(pw.stats().live_bytes)
    assert len(recordings) == len(live) and live[-1] == live[MAX_RECORDINGS]
    del function, recordings
    assert pw.stats().live_bytes == start


@dataclasses.dataclass
class Batch:
    x: object
    name: str


def test_arguments_and_results_may_be_nested():
    function, recordings = counted(
        lambda b, more: {"batch": Batch(b.x + more["y"][0], b.name), "top": b.x.max(0)}
    )
    for n in (1.0, 2.0):
        result = function(Batch(pw.tensor([n, 0]), "a"), more={"y": [np.array([n, n])]})
        assert (result["batch"].x.tolist(), result["batch"].name, result["top"].values.item()) == (
            [2 * n, n],
            "a",
            n,
        )
    assert len(recordings) == 1


def test_a_compiled_function_inside_another_is_inlined(device):
    w, inner = pw.tensor(3.0, requires_grad=True), pw.compile(lambda x: x * x)
    outer = pw.compile(lambda x: inner(inner(w * x)).backward())
    inner(pw.ones(()))
    outer(pw.ones(()))
    assert w.grad.item() == 4 * 27


def test_a_method_can_be_compiled():
    class Counter:
        def __init__(self):
            self.count = pw.zeros(())

        @pw.compile
        def add(self, x):
            self.count += x

    first, second = Counter(), Counter()
    for counter in (first, second, first):
        counter.add(pw.ones(()))
    assert (first.count.item(), second.count.item()) == (2, 1)


def test_gradients_accumulate_across_calls_and_into_arguments(device):
    w, x = pw.ones(2, requires_grad=True), pw.tensor([1.0, 2.0], requires_grad=True)
    accumulate, recordings = counted(lambda x: (w * (x * 2)).sum().backward())
    for _ in range(2):
        w.grad = None
        for _ in range(3):
            accumulate(x)
        assert w.grad.tolist() == [6, 12]
    w.grad = pw.ones(2)
    accumulate(x)
    assert (w.grad.tolist(), x.grad.tolist(), len(recordings)) == ([3, 5], [14, 14], 3)
    pw.compile(lambda y: (w * y).sum().backward())(x * 3)
    assert x.grad.tolist() == [17, 17]


def test_state_is_swapped_and_written_through_views(device):
    a, b = pw.tensor([1.0, 2.0]), pw.tensor([3.0, 4.0])
    tail = b[1:]

    @pw.compile
    def swap():
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)
        tail.mul_(10)
        return b.sum()

    assert [swap().item(), swap().item(), a.tolist(), b.tolist()] == [21, 43, [1, 20], [3, 40]]


def test_a_write_to_an_argument_reaches_it(device):
    x = pw.zeros(2, 3)
    increase = pw.compile(lambda column: column.add_(1))
    increase(x[:, 1])
    increase(x[:, 1])
    assert x.tolist() == [[0, 2, 0]] * 2
    with pytest.raises(pw.Error, match="share memory"):
        increase(x[0, :1].expand(2))


def test_one_tensor_may_be_read_and_written_under_two_names():
    x = pw.ones(2)
    assert pw.compile(lambda a, b: a + b + x)(x, x).tolist() == [3, 3]
    assert pw.compile(lambda a, b: a.add_(1) + b)(x, x).tolist() == [4, 4]
    assert pw.compile(lambda a, b: x.add_(1) + a)(x, x).tolist() == [6, 6]
    assert x.tolist() == [3, 3]


def test_a_tensor_that_the_function_keeps_is_right(device):
    history = [pw.ones(2)]
    step = pw.compile(lambda: history.append(history[-1] * 2))
    for _ in range(6):
        step()
    assert [each[0].item() for each in history] == [1, 2, 4, 8, 16, 32, 64]


def test_a_gate_skips_every_write(device):
    learner = Learner()

    @pw.compile
    def step(x, y):
        gate_writes(learner.step(x, y).isfinite())

    def snapshot():
        moments = [x for state in learner.optimizer.state.values() for x in state.values()]
        return [each.tolist() for each in [*learner.weights, *moments]]

    x, y = learner.batch
    step(x, y)
    before, draws = snapshot(), pw.manual_seed(5).get_state().tolist()
    step(x * pw.nan, y)
    assert snapshot() == before and current_draws() != draws
    step(x, y)
    assert all(new != old for new, old in zip(snapshot(), before, strict=True))
    assert np.isfinite(learner.state()).all()


def current_draws():
    return default_generator().get_state().tolist()


@pytest.mark.parametrize(
    "read", [pw.Tensor.item, pw.Tensor.numpy, bool, float, lambda x: x[x > 0], lambda x: f"{x.sum():.3f}"]
)
def test_reading_a_value_runs_uncompiled_unless_one_graph_was_asked_for(read):
    total = pw.zeros(1)
    function = pw.compile(lambda x: read(total.add_(x)))
    assert [str(function(pw.ones(1))) for _ in range(6)] == [str(read(pw.ones(1) * n)) for n in range(1, 7)]
    with pytest.raises(pw.Error, match=r"cannot be read inside a compiled function.*Return the tensor"):
        pw.compile(lambda x: read(total + x), fullgraph=True)(pw.ones(1))


def test_other_mistakes_explain_themselves():
    w = pw.ones(2, requires_grad=True)
    with pytest.raises(pw.Error, match=r"freed by the backward\(\) inside"):
        pw.compile(lambda: [loss := (w * w).sum(), loss.backward()][0])().backward()
    with pytest.raises(pw.Error, match="expected a function"):
        pw.compile(w)
    with pytest.raises(pw.Error, match=r"matmul: shapes \(2,\) and \(3,\)"):
        pw.compile(lambda x: w @ x)(pw.ones(3))
    with pytest.raises(pw.Error, match="no option 'fulgraph'"):
        pw.compile(abs, fulgraph=True)
    with pytest.raises(pw.Error, match="reduce-overhead"):
        pw.compile(mode="fast")


def test_it_takes_pytorchs_options():
    @pw.compile(mode="max-autotune", dynamic=True, backend="inductor", options={}, fullgraph=True)
    def double(x):
        """Twice."""
        return x * 2

    plain = pw.compile(double.__wrapped__, disable=True)
    assert [each(pw.ones(1)).item() for each in (double, double, plain, plain)] == [2] * 4
    assert (double.explain().replays, plain.explain().uncompiled) == (1, 2)
    assert (double.__name__, double.__doc__) == ("double", "Twice.")


def test_a_recording_does_not_catch_another_threads_ops():
    seen = []

    @pw.compile
    def function(x):
        thread = threading.Thread(target=lambda: seen.append((pw.ones(1, device="cpu") + 1).item()))
        thread.start()
        thread.join()
        return x + 1

    assert (function(pw.zeros(())).item(), seen) == (1, [2])


def test_a_copy_of_a_compiled_module_has_its_own_weights():
    model, x = pw.compile(pw.nn.Linear(2, 1, bias=False)), pw.ones(2)
    before = model(x).item()
    twin = copy.deepcopy(model)
    twin.weight.data.fill_(3)
    assert (model(x).item(), twin(x).item()) == (before, 6)


def test_the_first_step_of_a_process_is_recorded_once():
    """Ops and optimizers set themselves up on first use, which must not count as a change."""
    program = """
import pytensor_wgpu as pw
pw.set_device("cpu")
model = pw.nn.Linear(2, 1)
optimizer = pw.optim.SGD(model.parameters())
@pw.compile
def step(x):
    optimizer.zero_grad()
    pw.nn.functional.gelu(model(x)).square().mean().backward()
    optimizer.step()
step(pw.ones(4, 2)), step(pw.ones(4, 2))
assert (step.explain().recordings, step.explain().replays) == (1, 1), step.explain()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
