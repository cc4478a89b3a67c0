"""autocast and the loss scaler. float16 itself is in tests/ops/cases_half.py."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn, optim


def test_float16_takes_two_bytes_and_reads_back_from_any_offset(device):
    array = np.arange(15, dtype=np.float16).reshape(3, 5) / 8
    before = pw.stats().live_bytes
    x = pw.tensor(array)
    assert (x.dtype, pw.stats().live_bytes - before) == (pw.float16, 30)
    np.testing.assert_array_equal(x[1].numpy(), array[1], strict=True)
    np.testing.assert_array_equal(pw.compile(lambda row: row + row)(x[1]).numpy(), array[1] * 2, strict=True)


@pytest.mark.parametrize("wrap", [lambda function: function, pw.compile], ids=["plain", "compiled"])
def test_each_result_is_rounded_even_inside_a_fused_kernel(device, wrap):
    def results(x, ones):
        return (x + 1) - x, (x * 64 / 64).float(), (ones.T @ x).float() - 2048, (x + 1).float().sum(0)

    found = wrap(results)(pw.tensor([[2048.0], [1.0]]).half(), pw.ones(2, 1).half())
    assert [each.flatten().tolist() for each in found] == [[0, 1], [pw.inf, 1], [0], [2050]]


def test_promotion_is_pytorchs():
    half, single = pw.ones(2).half(), pw.ones(2)
    assert [(half * other).dtype for other in (2.5, pw.tensor(2.5), single.long(), single)] == [
        *[pw.float16] * 3,
        pw.float32,
    ]
    assert (half / 4 * pw.tensor(131072.0)).tolist() == [32768, 32768]  # the factor itself is past the range


def test_autocast_halves_activations_but_not_weights_sums_or_losses():
    layer, x = nn.Linear(4, 3), pw.randn(5, 4)
    with pw.autocast():
        hidden = layer(x)
        loss = F.cross_entropy(hidden, pw.zeros(5).long())
        assert {each.dtype for each in (hidden, x @ x.T, F.layer_norm(x, (4,)), hidden.relu())} == {
            pw.float16
        }
        assert {each.dtype for each in (loss, hidden.sum(), hidden.mean(), x + 1)} == {pw.float32}
        with pw.autocast(enabled=False):
            assert layer(x).dtype is pw.float32
        loss.backward()
    assert layer.weight.grad.dtype is pw.float32
    assert not pw.is_autocast_enabled()


def test_a_compiled_function_records_again_under_autocast():
    square = pw.compile(lambda x: x @ x)
    assert square(pw.eye(2)).dtype is pw.float32
    assert pw.autocast()(square)(pw.eye(2)).dtype is pw.float16


def training(optimizer_of, mixed, compiled, **scaling):
    pw.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer, scaler = optimizer_of(model.parameters()), pw.GradScaler(enabled=mixed, **scaling)

    def step(x, weight):
        optimizer.zero_grad()
        with pw.autocast(enabled=mixed):
            loss = F.mse_loss(model(x), x[:, :1]) * weight
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    return model, optimizer, scaler, pw.compile(step) if compiled else step


@pytest.mark.parametrize("compiled", [False, True])
def test_scaling_saves_gradients_that_float16_would_lose(compiled):
    weights = []
    for mixed in (False, True):
        model, _, _, step = training(lambda p: optim.SGD(p, lr=1e7), mixed, compiled)
        for _ in range(3):
            step(pw.randn(16, 4), pw.tensor(1e-8))
        weights.append(model[0].weight.numpy())
    np.testing.assert_allclose(*weights, atol=1e-3)
    pw.manual_seed(0)
    assert abs(weights[0] - nn.Linear(4, 8).weight.numpy()).max() > 0.02


@pytest.mark.parametrize("compiled", [False, True])
def test_an_overflowed_step_changes_nothing_but_the_scale(device, compiled):
    model, optimizer, scaler, step = training(optim.Adam, True, compiled, init_scale=1024, growth_interval=2)
    x = pw.randn(16, 4)

    def state():
        return [x.numpy() for p in model.parameters() for x in (p, *optimizer.state[p].values())]

    step(x, pw.tensor(1.0))
    before, readbacks = state(), pw.stats().readbacks
    step(x, pw.tensor(1e6))
    assert pw.stats().readbacks == readbacks
    np.testing.assert_equal(state(), before)
    scales = [scaler.get_scale()]
    for _ in range(2):
        step(x, pw.tensor(1.0))
        scales.append(scaler.get_scale())
    assert scales == [512, 512, 1024]
    assert optimizer.state[model[0].weight]["step"].item() == 3


@pytest.mark.parametrize("dtype", [pw.float16, pw.bfloat16], ids=str)
def test_a_formula_of_halves_rounds_once(dtype):
    a, b, c = (pw.rand(3, 200) + 0.1).to(dtype)
    for formula in (
        lambda a, b, c: a.lerp(b, 1e-3),
        lambda a, b, c: a.clone().lerp_(b, c),
        lambda a, b, c: a.clone().addcmul_(b, tensor2=c, value=0.3),
        lambda a, b, c: pw.addcdiv(a, b, c, value=-0.3),
        lambda a, b, c: a.sub(b, alpha=0.3),
        lambda a, b, c: pw.stack([a.hypot(b), a.logaddexp2(b), a.xlogy(b), a.ldexp(b)]),
    ):
        found = formula(a, b, c)
        assert found.dtype is dtype and found.equal(formula(a.float(), b.float(), c.float()).to(dtype))
    assert pw.functional.soft_margin_loss(a, pw.ones(200)).dtype is dtype


def test_a_scaler_is_saved_and_loaded():
    _, _, scaler, step = training(optim.Adam, True, False, init_scale=8)
    step(pw.randn(4, 4), pw.tensor(1.0))
    other = pw.GradScaler()
    other.load_state_dict(scaler.state_dict())
    assert other.state_dict() == pw.GradScaler(init_scale=8).state_dict() | {"_growth_tracker": 1}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pw.autocast(dtype=pw.int32), "must be pw.float16 or pw.bfloat16"),
        (lambda: pw.autocast(False), "did you mean enabled"),
        (lambda: pw.GradScaler(backoff_factor=2), "backoff_factor between"),
        (lambda: pw.GradScaler().update(), r"call step\(optimizer\) before"),
        (lambda: pw.GradScaler().step(optim.SGD(nn.Linear(1, 1).parameters())), "no scaled gradients"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake()


def test_infinity_becomes_the_largest_float16():
    assert pw.tensor([pw.inf, -pw.inf]).half().nan_to_num().tolist() == [65504, -65504]


def test_a_float16_range_may_have_more_steps_than_float16_counts():
    assert pw.arange(0, 100, 0.001, dtype=pw.float16)[-1].item() == 100


def test_draws_take_and_give_float16():
    weights = pw.full((4096,), 20.0).half()  # their total is past float16's range
    assert weights.multinomial(500, replacement=True).float().mean().item() == pytest.approx(2048, abs=300)
    assert F.gumbel_softmax(weights).dtype is pw.float16
    matrix = nn.init.orthogonal_(pw.zeros(3, 3).half()).numpy()
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=2e-3)


def test_clipping_takes_float16_gradients_whose_squares_overflow():
    param = nn.Parameter(pw.ones(2).half())
    param.grad = pw.tensor([300.0, 400.0]).half()
    assert nn.utils.clip_grad_norm_(param, 5).item() == 500
    assert param.grad.tolist() == [3, 4]
