"""Gradients of gradients in whole programs, and the errors where a term would go missing."""

import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.autograd.function import once_differentiable
from pytensor_wgpu.core.dispatch import alias, emit
from pytensor_wgpu.core.ops.pointwise import pointwise
from pytensor_wgpu.core.tape import track
from pytensor_wgpu.utils.checkpoint import checkpoint, checkpoint_sequential

from .twins import agree, assert_same, draw, filled


def slope(lib, y, x):
    return lib.autograd.grad(y, x, lib.ones_like(y), create_graph=True)[0]


def burgers(lib, wrap=lambda step: step):
    nn = lib.nn
    net = filled(lib, nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)))
    optimizer, calls = lib.optim.SGD(net.parameters(), 0.01), []

    @wrap
    def step(points):
        x = points.detach().requires_grad_()
        u = net(x)
        u_x, u_t = slope(lib, u, x).unbind(1)
        loss = (u_t + u[:, 0] * u_x - 0.1 * slope(lib, u_x, x)[:, 0]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    for seed in range(3):
        calls.append(step(draw(lib, 16, 2, seed=seed, requires_grad=False)))
    return calls, list(net.parameters())


def test_a_physics_informed_network_trains():
    agree(burgers)


@pytest.mark.parametrize("device", ["cpu", "webgpu-software"], indirect=True)
def test_its_step_is_one_compiled_graph(device):
    assert_same(burgers(pw, lambda step: pw.compile(step, fullgraph=True)), burgers(torch))


def written(lib, x):
    y = x.exp() * 1
    row = y[1]
    y[:, ::2].mul_(x[:, :2].sin())
    y[0, 1] = x.prod()
    return y * row


DEEP = {
    "writes": written,
    "norms": lambda lib, x: (
        lib.nn.functional.gelu(x).softmax(0) * lib.nn.functional.rms_norm(x, (4,), x[0], 0.1)
    ),
    "layer_norm": lambda lib, x: lib.nn.functional.layer_norm(x, (4,), x[0], x[1]),
    "conv": lambda lib, x: lib.nn.functional.conv1d(x[None], x[None, :, :2], stride=2, padding=1).sin(),
    "attention": lambda lib, x: lib.nn.functional.scaled_dot_product_attention(
        x, x.sin(), x * 2, is_causal=True
    ),
    "loss": lambda lib, x: lib.nn.functional.cross_entropy(x, lib.tensor([0, 3, -100])),
    "lstm": lambda lib, x: filled(lib, lib.nn.LSTMCell(4, 2))(x)[0],
}


@pytest.mark.parametrize("name", DEEP)
def test_fourth_derivatives(name):
    def formula(lib, x):  # PyTorch's own layer_norm loses terms from the third derivative on
        return (x - x.mean(1, True)) * (x.var(1, False, True) + 1e-5).rsqrt() * x[0] + x[1]

    def program(lib):
        x = draw(lib, 3, 4)
        found = [(formula if name == "layer_norm" and lib is torch else DEEP[name])(lib, x)]
        for order in range(4):
            found.append(slope(lib, found[-1] * draw(lib, *found[-1].shape, seed=order + 1), x))
        return found

    agree(program)


def test_backward_can_leave_a_differentiable_grad():
    def program(lib):
        x = draw(lib, 3)
        hidden = x.sin()
        hidden.retain_grad()
        hidden.register_hook(lambda g: g * g)
        for _ in range(2):
            (hidden**3).sum().backward(create_graph=True)
        with lib.no_grad():
            inside = lib.autograd.grad(hidden, x, x, create_graph=True)
        return x.grad, hidden.grad, inside, lib.autograd.grad(x.grad.sum(), x)

    agree(program)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "hardtanh"])
def test_a_piecewise_linear_network_has_zero_curvature(name):
    x = draw(pw, 4)
    assert slope(pw, slope(pw, getattr(F, name)(x), x), x).tolist() == [0] * 4


