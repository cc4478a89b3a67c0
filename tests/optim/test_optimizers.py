"""The optimizers against PyTorch's, eager and compiled."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pytensor_wgpu as pw

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.5, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "betas": (0.8, 0.95), "weight_decay": 0.3}),
    ("RMSprop", {"lr": 0.1, "alpha": 0.9, "eps": 0.01}),
    ("RMSprop", {"lr": 0.01, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.8, "eps": 0.01, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.01, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.1, "momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.5, "weight_decay": 0.1}),
    ("ASGD", {"lr": 0.1, "lambd": 0.1, "t0": 2}),
    ("Rprop", {"lr": 0.1, "step_sizes": (0.02, 0.2)}),
]
either_way = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


class Problem:
    def __init__(self, lib, name, settings, compiled=False):
        random = np.random.default_rng(0)
        arrays = [random.normal(size=shape).astype(np.float32) for shape in [(3, 5), (5,), ()]]
        self.params = [lib.tensor(array, requires_grad=True) for array in arrays]
        groups = [{"params": self.params[:2]}, {"params": self.params[2:], "lr": 0.02}]
        self.optimizer = getattr(lib.optim, name)(groups, **settings)
        self.step = pw.compile(self.eager_step) if compiled else self.eager_step

    def eager_step(self, uses_bias=True, penalty=0):
        self.optimizer.zero_grad()
        matrix, bias, gain = self.params
        loss = ((matrix + bias if uses_bias else matrix).sin() * gain).square().mean()
        (loss + penalty * sum(p.abs().sum() for p in self.params) if penalty else loss).backward()
        self.optimizer.step()

    def steps(self, count, **options):
        for _ in range(count):
            self.step(**options)
        return self

    def values(self):
        return np.concatenate([param.detach().numpy().ravel() for param in self.params])


def assert_same(ours, theirs):
    assert_allclose(ours.values(), theirs.values(), rtol=1e-4, atol=1e-5)


@either_way
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_it_matches_pytorch_while_its_settings_change(device, compiled, name, settings):
    ours, theirs = Problem(pw, name, settings, compiled), Problem(torch, name, settings)
    for problem in (ours, theirs):
        problem.steps(3).optimizer.param_groups[0].update(lr=0.03, weight_decay=0.2)
        problem.steps(3).optimizer.param_groups[1].update(
            {"betas": (0.5, 0.7)} if "Adam" in name else {"lr": 0}
        )
        problem.steps(3)
    assert_same(ours, theirs)
    assert not compiled or ours.step.explain().replays == 8
    for own, other in zip(ours.params, theirs.params, strict=True):
        for key, expected in theirs.optimizer.state[other].items():
            assert_allclose(ours.optimizer.state[own][key].numpy(), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("beta2", [0.0, 0.7, 0.9, 0.9999])
def test_radam_starts_to_adapt_at_pytorchs_step(beta2):
    settings = {"lr": 0.1, "betas": (0.5, beta2)}
    assert_same(Problem(pw, "RAdam", settings).steps(12), Problem(torch, "RAdam", settings).steps(12))


@either_way
@pytest.mark.parametrize(("name", "settings"), [SETTINGS[1], SETTINGS[5]])
def test_a_parameter_without_a_gradient_sits_the_step_out(compiled, name, settings):
    ours, theirs = Problem(pw, name, settings, compiled), Problem(torch, name, settings)
    for problem in (ours, theirs):
        problem.steps(2, uses_bias=False).steps(2).steps(2, uses_bias=False).steps(1)
    assert_same(ours, theirs)


@pytest.mark.parametrize(("name", "settings"), [SETTINGS[1], SETTINGS[3], SETTINGS[5]])
def test_l1_is_the_gradient_of_the_sum_of_magnitudes(device, name, settings):
    ours = Problem(pw, name, settings | {"l1": 0.05}).steps(5)
    assert_same(ours, Problem(torch, name, settings).steps(5, penalty=0.05))


@either_way
@pytest.mark.parametrize("name", ["SGD", "AdamW", "NAdam"])
@pytest.mark.parametrize("dtype", ["complex64", "float64"])
def test_complex_and_double_parameters_move_as_in_pytorch(name, dtype, compiled):
    def trained(lib, compiled):
        param = lib.tensor(np.array([1 + 2j, -0.5 + 1j]) if "x" in dtype else np.array([1, -0.5]))
        param = param.to(getattr(lib, dtype)).requires_grad_()
        optimizer = getattr(lib.optim, name)([param], 0.1, weight_decay=0.1)

        def step():
            optimizer.zero_grad()
            (param * param - 2).abs().sum().backward()
            optimizer.step()

        step = pw.compile(step) if compiled else step
        for _ in range(3):
            step()
            optimizer.load_state_dict(optimizer.state_dict())
        return param.detach().numpy()

    exact = dtype == "float64" and name != "NAdam"  # PyTorch keeps its product of momenta in float32
    assert_allclose(trained(pw, compiled), trained(torch, False), rtol=1e-12 if exact else 1e-5)


def test_an_update_reads_nothing_back(device):
    problem, before = Problem(pw, "AdamW", {}), pw.stats().readbacks
    problem.steps(2)
    assert pw.stats().readbacks == before


@either_way
@pytest.mark.parametrize("steps_before_loading", [0, 2])
@pytest.mark.parametrize("source", [pw, torch], ids=["ours", "pytorch"])
@pytest.mark.parametrize(("name", "settings"), [SETTINGS[1], SETTINGS[4], SETTINGS[11]])
def test_a_saved_state_resumes(compiled, steps_before_loading, source, name, settings):
    saved = Problem(source, name, settings).steps(3)
    resumed = Problem(pw, name, settings | {"lr": 0.5}, compiled).steps(steps_before_loading)
    resumed.optimizer.load_state_dict(saved.optimizer.state_dict())
    for param, value in zip(resumed.params, saved.params, strict=True):
        param.data.copy_(value.detach().numpy())
    assert_same(resumed.steps(3), saved.steps(3))


def test_a_copy_goes_on_by_itself():
    original = Problem(pw, "Adam", {"lr": 0.1}).steps(2)
    twin = copy.deepcopy(original)
    assert_same(twin.steps(2), original.steps(2))
    assert [state["step"].item() for state in twin.optimizer.state_dict()["state"].values()] == [4] * 3


@either_way
def test_a_group_added_later_is_updated(compiled):
    a, b = pw.ones(1, requires_grad=True), pw.ones(1, requires_grad=True)
    optimizer = pw.optim.SGD([a], lr=0.25)

    def step():
        optimizer.zero_grad(set_to_none=False)
        optimizer.step(lambda: (a + b).backward())

    step = pw.compile(step) if compiled else step
    step()
    optimizer.add_param_group({"params": b, "lr": 0.5})
    step()
    assert (a.item(), b.item()) == (0.5, 0.5)


@either_way
def test_an_optimizer_of_ones_own_sees_a_changed_rate(compiled):
    class Signs(pw.optim.Optimizer):
        @pw.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    param -= group["lr"] * param.grad.sign()

    x = pw.zeros(1, requires_grad=True)
    x.grad, optimizer = pw.full((1,), 7.0), Signs([x], {"lr": 1})
    step = pw.compile(optimizer.step) if compiled else optimizer.step
    step()
    optimizer.param_groups[0]["lr"] = 10
    step()
    assert x.item() == -11


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: pw.optim.SGD([]), "no parameters"),
        (lambda p: pw.optim.SGD(p), r"model.parameters\(\)"),
        (lambda p: pw.optim.SGD([{"params": p}, {"params": p}]), "more than one group"),
        (lambda p: pw.optim.Adam([p], differentiable=True), "differentiable must be False"),
        (lambda p: pw.optim.Rprop([p], etas=(2, 3)), "etas must lie"),
        (lambda p: pw.optim.Optimizer([p], {"lr": pw.optim.optimizer.required}), "a value for lr"),
        (lambda p: pw.optim.SGD([p * 2]), "only leaf tensors"),
        (lambda p: pw.optim.SGD([{"lr": 1}]), "'params'"),
        (lambda p: pw.optim.SGD([{"params": [p]}, p]), "'params'"),
        (lambda p: pw.optim.SGD([{"params": None}]), "in order"),
        (lambda p: pw.optim.SGD([{"params": {p}}]), "in order"),
        (lambda p: pw.optim.SGD([p], lr=-1), "lr must be"),
        (lambda p: pw.optim.SGD([p], lr="0.1"), "lr must be"),
        (lambda p: pw.optim.SGD([p], l1=pw.nan), "l1 must be"),
        (lambda p: pw.optim.SGD([p], nesterov=True), "nesterov needs"),
        (lambda p: pw.optim.SGD([p], momentum=None, nesterov=True), "momentum must be"),
        (lambda p: pw.optim.Adadelta([p], rho=1.5), "rho must lie"),
        (lambda p: pw.optim.Adam([p], betas=(0.9, 1)), "betas must be"),
        (lambda p: pw.optim.Adam([p], betas=(0.9, None)), "betas must be"),
        (lambda p: pw.optim.Adam([p]).load_state_dict({"weight": p}), "state_dict"),
        (lambda p: pw.optim.Adam([p]).load_state_dict(None), "state_dict"),
        (lambda p: pw.optim.Adam([p]).load_state_dict(pw.optim.SGD([p]).state_dict()), "betas"),
    ],
)
def test_mistakes_explain_themselves(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake(pw.ones(2, requires_grad=True))


def test_a_state_that_does_not_fit_changes_nothing():
    problem, twin = (Problem(pw, "Adam", {"lr": 0.1}).steps(2) for _ in range(2))
    state = Problem(pw, "Adam", {"lr": 0.5}).steps(1).optimizer.state_dict()
    state["state"][1]["exp_avg"] = pw.ones(4)
    with pytest.raises(pw.Error, match=r"exp_avg has shape \(4,\)"):
        problem.optimizer.load_state_dict(state)
    assert_same(problem.steps(1), twin.steps(1))


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta"])
def test_foreach_changes_nothing(name):
    def stepped(**options):
        param = pw.ones(2, requires_grad=True)
        param.sum().backward()
        getattr(pw.optim, name)([param], **options).step()
        return param.tolist()

    assert stepped(foreach=True) == stepped()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "AdamMini", "RMSprop", "Adadelta"])
def test_a_float16_parameter_moves_as_a_float32_one_does(device, name):
    gradient, moved = pw.tensor([[0, 2.0**-14], [-(2.0**-12), 0.5]]), []
    for dtype in (pw.float16, pw.float32):
        param = pw.nn.Parameter(pw.zeros(2, 2, dtype=dtype))
        optimizer = getattr(pw.optim, name)([("weight", param)], lr=0.5)
        for _ in range(3):
            param.grad = gradient.to(dtype)
            optimizer.step()
        moved.append(param.float().numpy())
    assert_allclose(*moved, rtol=3 * 2.0**-11)  # it is rounded once a step
