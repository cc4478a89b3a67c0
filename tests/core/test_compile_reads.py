"""A compiled function follows all that it reads of Python's state, and nothing else stops its replays."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import math
import os
import sys
import types
import weakref

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn

# Each source defines `f(x)`, which reads a number that `put(v)` changes. Names are globals of a new module.
READS = {
    "global": "b = 1\ndef f(x): return x * b\ndef put(v): global b; b = v",
    "builtin shadowed": "def f(x): return x * abs(1)\ndef put(v): global abs; abs = lambda _: v",
    "closure": "def make():\n b = 1\n def put(v): nonlocal b; b = v\n return lambda x: x * b, put\n"
    "f, put = make()",
    "closure of a closure": "def make():\n b = 1\n def put(v): nonlocal b; b = v\n"
    " return lambda x: sum(x * b for _ in range(1)), put\nf, put = make()",
    "closure under no_grad": "def make():\n b = 1\n def put(v): nonlocal b; b = v\n"
    " return pw.no_grad(lambda x: x * b), put\nf, put = make()",
    "attribute": "f = lambda x: x * o.b",
    "nested": "n = Plain(); n.inner = o\nf = lambda x: x * n.inner.b",
    "through a local": "def f(x):\n c = o\n return x * c.b",
    "through a call": "get = lambda: o\nf = lambda x: x * get().b",
    "through a choice": "f = lambda x: x * (o if x.ndim else None).b",
    "through a new list": "f = lambda x: x * [o][0].b",
    "through a new object": "f = lambda x: x * Record(o).b.b",
    "in a comprehension": "os_ = [o]\nf = lambda x: x * [c.b for c in os_][0]",
    "through zip": "os_ = [o]\ndef f(x):\n for _, c in zip('a', os_): return x * c.b",
    "as star arguments": "g = lambda *a, **k: a[0].b * k['c'].b ** 0\nf = lambda x: x * g(*[o], c=o)",
    "getattr": "f = lambda x: x * getattr(o, 'b', 5)",
    "getattr by a computed name": "f = lambda x: x * getattr(o, f'{chr(98)}')",
    "getattr through map": "f = lambda x: x * next(map(getattr, [o], 'b'))",
    "getattr of a missing name": "f = lambda x: x * getattr(o, 'c', 1)\ndef put(v): o.c = v",
    "hasattr": "f = lambda x: x * (o.c if hasattr(o, 'c') else 1)\ndef put(v): o.c = v",
    "vars": "f = lambda x: x * vars(o)['b']",
    "__dict__": "f = lambda x: x * sum(o.__dict__.values())",
    "copy": "f = lambda x: x * copy.copy(o).b",
    "match": "def f(x):\n match o:\n  case Plain(b=b): return x * b",
    "in a string": "f = lambda x: x * float(f'{o.b}')",
    "namespace": "o = types.SimpleNamespace(b=1)\nf = lambda x: x * o.b",
    "module attribute": "o = types.ModuleType('config'); o.b = 1\nf = lambda x: x * o.b",
    "import inside": "o = sys.modules['_settings_of_a_test']; o.b = 1\n"
    "def f(x):\n from _settings_of_a_test import b\n return x * b",
    "helper in another module": "o = types.ModuleType('helpers'); exec('b = 1\\n"
    "g = lambda x: x * b', vars(o))\n"
    "f = lambda x: o.g(x)",
    "helper replaced": "g = lambda x: x\nf = lambda x: g(x)\ndef put(v): global g; g = lambda x: x * v",
    "function attribute": "def o(): pass\no.b = 1\nf = lambda x: x * o.b",
    "class attribute": "class o: b = 1\nc = o()\nf = lambda x: x * c.b",
    "class attribute by type": "class o: b = 1\nc = o()\nf = lambda x: x * type(c).b",
    "class attribute shadowed": "class C: b = 1\no = C()\nf = lambda x: x * o.b",
    "class attribute by super": "class o: b = 1\nclass C(o):\n b = 7\n def g(s, x): return x * super().b\n"
    "f = C().g",
    "class method": "class o:\n b = 1\n @classmethod\n def g(c, x): return x * c.b\nf = lambda x: o.g(x)",
    "static method": "class C:\n @staticmethod\n def g(x): return x * o.b\nf = lambda x: C.g(x)",
    "method replaced": "class C:\n def g(s): return 1\nc = C()\nf = lambda x: x * c.g()\n"
    "def put(v): C.g = lambda s: v",
    "slots": "class C: __slots__ = ('b',)\no = C(); o.b = 1\nf = lambda x: x * o.b",
    "property": "class C:\n c = property(lambda s: o.b)\nc = C()\nf = lambda x: x * c.c",
    "__getattr__": "class C:\n def __getattr__(s, n): return o.b\nc = C()\nf = lambda x: x * c.c",
    "__getitem__": "class C:\n def __getitem__(s, n): return o.b\nc = C()\nf = lambda x: x * c[0]",
    "dataclass": "o = Record(1)\nf = lambda x: x * o.b",
    "enum": "E = enum.Enum('E', {str(v): v for v in range(9)}); e = E(1)\nf = lambda x: x * e.value\n"
    "def put(v): global e; e = E(v)",
    "named tuple": "T = collections.namedtuple('T', 'c'); t = T(o)\nf = lambda x: x * t.c.b",
    "bound method": "class C:\n def g(s, x): return x * s.b\no = C(); o.b = 1\nf = o.g",
    "callable object": "class C:\n def __call__(s, x): return x * s.b\nf = o = C(); o.b = 1",
    "partial": "f = functools.partial(lambda c, x: x * c.b, o)",
    "partial's keywords": "f = functools.partial(lambda x, b: x * b, b=1)\ndef put(v): f.keywords['b'] = v",
    "default": "def f(x, c=o): return x * c.b",
    "defaults replaced": "def f(x, b=1): return x * b\ndef put(v): f.__defaults__ = (v,)",
    "context manager": "@contextlib.contextmanager\ndef g(): yield o.b\ndef f(x):\n"
    " with g() as b: return x * b",
    "in a handler": "def f(x):\n try: return {}[0]\n except KeyError: return x * o.b",
    "beside pure calls": "def f(x):\n math.sqrt(np.prod([2, 3])); return x * o.b",
    "in an op of one's own": "class G(pw.autograd.Function):\n"
    " forward = staticmethod(lambda c, t: c.save_for_backward(t) or t * 1)\n"
    " backward = staticmethod(lambda c, g: g * o.b)\nt = pw.ones(1, requires_grad=True)\n"
    "def f(x): t.grad = None; G.apply(t).sum().backward(); return t.grad",
    "in a distribution": "o = pw.distributions.Normal(pw.ones(1), 1e-30)\nf = lambda x: o.sample()\n"
    "def put(v): o.loc = pw.ones(1) * v",
    "in a checkpoint": "from pytensor_wgpu.utils.checkpoint import checkpoint\n"
    "t = pw.ones(1, requires_grad=True)\n"
    "def f(x): y = checkpoint(lambda x: x * t * o.b, x).sum(); t.grad = None; y.backward(); return y",
    "dict item": "d = {'b': 1, 'i': 0}\nf = lambda x: x * d['b']\ndef put(v): d['b'] = v\n"
    "def other(): d['i'] += 1",
    "dict get": "d = {'i': 0}\nf = lambda x: x * d.get('b', 1)\ndef put(v): d['b'] = v\n"
    "def other(): d['i'] += 1",
    "dict values": "d = {'b': 1}\nf = lambda x: x * sum(d.values())\ndef put(v): d['b'] = v",
    "dict as keywords": "d = {'other': 1}\nf = lambda x: pw.mul(x, **d)\ndef put(v): d['other'] = v",
    "dict with attributes": "class D(dict): __getattr__ = dict.__getitem__\nd = D(b=1)\n"
    "f = lambda x: x * d.b\n"
    "def put(v): d['b'] = v",
    "list item": "d = [1] * 10**5\nf = lambda x: x * d[1 + 2]\ndef put(v): d[3] = v\n"
    "def other(): d.append(0)",
    "last item": "d = [1]\nf = lambda x: x * d[-1]\nput = d.append",
    "list length": "d = [0]\nf = lambda x: x * len(d)\ndef put(v): d[:] = [0] * v",
    "list given to the library": "d = [[1]]\nf = lambda x: x * pw.tensor(d)[0]\ndef put(v): d[0][0] = v",
    "unpacked in a loop": "d = [[0, 1]]\ndef f(x):\n for _, b in d: return x * b\ndef put(v): d[0][1] = v",
    "set": "d = {1}\nf = lambda x: x * max(d)\ndef put(v): d.clear(); d.add(v)",
    "deque": "d = collections.deque([1], 1)\nf = lambda x: x * d[0]\nput = d.append",
    "environment": "def f(x): return x * int(os.environ.get('A_TESTS_NUMBER', '1'))\n"
    "def put(v): os.environ['A_TESTS_NUMBER'] = str(v)",
    "array": "a = np.ones(1)\nf = lambda x: x * a\nput = a.fill",
    "array's method": "a = np.ones(2)\nf = lambda x: x * a.mean()\nput = a.fill",
    "array's view": "a = np.ones(2)\ndef f(x):\n w = a.reshape(2, 1)\n return x * w[1]\nput = a.fill",
    "large array's element": "a = np.ones((10**3, 10**3))\n"
    "f = lambda x: x * a[5, 7] * a[0, :1].size * a.ndim / 2\n"
    "def put(v): a[5, 7] = v\ndef other(): a[9] += 1",
    "tensor rebound": "o.b = pw.ones(1)\nf = lambda x: x * o.b\ndef put(v): o.b = pw.ones(1) * v",
    "view's data": "t = pw.ones(2)[:1]\nf = lambda x: x * t\ndef put(v): t.data = pw.ones(1) * v",
    "tensor's attribute": "o = pw.ones(1); o.b = 1\nf = lambda x: x * o.b",
    "tensor's hook": "t = pw.ones(1, requires_grad=True); h = t.register_hook(lambda g: g)\n"
    "def f(x): t.grad = None; (t * x).sum().backward(); return t.grad\n"
    "def put(v): global h; h.remove(); h = t.register_hook(lambda g: g * v)",
    "module's attribute": "o = f = Scaled()\ndef other(): o.epoch = object()",
    "library module's attribute": "o = nn.Identity(); o.b = 1\nf = lambda x: o(x) * o.b\n"
    "def other(): o.i = object()",
    "module's list": "m = Scaled(); m.bs = [1]\nf = lambda x: m(x) * m.bs[0]\ndef put(v): m.bs[0] = v",
    "module's class": "class o(Scaled): pass\nf = nn.Sequential(o())",
    "module's forward": "class C(Scaled): pass\nf = nn.Sequential(C())\n"
    "def put(v): C.forward = lambda s, x: x * v",
    "module in a container": "o = Scaled(); m = nn.ModuleList([o])\nf = lambda x: x * m[0].b",
    "module's hook": "f = nn.Identity(); f.register_forward_hook(lambda m, a, y: y * o.b)",
    "module's new buffer": "m = Scaled()\nf = lambda x: x * getattr(m, 'c', 1)\n"
    "def put(v): m.register_buffer('c', pw.ones(1) * v)",
    "compiled inside": "o = pw.compile(Scaled())\nf = lambda x: o(x) * o.b ** 0",
    "in a long function": "def f(x):\n"
    + "".join(f" v{n} = {n}.5\n" for n in range(300))
    + " c = o; return x * c.b",
}
# These cannot be compared cheaply, so they need only be right.
UNGUARDED = {
    "long list": "d = [0] * 5000 + [1]\nf = lambda x: x * sum(d)\ndef put(v): d[-1] = v",
    "large array": "a = np.ones(10**5)\nf = lambda x: x * a.max()\ndef put(v): a[77] = v; a[a > v] = v",
    "dict view": "d = {'b': 1}; w = d.values()\nf = lambda x: x * max(w)\ndef put(v): d['b'] = v",
    "weak reference": "w = weakref.ref(o)\nf = lambda x: x * w().b",
    "cache": "g = functools.cache(lambda: o.b)\nf = lambda x: x * g()\ndef put(v): o.b = v; g.cache_clear()",
    "eval": "f = lambda x: x * eval('o.b')",
    "globals": "f = lambda x: x * globals()['o'].b",
    "attrgetter": "import operator\ng = operator.attrgetter('b')\nf = lambda x: x * g(o)",
    "__getattribute__": "class C:\n def __getattribute__(s, n): return o.b\nc = C()\nf = lambda x: x * c.c",
    "thread's own": "import threading\no = threading.local(); o.b = 1\nf = lambda x: x * o.b",
    "class made inside": "def f(x):\n class C: b = o.b\n return x * C.b",
}


class Plain:
    pass


@dataclasses.dataclass
class Record:
    b: object


class Scaled(nn.Module):
    b = 1

    def forward(self, x):
        return x * self.b


@pytest.fixture
def program(monkeypatch):
    monkeypatch.setitem(sys.modules, "_settings_of_a_test", types.ModuleType("_settings_of_a_test"))
    monkeypatch.setenv("A_TESTS_NUMBER", "1")
    modules = [collections, contextlib, copy, enum, functools, math, os, sys, types, weakref]
    names = {each.__name__: each for each in [*modules, Plain, Record, Scaled]}
    start = "o = Plain(); o.b = 1\ndef put(v): o.b = v\ndef other(): global i; i = object()\n"

    def make(source):
        exec(start + source, namespace := {"__name__": "script", "pw": pw, "nn": nn, "np": np, **names})
        return pw.compile(namespace["f"]), namespace["put"], namespace["other"]

    return make


@pytest.mark.parametrize("name", [*READS, *UNGUARDED])
def test_a_change_to_what_it_read_is_followed(program, name):
    compiled, put, change_other = program((READS | UNGUARDED)[name])
    found = []
    for value in (1, 2, 3):
        if value > 1:
            put(value)
        for _ in range(3):
            found.append(compiled(pw.ones(1)).item())
            change_other()
    assert found == [1] * 3 + [2] * 3 + [3] * 3
    # `copy` notes a class's slots in the class when it first meets it.
    assert compiled.explain().replays >= (0 if name in UNGUARDED else 6 - (name == "copy")), (
        compiled.explain()
    )


def test_what_it_did_not_read_may_change():
    class Learner(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.history, self.steps, self.is_verbose = nn.Linear(2, 1), [], 0, False
            self.optimizer = pw.optim.Adam(self.parameters())

        @pw.compile
        def step(self, x):
            self.optimizer.zero_grad()
            parts = []
            for each in x.unbind():
                parts.append(self.layer(each))
            loss = pw.stack(parts).square().mean()
            if self.is_verbose:
                print(n, self.history)
            loss.backward()
            for group in self.optimizer.param_groups:
                nn.utils.clip_grad_norm_(group["params"], 1.0)
            self.optimizer.step()
            return {"loss": loss}

    learner = Learner()
    for n in range(20):
        learner.history.append(learner.step(pw.randn(3, 2)))
        learner.steps += 1
        learner.optimizer.param_groups[0]["lr"] = 0.1 / (n + 1)
    assert learner.step.explain().replays == 19


@pytest.mark.parametrize("way", ["closure", "argument", "list"])
def test_an_old_model_is_let_go(device, way):
    def train(model, optimizer, x):
        optimizer.zero_grad()
        model.train()(x).sum().backward()
        optimizer.step()

    steps = {"closure": lambda x: train(model, optimizer, x), "list": lambda x: train(*both, x)}
    step, x, old, live = pw.compile(steps.get(way, train)), pw.ones(1, 64), [], []
    for _ in range(6):
        model = nn.Linear(64, 64)
        optimizer = pw.optim.Adam(model.parameters())
        both = [model, optimizer]
        for _ in range(10):
            step(model, optimizer, x) if way == "argument" else step(x)
        model.weight.numpy()
        gc.collect()
        assert not any(each() for each in old)
        old += map(weakref.ref, [model, model.weight, optimizer])
        live.append(pw.stats().live_bytes)
    assert live[-1] == live[1] and step.explain().replays == 54


@pytest.mark.parametrize("changing", ["variable", "argument", "shape"])
def test_what_keeps_changing_is_seldom_recorded(changing):
    function = pw.compile(lambda x, factor: x.sum() * factor * scale)
    for n in range(1, 301):
        size, factor, scale = (n if changing == each else 1 for each in ("shape", "argument", "variable"))
        assert function(pw.ones(size), factor).item() == n
    assert function.explain().recordings <= 8
    for _ in range(300):
        function(pw.ones(size), factor)
    assert function.explain().replays > 50  # now that it has settled


def test_recurring_values_and_state_made_on_first_use_replay():
    made = {}

    @pw.compile
    def function(x):
        if len(made) < 2:
            made[len(made)] = pw.ones(1)
        return x * made[0] * flag

    for flag in [True, False] * 10:
        assert function(pw.ones(1)).item() == flag
    assert (function.explain().recordings, function.explain().replays) == (4, 16)


def test_the_reasons_name_the_variable_or_the_line():
    settings, calls = types.SimpleNamespace(beta=0), []
    annealed = pw.compile(lambda x: x * settings.beta)
    counting, reading = pw.compile(lambda x: calls.append(1)), pw.compile(lambda x: x.item())
    line = sys._getframe().f_lineno - 1
    for settings.beta in range(6):
        for each in (annealed, counting, reading):
            each(pw.ones(1))
    assert annealed.explain().reasons == {"it is the first call": 1, "`settings.beta` changed": 5}
    assert counting.explain().reasons == {"it changes `calls`": 6}
    assert str(reading.explain()).splitlines() == [
        "calls: 0 replayed, 4 recorded, 2 uncompiled",
        f"     6  it reads a tensor's value (test_compile_reads.py, line {line})",
    ]


def test_a_debugger_or_coverage_tool_still_sees_each_line():
    def function(x):
        y = x + 1
        return y * 2

    def trace(frame, event, argument):
        if frame.f_code is function.__code__ and event == "line":
            lines.append(frame.f_lineno - frame.f_code.co_firstlineno)
        return trace

    lines, compiled, before = [], pw.compile(function), sys.gettrace()
    sys.settrace(trace)
    try:
        found = [compiled(pw.ones(1)).item() for _ in range(2)]
        assert sys.gettrace() is trace
    finally:
        sys.settrace(before)
    assert (found, lines, compiled.explain().replays) == ([4, 4], [1, 2], 1)
