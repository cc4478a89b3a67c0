"""L-BFGS takes PyTorch's steps."""

import copy

import pytest
import torch

import pytensor_wgpu as pw

from ..core.twins import agree, assert_same


def rosenbrock(lib, dtype="float64", state=None, start=(-1.2, 1.0, 0.5), steps=3, **settings):
    """Every point at which the loss was asked for, and the optimizer."""
    x, unused = (lib.tensor(each, dtype=getattr(lib, dtype), requires_grad=True) for each in (start, [[1.0]]))
    optimizer, points = lib.optim.LBFGS([x, unused], **settings), []
    if state:
        optimizer.load_state_dict(copy.deepcopy(state))

    def closure():
        optimizer.zero_grad()
        points.append(x.detach().clone())
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(steps)], points, x, optimizer


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.3, "max_iter": 6, "history_size": 3},
        {"max_iter": 1},
        {"max_iter": 9, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 5, "max_eval": 40, "line_search_fn": "strong_wolfe"},
        {"lr": 300, "max_iter": 5, "max_eval": 40, "line_search_fn": "strong_wolfe"},
        {"lr": 300, "max_eval": 3, "line_search_fn": "strong_wolfe"},
        {"max_iter": 99, "tolerance_grad": 1e-3, "line_search_fn": "strong_wolfe"},
    ],
)
def test_it_visits_the_same_points(settings):
    def program(lib):
        *trail, x, optimizer = rosenbrock(lib, **settings)
        state = optimizer.state[x]
        return trail, x, [state[key] for key in ("n_iter", "func_evals", "d", "old_stps", "prev_flat_grad")]

    agree(program, 1e-6)


def test_on_webgpu(webgpu):
    agree(lambda lib: rosenbrock(lib, "float32", steps=1, max_iter=3, line_search_fn="strong_wolfe")[:3])


@pytest.mark.parametrize("lib", [pw, torch])
def test_it_resumes_from_a_state_dict(lib):
    settings = {"max_iter": 4, "line_search_fn": "strong_wolfe"}
    *_, x, optimizer = rosenbrock(lib, steps=1, **settings)
    resumed = rosenbrock(pw, state=optimizer.state_dict(), start=x.tolist(), steps=1)
    assert_same(resumed[2], rosenbrock(torch, steps=2, **settings)[2], 1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: pw.optim.LBFGS([x], line_search_fn="armijo"), "strong_wolfe"),
        (lambda x: pw.optim.LBFGS([x], lr=-1), "lr"),
        (lambda x: pw.optim.LBFGS([{"params": [x]}, {"params": []}]), "one group"),
        (lambda x: pw.optim.LBFGS([x]).step(None), "closure"),
        (lambda x: pw.optim.LBFGS([x]).step(lambda: None), "return the loss"),
    ],
)
def test_mistakes_explain_themselves(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake(pw.ones(2, requires_grad=True))


def test_the_closure_may_be_compiled():
    x = pw.zeros(3, requires_grad=True)
    optimizer = pw.optim.LBFGS([x], line_search_fn="strong_wolfe")

    @pw.compile(fullgraph=True)
    def closure():
        optimizer.zero_grad()
        loss = ((x - pw.arange(3)) * pw.arange(1, 4)).square().sum()
        loss.backward()
        return loss.detach()

    assert optimizer.step(closure).item() == 40
    assert x.tolist() == pytest.approx([0, 1, 2], abs=1e-3)
