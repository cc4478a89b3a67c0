"""Whatever a function does, each compiled call does it once, and gives what the uncompiled call gives."""

import abc
import collections
import dataclasses
import gc
import itertools
import random
import sys
import time
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.utils.checkpoint import checkpoint

CALLS = 7  # beyond the point at which recording is given up

START = """
p = nn.Parameter(pw.ones(2)); total = pw.zeros(2); log = []; n = 0
optimizer = pw.optim.SGD([p], lr=1.0); scheduler = pw.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
class Plain: n = 0
o = Plain()
def update(): optimizer.zero_grad(); (p * p).sum().backward(); optimizer.step()
def call(f, x): return f(x)
"""
# Each source defines `f`, and perhaps the `call` that uses it. Results, `p`, `total` and `log` are compared.
EFFECTS = {
    "random": "f = lambda x: x * random.random()",
    "random's helpers": "f = lambda x: x * random.choice(range(99))",
    "legacy NumPy draw": "f = lambda x: x * np.random.rand()",
    "NumPy generator": "g = np.random.default_rng(0)\nf = lambda x: x * g.normal(size=2)",
    "draw by an alias": "g = [random.Random(0).random]\nf = lambda x: x * [each() for each in g][0]",
    "iterator": "it = iter(range(99))\nf = lambda x: x * next(it)",
    "count": "it = itertools.count()\ndef f(x):\n for k in it: return x * k",
    "generator": "it = (k * k for k in range(99))\nf = lambda x: x * it.send(None)",
    "loader": "d = pw.utils.data; it = iter(d.DataLoader(d.TensorDataset(pw.arange(99.0)), 2))\n"
    "f = lambda x: x * next(it)[0]",
    "queue": "q = collections.deque(range(99))\nf = lambda x: x * q.popleft()",
    "rotation": "q = collections.deque(range(2))\nf = lambda x: q.rotate() or x * q[0]",
    "global counter": "def f(x): global n; n += 1; return x * n",
    "nonlocal counter": "def make():\n k = 0\n def f(x): nonlocal k; k += 1; return x * k\n return f\n"
    "f = make()",
    "hook's counter": "def make():\n k = 0\n def h(m, a, y): nonlocal k; k += 1; return y * k\n return h\n"
    "make(); f = nn.Identity(); f.register_forward_hook(make())",
    "attribute counter": "def f(x): o.n += 1; return x * o.n",
    "class counter": "def f(x): type(o).n += 1; return x * Plain.n",
    "function's counter": "def f(x): f.n += 1; return x * f.n\nf.n = 0",
    "module's counter": "class M(nn.Module):\n n = 0\n def forward(s, x): s.n += 1; return x * s.n\nf = M()",
    "mutable default": "def f(x, seen=[]): seen.append(1); return x * len(seen)",
    "array counter": "a = np.zeros(9)\ndef f(x): np.add(a, 1, out=a); return x * a[0]",
    "write without a read": "def f(x): o.n = 1\ndef call(f, x): o.n = 0; f(x); return o.n",
    "write through a call": "get = lambda: o\ndef f(x): get().m = 1\ndef call(f, x): f(x); "
    "return vars(o).pop('m')",
    "deletion": "d = {}\ndef f(x): del d[0]\ndef call(f, x): d[0] = 1; f(x); return len(d)",
    "append": "f = lambda x: log.append(x * 2)",
    "argument kept": "f = lambda x: log.append(x)\ndef call(f, x): f(x); x += 1",
    "print": "f = lambda x: print('x is', x, f'{x.sum()}')",
    "list argument": "f = lambda x, seen: seen.append(x + 1)\ndef call(f, x): f(x, seen := []); return seen",
    "dict argument": "def f(s): s['h'] = s['h'] * 2\ns = {'h': pw.ones(2)}\ndef call(f, x): f(s); "
    "return s['h']",
    "dataclass argument": "s = Record(pw.ones(2))\ndef f(s): s.h = s.h * 2\ndef call(f, x): f(s); return s.h",
    "set argument": "s = set()\nf = lambda x, s: x * len(s)\ndef call(f, x): s.add(len(s)); return f(x, s)",
    "array argument": "a = np.ones(2)\ndef f(a): a += 1\ndef call(f, x): pw.compile(f)(a); return a.copy()",
    "returns a list from outside": "f = lambda x: (x * 2, log)\ndef call(f, x): return f(x)[1] is log",
    "returns views of one": "def f(x): y = x * 2; return y, y[1:], y\n"
    "def call(f, x): a, b, c = f(x); a += 1; return b, a is c",
    "returns new containers": "f = lambda x: [{'a': []}, np.zeros(1), Record([])]\n"
    "def call(f, x): a, b, c = f(x); a['a'].append(1); b += 1; c.h.append(1); return a['a'], b, c.h",
    "returns an object": "def f(x): r = Plain(); r.y = x * 2; r.s = set(); return r\n"
    "def call(f, x): r = f(x); r.s.add(len(r.s)); return r.y, len(r.s)",
    "read half way": "def f(x): log.append(1); update(); y = x * total.add_(1).sum().item(); update(); "
    "return y",
    "branch": "f = lambda x: x + 1 if x.sum() > 6 else x - 1",
    "mask": "f = lambda x: x[x > 3]",
    "write after a read": "def f(x): v = x[1:]; x.mul_(2); x.tolist(); v += 1; x += 1; return v * 1\n"
    "def call(f, x): y = pw.cat([x, x]); return f(y[1:3]), y",
    "strided write after a read": "def f(x): v = x[1:]; x.tolist(); v += 1\n"
    "def call(f, x): y = pw.cat([x, x]); f(y[::2]); return y",
    "copy of a strided argument": "f = lambda x: (x.contiguous().add_(1), x.reshape(-1).mul_(2), x[1] * 1)\n"
    "def call(f, x): y = pw.stack([x, x * 2]); return f(y.T), y.add_(1)",
    "column of a large tensor": "big = pw.zeros(2, 2**19)\nf = lambda x: x.add_(1) * 1\n"
    "def call(f, x): return f(big[:, 5]), big[:, 4:7] * 1",
    "overlapping arguments": "def f(a, b): a += 1; b *= 2; return a + b\n"
    "def call(f, x): y = pw.cat([x, x]); return f(y[:2], y[1:3]), y",
    "argument that is state": "def f(a): a += 1; y = total * 2; total.mul_(2); return y + a\n"
    "def call(f, x): return f(x), f(total)",
    "read in a checkpoint": "def f(x): p.grad = None; "
    "checkpoint(lambda x: (x * p).sin() * x.sum().item(), x).sum()"
    ".backward(); return p.grad",
    "read after a checkpoint": "def f(x): p.grad = None; y = checkpoint(lambda x: (x * p).sin(), x).sum(); "
    "y.item();"
    " y.backward(); return p.grad",
    "exception": "def f(x): total.add_(x); update(); log.append(x * 2); raise KeyError\n"
    "def call(f, x):\n try: f(x)\n except KeyError: return p.grad",
    "gradient flows out": "f = lambda x: (x * p).sin()\n"
    "def call(f, x): x.requires_grad_(); f(x * 2).sum().backward(); return x.grad, p.grad * 1",
    "gradient flows out of a leaf": "f = lambda x: (x * p).sin()\ndef call(f, x): f(x).sum().backward(); "
    "return p.grad",
    "gradient of an argument": "def f(x): x.requires_grad_(); (x * x).sum().backward()\n"
    "def call(f, x): f(x); return x.grad",
    "gradients kept": "def f(x): p.grad = None; (p * x).sum().backward()\ndef call(f, x): f(x); "
    "return p.grad",
    "views of gradients kept": "def f(x): p.grad = None; (p * x).sum().backward()\n"
    "def call(f, x): f(x); return p.grad.detach()[1:]",
    "gradient added to": "f = lambda x: (p * x).sum().backward()\n"
    "def call(f, x): g = p.grad = x * 1; f(x); f(x); return g, g is p.grad",
    "gradient under two names": "def f(x): g = o.g * 1; p.grad = None; (p * x).sum().backward(); return g\n"
    "o.g = total\n"
    "def call(f, x): y = f(x); f(x * 2); o.g = p.grad; return y, f(x * 3), f(x * 4)",
    "gradient given": "def f(x): p.grad = x\ndef call(f, x): f(x); x += 1; return p.grad",
    "freezes": "def f(x): p.requires_grad_(False)\ndef call(f, x): p.requires_grad_(); f(x); "
    "return p.requires_grad",
    "hook added": "def f(x): p.register_hook(lambda g: g / 2)\ndef call(f, x): f(x); update()",
    "data assigned": "def f(x): old = p.data; p.data = p.data - x; return old",
    "mode left changed": "def f(x): pw.set_grad_enabled(False)\n"
    "def call(f, x):\n with pw.enable_grad(): f(x); return pw.is_grad_enabled()",
    "seed": "f = lambda x: pw.manual_seed(3) and pw.rand(2)\ndef call(f, x): return f(x), pw.rand(1)",
    "rate before": "def f(x): optimizer.param_groups[0]['lr'] = 0.1 * (1 + o.n % 2); update()\n"
    "def call(f, x): o.n = len(log) // 3; log.append(0); f(x)",
    "rate after": "def f(x): update(); optimizer.param_groups[0]['lr'] *= 0.3",
    "rate for a moment": "g = optimizer.param_groups[0]\ndef f(x): g.update(lr=0.1); update(); g['lr'] = 1.0",
    "rate twice": "g = optimizer.param_groups[0]\ndef f(x): update(); g['lr'] = 0.1; update(); g['lr'] = 1.0",
    "rate scaled for a moment": "g = optimizer.param_groups[0]\n"
    "def f(x): g['lr'] /= 4; update(); g['lr'] *= 4",
    "tensor rate": "r = optimizer.param_groups[0]['lr'] = pw.tensor(0.3)\ndef f(x): r.mul_(0.5); update()",
    "tensor rate after": "r = optimizer.param_groups[0]['lr'] = pw.tensor(0.3)\n"
    "def f(x): update(); r.mul_(0.5)",
    "tensor rate scheduled": "r = optimizer.param_groups[0]['lr'] = pw.tensor(0.3)\n"
    "def f(x): y = r * x; update(); scheduler.step(); return y",
    "momentum turned on": "g = optimizer.param_groups[0]; g['lr'] = 0.1\nf = lambda x: update()\n"
    "def call(f, x): g.update(momentum=0.5 * (len(log) > 1), maximize=len(log) > 4); log.append(0); f(x)",
    "step hook added": "optimizer.param_groups[0]['lr'] = 0.1\nf = lambda x: update()\n"
    "def call(f, x): f(x); optimizer.register_step_post_hook(lambda *_: total.add_(p.detach()))",
    "inner scheduler's count": "c = pw.optim.lr_scheduler.ChainedScheduler([scheduler])\n"
    "def f(x): c.step(); return x * scheduler.last_epoch",
    "scheduler twice": "def f(x): scheduler.step(); update(); scheduler.step()",
    "two updates": "def f(x):\n for _ in range(2): scheduler.step(); update()",
    "last rate": "def f(x): scheduler.step(); update(); return scheduler.get_last_lr()",
    "group's rate": "def f(x): scheduler.step(); return x * optimizer.param_groups[0].get('lr')",
    "scheduler's count": "def f(x): scheduler.step(); return x * scheduler.last_epoch",
    "optimizer made inside": "def f(x): p.grad = x * 1; pw.optim.SGD([p], 0.1, momentum=0.9).step()",
    "own optimizer": "class O(pw.optim.Optimizer):\n @pw.no_grad()\n def step(s):\n"
    "  for g in s.param_groups:\n"
    "   for q in g['params']: t = s.state[q]; t['n'] = t.get('n', 0) + 1; q -= g['lr'] * q.grad / t['n']\n"
    "optimizer = O([p], {'lr': 0.1})\nf = lambda x: update()",
}