def test_checkpoints_keep_every_term():
    def run(outer, inner):
        pw.manual_seed(1)
        x, w = draw(pw, 3, 4), draw(pw, 4, seed=1)
        y = outer(lambda x: inner(lambda h: F.dropout(h * w).tanh(), x.exp()).softmax(0) ** 2, x)
        return [each.tolist() for each in pw.autograd.grad(slope(pw, y, x).square().sum(), [x, w])]

    def call(function, x):
        return function(x)

    assert run(checkpoint, checkpoint) == run(checkpoint, call) == run(call, call)


def test_checkpoint_sequential_moves_buffers_once():
    def run(call):
        layers = [pw.nn.Linear(4, 4), pw.nn.BatchNorm1d(4), pw.nn.Tanh(), pw.nn.Linear(4, 2), pw.nn.Tanh()]
        net = filled(pw, pw.nn.Sequential(*layers))
        call(net, draw(pw, 3, 4)).sum().backward()
        return [each.tolist() for each in (net[0].weight.grad, *net.buffers())]

    assert run(lambda net, x: checkpoint_sequential(net, 2, x, use_reentrant=False)) == run(
        lambda net, x: net(x)
    )


def test_gradgradcheck_passes_fused_ops_and_finds_a_missing_term():
    class Square(pw.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = 2 * x
            return x * x

        @staticmethod
        def backward(ctx, g):
            return g * ctx.slope

    def fused(x, w):
        attended = F.scaled_dot_product_attention(x, w, w, pw.tensor([[True], [False]]), dropout_p=0.3)
        return attended, F.linear_cross_entropy(x, w, pw.tensor([1, 0])), F.rotary_embedding(x).square()

    assert pw.autograd.gradgradcheck(fused, [draw(pw, 2, 2), draw(pw, 2, 2, seed=1)])
    x = draw(pw, 2).detach().double().requires_grad_()
    assert pw.gradcheck(Square.apply, x, fast_mode=True)
    assert not pw.autograd.gradgradcheck(Square.apply, x, raise_exception=False)


class Once(pw.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos()


def sine(derivative, saved=lambda x: x):
    return lambda x: track("sine", x.detach().sin(), (x, derivative, saved(x)))


@pytest.mark.parametrize(
    "function",
    [
        Once.apply,
        sine(lambda g, x: g * emit("cos", [x], (3,), x.dtype)),
        sine(lambda g, x: g * pointwise("add", [x[:1], x.detach() * 0], x.dtype)),
        sine(lambda g, cos: g * cos, lambda x: x.detach().cos()),
        lambda x: sine(lambda g, x: alias(g * x.cos()))(x) ** 2,
    ],
    ids=["declared", "primitive", "broadcast primitive", "untracked saved tensor", "untracked result"],
)
def test_a_rule_that_the_tape_cannot_follow_raises(function):
    x = draw(pw, 3)
    first = slope(pw, function(x) + x * x, x)
    with pytest.raises(pw.Error, match="no second derivative"):
        first.sum().backward()


def test_a_saved_graph_has_no_second_derivative(tmp_path):
    pw.save_graph(pw.nn.Sequential(pw.nn.Linear(2, 2), pw.nn.Tanh()), pw.ones(3, 2), tmp_path / "net")
    x = draw(pw, 3, 2)
    first = slope(pw, pw.load_graph(tmp_path / "net")(x), x)
    with pytest.raises(pw.Error, match="saved graph has no second derivative"):
        first.sum().backward()


def test_a_second_order_graph_is_freed_without_the_cycle_collector(no_collector):
    def work():
        x = draw(pw, 3, 4)
        y = sum(each(pw, x).sum() for each in DEEP.values()) + x.relu().tanh().sum()
        slope(pw, slope(pw, y, x), x).sum().backward()

    work()
    before = pw.stats().live_bytes
    work()
    assert pw.stats().live_bytes == before
