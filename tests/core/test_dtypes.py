"""Dtypes against PyTorch: promotion, float64, bfloat16, packed integers, the default dtype and autocast."""

import io
import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn
from pytensor_wgpu.compat.pytorch import dtypes as older
from pytensor_wgpu.ir.dtypes import ALL_DTYPES

REAL = [each for each in ALL_DTYPES if not each.is_complex]


def theirs(dtype):
    return getattr(torch, dtype.name)


@pytest.fixture
def default_dtype():
    yield pw.set_default_dtype
    pw.set_default_dtype(pw.float32)
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("default", [pw.float32, pw.float64, pw.bfloat16], ids=str)
def test_promotion_is_pytorchs(default_dtype, default):
    default_dtype(default)
    torch.set_default_dtype(theirs(default))
    tensors = [(pw.ones(n, dtype=t), torch.ones(n, dtype=theirs(t))) for t in REAL for n in [(), (2,)]]
    for (a, their_a), (b, their_b) in itertools.product(
        tensors, [*tensors, (2, 2), (0.5, 0.5), (True, True)]
    ):
        assert theirs(pw.result_type(a, b)) == theirs((a * b).dtype) == (their_a * their_b).dtype
        assert theirs((a / b).dtype) == (their_a / their_b).dtype
    for a, b in itertools.product(REAL, REAL):
        assert theirs(pw.promote_types(a, b)) == torch.promote_types(theirs(a), theirs(b))
        assert pw.can_cast(a, b) == torch.can_cast(theirs(a), theirs(b))


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_what_a_dtype_says_of_itself(dtype):
    x, their_x = pw.ones(3, dtype=dtype), torch.ones(3, dtype=theirs(dtype))
    for name in ("is_floating_point", "is_complex", "is_signed", "itemsize"):
        assert getattr(dtype, name) == getattr(their_x.dtype, name)
    assert (x.type(), x.nbytes, x.element_size()) == (their_x.type(), their_x.nbytes, their_x.element_size())
    assert pw.ones(3).type(x.type()).dtype is dtype
    made = getattr(pw, x.type().removeprefix("torch."))([1, 0], device="cpu")
    assert (made.dtype, made.tolist()) == (dtype, [1, 0])
    if dtype is not pw.bool:
        name = "finfo" if pw.is_floating_point(x) else "iinfo"
        for field, value in getattr(pw, name)(dtype)._asdict().items():
            assert value == getattr(getattr(torch, name)(their_x.dtype), field)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pw.iinfo(pw.float32), "use finfo"),
        (lambda: pw.finfo(pw.int8), "use iinfo"),
        (lambda: pw.set_default_dtype(pw.int32), "floating point"),
        (lambda: pw.promote_types(pw.int8, None), "expected a dtype"),
        (lambda: pw.ones(2).type("torch.Floats"), "expected a dtype"),
        (lambda: pw.ones(2) << 1, "integers"),
        (lambda: pw.ones(3).half().view(pw.int32), "no whole number"),
        (lambda: pw.tensor([200], dtype=pw.int8), "200 does not fit int8"),
        (lambda: pw.ones(2, dtype=pw.int8) // 256, "division by zero"),
        (lambda: pw.autocast(dtype=pw.float64), "bfloat16"),
        (lambda: pw.save_graph(lambda x: x.view(pw.int32), pw.ones(2), io.BytesIO()), "bits"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(pw.Error, match=message):
        call()


def test_arrays_keep_their_small_integers_but_not_float64():
    kinds = [pw.tensor(np.ones(2, kind)).dtype for kind in (np.int8, np.int16, np.uint16, np.float64)]
    assert kinds == [pw.int8, pw.int16, pw.int64, pw.float32]
    assert pw.tensor([pw.ones(()).double()]).dtype is pw.float64
    assert pw.tensor(0.1, dtype=pw.double).item() == 0.1
    assert pw.tensor(0.1, dtype=pw.double).float().item() == np.float32(0.1)


@pytest.mark.parametrize("dtype", [pw.uint8, pw.int8, pw.int16, pw.bfloat16], ids=str)
def test_memory_is_packed(device, dtype):
    before = pw.stats().live_bytes
    x = pw.tensor(np.arange(1001) % 100, dtype=dtype)
    assert pw.stats().live_bytes - before == x.nbytes == 1001 * theirs(dtype).itemsize
    assert x[3:6].tolist() == [3, 4, 5]


def test_threads_that_share_a_word_lose_no_write(family):
    expected = np.random.RandomState(0).randint(0, 256, (301, 103)).astype(np.uint8)
    x, order = pw.tensor(expected), np.random.RandomState(1).permutation(103)
    x[:, 1::3] += 200
    expected[:, 1::3] += 200
    x[:, pw.tensor(order)] = x.clone()
    expected[:, order] = expected.copy()
    assert_array_equal(x.T.contiguous().numpy(), expected.T)


def test_every_bfloat16_and_every_tie_rounds_as_in_pytorch(device):
    upper = np.arange(2**16, dtype=np.uint32) << 16
    floats = (upper[:, None] | np.array([0, 0x7FFF, 0x8000, 0x8001], np.uint32)).view(np.float32)
    expected = torch.tensor(floats).bfloat16().float().numpy()
    assert_array_equal(pw.tensor(floats).bfloat16().numpy(), expected)
    assert_array_equal(pw.tensor(floats, dtype=pw.bfloat16).numpy(), expected)


def test_fused_ops_round_each_bfloat16_result(device):
    x = np.random.RandomState(0).randn(2, 64).astype(np.float32)
    found, expected = (
        ((a + b) * b - a).float() for a, b in (lib.tensor(x).bfloat16() for lib in (pw, torch))
    )
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [pw.int32, pw.int64, pw.uint8], ids=str)
def test_shifts_by_every_count(dtype):
    values, counts = (
        np.array([[0], [1], [-1], [77], [-100]]).astype(dtype.numpy),
        np.arange(70, dtype=dtype.numpy),
    )
    x, n, their_x, their_n = (lib.tensor(each) for lib in (pw, torch) for each in (values, counts))
    assert [(x << n).tolist(), (x >> n).tolist()] == [
        (their_x << their_n).tolist(),
        (their_x >> their_n).tolist(),
    ]
    assert [(1 << n).tolist(), (99 >> n).tolist()] == [(1 << their_n).tolist(), (99 >> their_n).tolist()]


def test_a_view_as_another_dtype_refuses_a_write_once_it_is_stale():
    x = pw.ones(2)
    bits = x.view(pw.int32)
    x += 1
    with pytest.raises(pw.Error, match="view it again"):
        bits[0] = 0
    assert x.tolist() == [2, 2]


def network(lib):
    nn = lib.nn
    return nn.Sequential(
        nn.Conv1d(2, 4, 3, bias=False),
        nn.BatchNorm1d(4),
        nn.GELU(),
        nn.Upsample(8, mode="linear"),
        nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True, bias=False),
        nn.RMSNorm(8),
        nn.Flatten(),
        nn.Linear(32, 3),
    )