@dataclasses.dataclass
class Record:
    h: object


def numbers_in(thing):
    if isinstance(thing, tuple | list):
        return [len(thing), *(number for each in thing for number in numbers_in(each))]
    if isinstance(thing, pw.Tensor):
        thing = thing.detach().numpy()
    return [-1] if thing is None else np.ravel(thing).astype(float).tolist()


def outcome(source, wrap, capsys):
    random.seed(0), np.random.seed(0), pw.manual_seed(0)  # noqa: NPY002
    names = {each.__name__: each for each in (collections, itertools, random, checkpoint, Record)}
    exec(START + source, namespace := {"__name__": "script", "pw": pw, "nn": nn, "np": np, **names})
    function = wrap(namespace["f"])
    results = [namespace["call"](function, pw.tensor([1.0, 2.0]) + n) for n in range(CALLS)]
    return numbers_in(
        [results, *(namespace[name] for name in ("p", "total", "log"))]
    ), capsys.readouterr().out


@pytest.mark.parametrize("where", ["cpu", "webgpu"])
@pytest.mark.parametrize("name", EFFECTS)
def test_each_call_has_the_uncompiled_effects(request, capsys, name, where):
    if where == "webgpu":
        request.getfixturevalue("webgpu")
    found, expected = (outcome(EFFECTS[name], wrap, capsys) for wrap in (pw.compile, lambda each: each))
    assert_allclose(found[0], expected[0], rtol=1e-5, atol=1e-6)
    assert found[1] == expected[1]


