"""Random programs, which read and change Python's state at random places, are the same when compiled."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pytensor_wgpu as pw
from pytensor_wgpu.core.devices import inside, new_scope

START = """
class Box: shared = 0.5
class Net(pw.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gains = pw.nn.Linear(3, 3), [1.0]
    def forward(self, x): return self.layer(x) * self.gains[0] * (1 if self.training else 0.5)
box, net, table, array, number = Box(), Net(), {"a": 0.5, "b": [1.0, 2.0]}, np.ones(3), 1.0
box.own, box.tensor, total, log = 1.0, pw.ones(3), pw.zeros(3), []
optimizer = pw.optim.SGD(net.parameters(), 0.1, momentum=0.5)
scheduler = pw.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
draws, counter = random.Random(0), iter(range(10**6))
def helper(): return box
"""
PLACES = ["number", "box.own", "Box.shared", "table['a']", "table['b'][1]", "array[1]", "net.gains[0]"]
VALUES = [
    *PLACES,
    "box.shared",
    "helper().own",
    "sum(table['b'])",
    "array",
    "box.tensor",
    "total",
    "len(log)",
]
PURE = [
    "x = (x + {value}).sin()",
    "x = x * {value} / 2",
    "x = x.flip(0) if {place} > 1 else -x",
    "x = net(x).detach()",
    "total.add_(x.tanh())",
    "given.mul_(0.5)",
    "x = x + pw.rand(3)",
    "net(x.detach()).tanh().sum().backward()",
    "optimizer.step(); optimizer.zero_grad()",
    "scheduler.step()",
    "{place} = {number}",
    "net.train({number} > 1)",
]
IMPURE = [
    "{place} += 0.25",
    "x = x + x.sum().item()",
    "x = x * draws.random()",
    "x = x + next(counter) % 3",
    "log.append(x * 1)",
    "box.tensor = x.cos()",
    "optimizer.param_groups[0]['lr'] = {number} / 10",
    "log.extend(p.grad for p in net.parameters() if p.grad is not None)",
]


def statement(draw, choices):
    blanks = {"value": draw.choice(VALUES), "place": draw.choice(PLACES), "number": draw.choice([0.5, 1.5])}
    return draw.choice(choices).format(**blanks)


def program(seed):
    draw = random.Random(seed)
    body = [statement(draw, IMPURE if draw.random() < 0.08 else PURE) for _ in range(draw.randint(2, 7))]
    lines = ["def f(given):", " global number", " x = given * 1", *(f" {each}" for each in body), " return x"]
    lines += ["f, results = wrap(f), []"]
    for n in range(12):
        lines += [f"given = pw.ones(3) * {n % 4}; x = f(given); results += [x, given]"]
        lines += [statement(draw, PURE + IMPURE)] * (draw.random() < 0.4)
    lines += [f"results += [*log, *net.parameters(), {', '.join(VALUES)}]"]
    return START + "\n".join(lines)


def run(source, wrap):
    pw.manual_seed(0)
    exec(source, namespace := {"__name__": "script", "pw": pw, "np": np, "random": random, "wrap": wrap})
    results = [each.detach().numpy() if pw.is_tensor(each) else each for each in namespace["results"]]
    return np.concatenate([np.ravel(each) for each in results]), namespace["f"]


@pytest.mark.parametrize(
    ("where", "count"), [("cpu", 30), ("webgpu", 15), pytest.param("cpu", 150, marks=pytest.mark.long)]
)
def test_compiled_programs_equal_uncompiled_ones(request, where, count):
    if where == "webgpu":
        request.getfixturevalue("webgpu")
    replays = 0
    for source in map(program, range(count)):
        with inside(new_scope("cpu")):
            expected, _ = run(source, lambda each: each)
        found, function = run(source, pw.compile)
        assert_allclose(found, expected, rtol=1e-3, atol=1e-3, err_msg=source)
        replays += function.explain().replays
    assert replays > 3 * count