def trained(lib, model, optimizer):
    x = lib.tensor(np.random.RandomState(0).randn(6, 2, 7), dtype=lib.float64)
    for _ in range(3):
        optimizer.zero_grad()
        lib.nn.functional.cross_entropy(model(x), lib.arange(6) % 3, label_smoothing=0.1).backward()
        lib.nn.utils.clip_grad_value_(model.parameters(), 0.1)
        lib.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    return np.array(model.eval()(x).tolist())


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {}), ("RMSprop", {})])
def test_a_double_model_trains_with_all_its_digits(name, options):
    twin, model = network(torch).double(), network(pw).double()
    model.load_state_dict({key: x.numpy() for key, x in twin.state_dict().items()})
    found, expected = (
        trained(lib, each, getattr(lib.optim, name)(each.parameters(), 0.01, weight_decay=0.1, **options))
        for lib, each in [(pw, model), (torch, twin)]
    )
    assert_allclose(found, expected, rtol=0, atol=1e-11)


def test_float64_is_refused_on_webgpu_and_can_leave_it(webgpu):
    model, x = nn.Linear(2, 2), pw.ones(2, requires_grad=True)
    for call in (model.double, x.double, lambda: pw.zeros(2, dtype=pw.double), lambda: pw.DoubleTensor([1])):
        with pytest.raises(pw.Error, match=r"WebGPU has no float64.*'cpu'"):
            call()
    assert model.weight.dtype is pw.float32
    (x.to("cpu", pw.float64) * 3).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, x.grad.device) == ([3, 3], pw.float32, x.device)