@pytest.mark.parametrize(
    "fresh",
    [
        time.perf_counter_ns,
        lambda: pw.rand(1, generator=pw.Generator()),
        lambda: np.random.default_rng().random(),
    ],
)
def test_what_differs_on_each_call_is_never_replayed(fresh):
    function = pw.compile(lambda: fresh())
    assert len({float(function()) for _ in range(CALLS)}) == CALLS


@pytest.mark.parametrize("reads", [False, True], ids=["replayed", "uncompiled"])
def test_results_share_no_memory_with_what_was_there_before(device, reads):
    total, x = pw.zeros(2), pw.ones(2)
    function = pw.compile(lambda x: [total.add_(x), {"views": (total[1:], x[1:])}, x, reads and x.tolist()])
    results = [function(x) for _ in range(3)]
    x.zero_()
    for n, (whole, more, argument, _) in enumerate(results, 1):
        assert [each.tolist() for each in (whole, *more["views"], argument)] == [[n, n], [n], [1], [1, 1]]
    assert function.explain().replays == (0 if reads else 2)


def test_what_the_collector_runs_meanwhile_is_not_the_functions_doing():
    freed = []

    class Garbage:
        def note(self):
            freed.append(1)

        def __del__(self):
            self.note()

    gc.collect()
    garbage = Garbage()
    garbage.cycle = garbage
    del garbage
    function = pw.compile(lambda x: sum(x.expand(1000, 1).unbind()))
    thresholds = gc.get_threshold()
    gc.set_threshold(1000)  # so that the collector first runs inside the call
    gc.callbacks.append(callback := lambda *_: time.perf_counter())  # as JAX, Dask and Hypothesis have
    try:
        function(pw.ones(1)), function(pw.ones(1))
    finally:
        gc.callbacks.remove(callback)
        gc.set_threshold(*thresholds)
    assert freed and function.explain().replays == 1


