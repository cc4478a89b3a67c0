"""`autograd.Function` and `gradcheck`."""

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F


def function_of(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (pw.autograd.Function,), methods).apply


class ScaledPair(pw.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, scale):
        ctx.save_for_backward(x, y)
        ctx.scale, mask = scale, (x > 0).float()
        ctx.mark_non_differentiable(mask)
        return x * y * scale, x + y, mask

    @staticmethod
    def backward(ctx, by_product, by_sum, by_mask):
        x, y = ctx.saved_tensors
        by_y = by_product * x * ctx.scale + by_sum if ctx.needs_input_grad[1] else None
        return by_product * y * ctx.scale + by_sum, by_y, None


@pytest.mark.parametrize("wrap", [lambda step: step, pw.compile], ids=["eager", "compiled"])
def test_a_function_with_several_inputs_and_results(device, wrap):
    x, y = pw.tensor([1.0, -2.0], requires_grad=True), pw.tensor([3.0, 4.0])

    @wrap
    def step():
        product, _, mask = ScaledPair.apply(x, y, 10)
        assert not mask.requires_grad
        product.sum().backward()
        return product, mask

    assert [each.tolist() for each in step()] == [[30, -80], [1, 0]]
    assert (x.grad.tolist(), y.grad) == ([30, 40], None)


def test_a_function_may_return_its_input():
    x = pw.ones(2, requires_grad=True)
    function_of(lambda ctx, x: x, lambda ctx, g: -g)(x).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [-1, -1]


def test_a_gradient_takes_the_dtype_of_its_input():
    x = pw.tensor([-1.0, 1.0], requires_grad=True)
    function_of(lambda ctx, x: x.relu(), lambda ctx, g: x > 0)(x).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (pw.float32, [0, 1])


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "2 gradients for 1 inputs"),
        (lambda ctx, g: g[:1], r"shape \(2,\), got \(1,\)"),
        (lambda ctx, g: 1.0, "got float"),
    ],
)
def test_a_wrong_gradient_is_refused(backward, message):
    with pytest.raises(pw.Error, match=f"Custom.backward.*{message}"):
        function_of(lambda ctx, x: x * 2, backward)(pw.ones(2, requires_grad=True)).sum().backward()


def test_what_a_function_saves_is_checked_for_changes():
    x, y = pw.ones(2, requires_grad=True), pw.ones(2)
    product = ScaledPair.apply(x, y, 1)[0]
    y += 1
    with pytest.raises(pw.Error, match="ScaledPair saved"):
        product.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ScaledPair.apply(x, y, 3),
        lambda x, y: F.layer_norm(F.gelu(x @ y.T), (2,), y[0, :2]),
        lambda x, y: F.scaled_dot_product_attention(x, y, y, is_causal=True, dropout_p=0.2),
        lambda x, y: F.cross_entropy(F.dropout(x * y), pw.tensor([0, 2]), label_smoothing=0.1),
        lambda x, y: F.batch_norm(F.conv1d(x[None], y[:, :, None][:, :2]), None, None, training=True),
        lambda x, y: pw.cat([F.softplus(x), F.pad(y, (1, -1)).erf()]).cumsum(0).logsumexp(1),
    ],
)
def test_gradcheck_accepts_right_gradients(function):
    assert pw.gradcheck(function, [pw.randn(2, 3, requires_grad=True) for _ in range(2)])


def test_gradcheck_finds_an_error_of_one_percent_and_restores_its_inputs(device):
    x = pw.tensor([1.0, 2.0], requires_grad=True)
    wrong = function_of(lambda ctx, x: x * 2, lambda ctx, g: g * 2.02)
    assert not pw.gradcheck(wrong, [x], raise_exception=False)
    with pytest.raises(pw.Error, match=r"backward gives 2\.02 and finite differences give 2 "):
        pw.gradcheck(wrong, [x])
    assert (x.tolist(), x.dtype, x.device, x.requires_grad, x.grad) == (
        [1, 2],
        pw.float32,
        device,
        True,
        None,
    )
