"""The options of `backward`, `grad` and `Function`, and the tools built on them, against PyTorch."""

import contextlib

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.compat.alias import names_of

from .twins import agree, draw, filled


def backward_options(lib):
    x, y = draw(lib, 3), draw(lib, 3, seed=1)
    hidden, seen = x * y, []
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
    hidden.sin().sum().backward(inputs=[x, hidden], retain_graph=True)
    first = hidden.grad.clone(), y.grad
    lib.autograd.backward([hidden.sum(), y.exp()], [None, x.detach()])
    return first, x.grad, y.grad, seen


def grad_options(lib):
    x, unused, grad = draw(lib, 3), draw(lib, 2), lib.autograd.grad
    return (
        grad(x.sin(), x, lib.eye(3), is_grads_batched=True),
        grad(x.sum(), iter([x, unused]), materialize_grads=True),
        grad(x.sum(), [x, unused], None, None, False, True, True),
    )


def writes_through_data(lib):
    w, x = draw(lib, 3), draw(lib, 3, seed=1)
    loss, before = (w * x).sum(), w._version
    w.data.clamp_(-0.2, 0.2)
    w.data[0] = 5
    w.data.view(3, 1)[1:].mul_(2)
    w.data -= 1
    loss.backward()
    with lib.no_grad():
        w.add_(1)
    return w.grad, x.grad, w._version - before


def functions(lib):
    class Cube(lib.autograd.Function):
        @staticmethod
        def forward(x, scale=2.0):
            return x**3 * scale, x.exp(), x + 1

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.scale = inputs[1]
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(inputs[0], output[1])

        @staticmethod
        def backward(ctx, g, h, unused):
            assert unused is None
            x, exp = ctx.saved_tensors
            return (0 if g is None else g * 3 * x * x * ctx.scale) + h * exp, None

    class ExpInPlace(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    class Scale(lib.autograd.Function):
        """Its backward runs a pass of its own, to a saved leaf, and leaves a sum to autograd."""

        @staticmethod
        def forward(ctx, x, w, b):
            ctx.save_for_backward(x, w)
            return x * w + b

        @staticmethod
        def backward(ctx, g):
            with lib.enable_grad():
                return None, lib.autograd.grad(ctx.saved_tensors[0] * w, ctx.saved_tensors[1], g)[0], g

    x, w, b = draw(lib, 3), draw(lib, 3, seed=1), draw(lib, 1)
    cube, exp, _ = Cube.apply(x)
    whole, part = x * 2, x * 3
    is_same = ExpInPlace.apply(whole) is whole
    ExpInPlace.apply(part[1:])
    (first,) = lib.autograd.grad((cube * exp + whole + part).sum(), x, create_graph=True)
    Scale.apply(x, w, b).sum().backward()
    return is_same, first, lib.autograd.grad(first.sum(), x), w.grad, b.grad


def functional(lib):
    tools, inputs = lib.autograd.functional, (draw(lib, 2, 3), draw(lib, 3, seed=1))
    v = tuple(each.detach() + 1 for each in inputs)

    def pair(x, y):
        return (x * y).sin(), y.exp().sum()

    def scalar(x, y):
        return (x @ y).tanh().sum()

    return [
        (
            tools.jacobian(pair, inputs, create)[0],
            tools.jacobian(lib.sin, inputs[1], create),
            tools.hessian(scalar, inputs, create),
            tools.vjp(scalar, inputs, None, create),
            tools.jvp(pair, inputs, v, create),
            tools.hvp(scalar, inputs, v, create),
            tools.vhp(scalar, inputs, v, create),
        )
        for create in (False, True)
    ]


def transforms(lib):
    func, nn = lib.func, lib.nn
    net = filled(lib, nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)))
    net[2].weight = net[0].weight
    params = {name: each.detach() * 2 for name, each in net.named_parameters()}
    x = draw(lib, 4, 3, requires_grad=False)

    def loss(params, x):
        y = func.functional_call(net, params, (x,))
        return y.square().sum(), y

    value, pull = func.vjp(lambda a, b: {"y": a * b.sin()}, x, x)
    stacked = func.stack_module_state([net, net])
    return (
        func.vmap(func.grad(loss, has_aux=True), in_dims=(None, 0))(params, x),
        func.grad_and_value(loss, (0, 1), True)(params, x),
        func.grad(func.grad(lib.sin))(x[0, 0]),
        func.grad(lambda x: net(x).sum())(x),
        func.jacrev(net)(x[0]),
        func.hessian(lambda x: (x**3).sum())(x[0]),
        func.jvp(lib.sin, (x,), (x,)),
        func.vmap(lambda a, b: (a * b["b"], a.sum()), (1, {"b": 0}), (1, 0))(x, {"b": x.T}),
        func.vmap(lambda *state: func.functional_call(net, state, x))(*stacked),
        (value, pull({"y": x}), net(x)),
    )