def test_what_an_abstract_class_runs_to_fill_its_cache_is_not_the_functions_doing():
    asked = []

    class Asking(type):  # as Pyodide's proxies are, which it registers as mappings and sequences
        def __subclasscheck__(cls, other):
            asked.append(time.perf_counter())
            return False

    kind = abc.ABCMeta("Kind", (), {})
    proxy = kind.register(Asking("Proxy", (), {}))
    asked.clear()
    function = pw.compile(lambda x: x * 2 if isinstance(x.ndim, kind) else x + 2)
    assert [function(pw.ones(1)).item() for _ in range(2)] == [3, 3]
    assert asked and issubclass(proxy, kind) and function.explain().replays == 1


def test_a_function_may_use_two_devices(webgpu):
    here, there = pw.zeros(1), pw.zeros(1, device="cpu")
    apart = pw.compile(lambda: (here.add_(1) * 2, there.add_(2) * 2))
    together = pw.compile(lambda: (here * 2).cpu() + there)
    for n in range(1, CALLS):
        assert [each.item() for each in (*apart(), together())] == [2 * n, 4 * n, 4 * n]


def test_two_optimizers_with_schedules_replay(device):
    weights = [nn.Parameter(pw.zeros(1)) for _ in range(2)]
    schedulers = [pw.optim.lr_scheduler.ExponentialLR(pw.optim.SGD([each], 1.0), 0.5) for each in weights]

    @pw.compile
    def step():
        for weight, scheduler in zip(weights, schedulers, strict=True):
            weight.sum().backward()
            scheduler.optimizer.step()
            scheduler.step()
            scheduler.optimizer.zero_grad()

    for _ in range(3):
        step()
    assert [each.item() for each in weights] == [-1.75] * 2 and step.explain().replays == 2


def test_import_hooks_that_the_library_sets_off_are_not_the_functions_doing(monkeypatch):
    asked = []

    class Hook:
        def find_spec(self, name, *_):
            asked.append((name, time.perf_counter()))

    def late_import(x):
        import colorsys  # noqa: F401

        return x * 2

    in_the_library = types.FunctionType(late_import.__code__, {"__name__": "pytensor_wgpu.core.late"})
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    monkeypatch.setattr(sys, "meta_path", [Hook(), *sys.meta_path])
    function = pw.compile(lambda x: in_the_library(x))
    assert [function(pw.ones(1)).item() for _ in range(2)] == [2, 2]
    assert "colorsys" in dict(asked) and function.explain().replays == 1