def test_gradcheck_takes_a_function_that_calls_float():
    x, scale = pw.randn(3, requires_grad=True), pw.randn((), requires_grad=True)
    assert pw.gradcheck(lambda x, scale: x.float().sin() + pw.ones(3) * scale, (x, scale))


@pytest.mark.parametrize("dtype", [pw.float64, pw.float16, pw.bfloat16], ids=str)
def test_factories_and_layers_follow_the_default_dtype(default_dtype, dtype):
    make = pw.compile(lambda: pw.ones(2))
    make()
    default_dtype(dtype)
    made = [make(), pw.tensor([0.1]), pw.Tensor(2), pw.randn(2), pw.eye(2), pw.linspace(0, 1, 3)]
    made += [pw.arange(0.0, 1.0), pw.arange(2).sinh(), network(pw)(pw.rand(2, 2, 7))]
    assert {each.dtype for each in made} == {pw.get_default_dtype()} == {dtype}
    assert pw.tensor(np.ones(2, np.float32)).dtype is pw.float32
    assert pw.tensor(np.ones(2)).dtype is (pw.float64 if dtype is pw.float64 else pw.float32)


def test_the_older_spellings(default_dtype):
    older.set_default_tensor_type("torch.DoubleTensor")
    assert pw.get_default_dtype() is pw.float64
    older.set_default_tensor_type(pw.FloatTensor)
    assert pw.get_default_dtype() is pw.float32
    assert (older.get_autocast_cpu_dtype(), older.get_autocast_gpu_dtype()) == (pw.bfloat16, pw.float16)
    assert pw.autocast("cpu")(older.is_autocast_cpu_enabled)() and not older.is_autocast_cpu_enabled()


@pytest.mark.parametrize("device", ["cpu", "webgpu-software"], indirect=True)
def test_bfloat16_autocast_keeps_large_numbers_and_float32_weights(device):
    layer, x = nn.Linear(8, 4), pw.randn(4, 8) * 1e6
    forward = pw.compile(lambda x: layer(x))
    with pw.autocast():
        assert not forward(x).isfinite().all()
    with pw.autocast("cpu", cache_enabled=False):
        assert (pw.is_autocast_enabled("cpu"), pw.get_autocast_dtype("cpu")) == (True, pw.bfloat16)
        replayed, y = forward(x), layer(x)
    y.sum().backward()
    assert (replayed.dtype, y.dtype, layer.weight.grad.dtype) == (pw.bfloat16, pw.bfloat16, pw.float32)
    assert_allclose(y.numpy(), layer(x).numpy(), rtol=2**-8)
    assert not pw.is_autocast_enabled("cpu")


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "webgpu-software"], indirect=True)
def test_a_bfloat16_model_learns(device):
    model, x, labels = network(pw).bfloat16(), pw.randn(6, 2, 7).bfloat16(), pw.arange(6) % 3
    optimizer, losses = pw.optim.AdamW(model.parameters(), 0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(model(x), labels))
        losses[-1].backward()
        optimizer.step()
    assert {each.dtype for p in model.parameters() for each in (p, p.grad)} == {pw.bfloat16}
    assert losses[-1].item() < losses[0].item() / 10


@pytest.mark.parametrize(("cast_inputs", "dtype"), [(None, pw.bfloat16), (pw.float32, pw.float32)])
def test_a_function_chooses_its_autocast(cast_inputs, dtype):
    seen = []

    class Square(pw.autograd.Function):
        @staticmethod
        @pw.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @pw.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            seen.append((g.float() @ g.float()).dtype)
            return g

    x = pw.ones(2, 2, dtype=pw.bfloat16, requires_grad=True)
    with pw.autocast("cpu"):
        y = Square.apply(x)
    y.sum().backward()
    assert (y.dtype, seen, x.grad.dtype) == (dtype, [dtype], pw.bfloat16)


def test_files_keep_every_dtype(device):
    written = {
        each.name: torch.tensor([[0.1, 100.0, 3.0]], dtype=torch.float64).to(theirs(each)) for each in REAL
    }
    loaded, file = pw.load(io.BytesIO(safetensors.torch.save(written))), io.BytesIO()
    pw.save(loaded, file)
    if device == "webgpu":
        written["float64"] = written["float64"].float()
    for name, x in safetensors.torch.load(file.getvalue()).items():
        assert (theirs(loaded[name].dtype), x.dtype) == (written[name].dtype,) * 2
        assert x.tolist() == loaded[name].tolist() == written[name].tolist()