@pytest.mark.parametrize(
    "program", [backward_options, grad_options, writes_through_data, functions, functional, transforms]
)
def test_against_pytorch(program):
    agree(program)


def test_a_write_through_data_reaches_the_backward_pass_on_webgpu(webgpu):
    agree(writes_through_data)


def test_vmap_draws_as_it_is_told():
    def rows(randomness):
        return pw.func.vmap(pw.rand_like, randomness=randomness)(pw.ones(3, 2)).tolist()

    same, later = rows("same"), rows("same")
    assert same == [same[0]] * 3 != later
    assert len(set(map(tuple, rows("different")))) == 3
    with pytest.raises(pw.Error, match="randomness="):
        rows("error")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: pw.func.grad(pw.sin)(x), r"shape \(\)"),
        (lambda x: pw.func.grad(pw.sum, 1)(x), "argnums"),
        (lambda x: pw.func.vmap(pw.add)(x, x[:1]), "one size"),
        (lambda x: pw.func.vmap(pw.add, (0,))(x, x), "in_dims"),
        (lambda x: pw.func.functional_call(pw.nn.Linear(2, 2), {"bias": x}, x, strict=True), "weight"),
        (lambda x: pw.autograd.functional.vjp(pw.sin, x), "v must"),
        (lambda x: pw.autograd.functional.hessian(pw.sum, x, strict=True), "strict=False"),
        (lambda x: pw.autograd.grad(x.sum(), x, is_grads_batched=True), "batch dimension"),
        (lambda x: (x * 2).register_post_accumulate_grad_hook(print), "leaf"),
        (lambda x: pw.gradcheck(pw.sin, x, check_forward_ad=True), "check_forward_ad"),
    ],
)
def test_mistakes_explain_themselves(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake(draw(pw, 2))


def test_anomaly_detection_names_the_op_and_its_line():
    x = pw.zeros(2, requires_grad=True)
    with pw.autograd.detect_anomaly():
        root = x.exp().log().sqrt()
        loss = (root * 0).sum()
        with pytest.raises(pw.Error, match=r"(?s)of sqrt returned nan.*root = x.exp"):
            loss.backward()
    assert not pw.autograd.is_anomaly_enabled()
    (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()


def test_anomalies_are_found_in_a_function_that_was_compiled_before():
    @pw.compile
    def step(x):
        (x.detach().requires_grad_().sqrt() * 0).sum().backward()

    step(pw.zeros(2))
    with pw.autograd.set_detect_anomaly(True), pytest.raises(pw.Error, match="sqrt returned nan"):
        step(pw.zeros(2))


def test_transforms_replay_as_one_graph():
    net = pw.nn.Linear(2, 2)

    def per_example(x):
        params = {name: each.detach() * 2 for name, each in net.named_parameters()}
        slopes = pw.func.grad(lambda params, x: pw.func.functional_call(net, params, x).tanh().sum())
        return pw.func.vmap(slopes, (None, 0))(params, x)["weight"]

    compiled = pw.compile(per_example, fullgraph=True)
    for _ in range(3):
        x = pw.randn(3, 2)
        net.weight.data.add_(0.1)
        assert pw.allclose(compiled(x), per_example(x))


def test_the_graph_can_be_walked():
    x = draw(pw, 2)
    node = (x.sin() * x).grad_fn
    (sine, _), (leaf, _) = node.next_functions
    assert (node.name(), sine.name(), sine.next_functions) == ("MulBackward0", "SinBackward0", ((leaf, 0),))
    assert leaf.variable is x


def test_grad_modes_are_classes_and_pass_errors_into_generators():
    class quietly(pw.no_grad):
        def __init__(self, label):
            super().__init__()

    @contextlib.contextmanager
    @pw.no_grad()
    def forgiving(seen):
        try:
            yield
        except KeyError:
            seen.append(pw.is_grad_enabled())

    with forgiving(seen := []):
        raise KeyError
    with quietly("a"):
        seen.append(pw.is_grad_enabled())
    assert seen == [False, False] and isinstance(pw.no_grad().clone(), pw.no_grad)


def test_pytorchs_old_spellings():
    Variable, x = names_of("torch.autograd")["Variable"], draw(pw, 2) * 2
    assert isinstance(x, Variable) and not isinstance(1.0, Variable)
    assert not Variable(x).requires_grad and Variable(x, requires_grad=True).is_leaf
    profiler = names_of("torch.autograd.profiler")
    with (
        profiler["profile"](enabled=False),
        profiler["record_function"]("step"),
        pytest.raises(pw.Error, match="profile"),
    ):
        profiler["profile"]().__enter__()


def test_forward_mode_and_hooks_on_a_grad_fn_say_what_to_use():
    with pytest.raises(pw.Error, match=r"use func\.jvp"):
        pw.autograd.Function.jvp(None)
    with pytest.raises(pw.Error, match=r"use Tensor\.register_hook"):
        pw.ones(1, requires_grad=True).exp().grad_fn.register_hook(print)
