"""PyTorch code that counts on shared memory, on `Size`, on a default `dim` or on "cuda"."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn
from pytensor_wgpu.compat.pytorch import layers
from pytensor_wgpu.core.storage import _locks


@pytest.mark.parametrize(
    "read", [lambda w: w.data.numpy(), lambda w: w.detach()[0].numpy(), lambda w: np.asarray(w.detach().T)]
)
def test_a_write_through_numpy_raises_while_a_tensor_could_see_it(device, read):
    weight = nn.Linear(2, 2).weight
    with pytest.raises(ValueError, match="read-only"):
        read(weight)[:] = 0


def test_arrays_that_no_tensor_could_see_are_writable(device, no_collector):
    model, x = nn.Linear(2, 2), pw.ones(1, 2)
    arrays = [model(x).detach().numpy(), (x * 2).numpy(), np.array(x), np.asarray(x, np.float64)]
    assert [each.flags.writeable for each in arrays] == [True] * 4
    held = x.numpy()
    del x
    assert held.flags.writeable


def test_reading_a_tensor_again_and_again_keeps_nothing(no_collector):
    x, before = pw.ones(2), len(_locks)
    for _ in range(10):
        x.numpy()
    assert len(_locks) == before


def test_the_array_behind_a_parameter_is_read_only_while_that_lives(device, no_collector):
    array = np.ones(2, np.float32)
    batch = pw.from_numpy(array)
    array[:] = 2  # a buffer for batches can be filled again
    weight = nn.Parameter(pw.from_numpy(array))
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 0
    del weight
    array[0] = 0
    assert batch.tolist() == [1, 1]


def confusion(x, i, j):
    x[i][j] += 100
    x[j][i] += 100


def row_twice(x, i, j):
    row = x[i]
    row.mul_(2)
    row[1:].neg_()


def copies(x, i, j):
    x[:, i].contiguous().zero_()
    x[i].clone().zero_()
    x[i[None]].zero_()


WRITES = [
    confusion,
    row_twice,
    copies,
    lambda x, i, j: x[:, j].mul_(x[:, i].clone()),
    lambda x, i, j: x[i, :, j].zero_(),
    lambda x, i, j: x.transpose(0, 2)[i, j].add_(1),
    lambda x, i, j: x.__setitem__(i, x[i].__iadd__(x[j])),
    lambda x, i, j: x.unfold(1, 1, 2).mul_(3),
]


@pytest.mark.parametrize("mode", ["eager", "compiled", "no_grad"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_through_what_pytorch_views_reaches_the_source(device, write, mode):
    def outcome(lib):
        leaf = lib.arange(27.0).view(3, 3, 3).requires_grad_()

        def step(i, j):
            x = leaf * 1
            with lib.set_grad_enabled(mode != "no_grad"):
                write(x, i, j)
            (x * leaf.detach()).sum().backward()
            return x.detach()

        run = pw.compile(step) if lib is pw and mode == "compiled" else step
        return run(lib.tensor(1), lib.tensor(-1)).tolist(), leaf.grad.tolist()

    assert outcome(pw) == outcome(torch)


def test_a_write_that_cannot_reach_the_source_raises():
    x = pw.ones(3, 3)
    row = x[pw.tensor(0)]
    x += 1
    with pytest.raises(pw.Error, match=r"index with int\(i\)"):
        row[0] = 5
    with pytest.raises(pw.Error, match="windows overlap"):
        x.unfold(0, 2, 1)[0].zero_()
    assert x.unfold(0, 2, 1).contiguous().zero_().sum().item() == 0
    assert x.tolist() == [[2] * 3] * 3


def test_a_row_that_its_source_remembers_is_freed():
    x = pw.ones(2, 2, requires_grad=True) * 1
    row = x[pw.tensor(0)]
    x[1] = row * row
    storage = weakref.ref(x._storage)
    del x, row
    gc.collect()
    assert storage() is None


def test_what_is_made_from_a_size_is_a_size():
    shape = pw.ones(4, 2, 3).shape
    for made in (shape[1:], shape[:1] + (2,), (5,) + shape, shape * 2, 2 * shape[2:]):  # noqa: RUF005
        assert (pw.Tensor(made).shape, made.numel()) == (made, np.prod(made))
    assert (shape[-1], repr(shape[1:])) == (3, "(2, 3)")


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize(("name", "layer"), [("softmax", "Softmax"), ("log_softmax", "LogSoftmax")])
@pytest.mark.parametrize("rank", range(5))
def test_softmax_without_a_dim_is_pytorchs_or_raises(name, layer, rank):
    x = pw.randn([2] * rank)
    expected = getattr(torch.nn.functional, name)(torch.tensor(x.numpy()))
    np.testing.assert_allclose(getattr(nn, layer)()(x), expected, atol=1e-6)
    np.testing.assert_allclose(getattr(layers, name)(x), expected, atol=1e-6)  # as under the alias
    if rank < 3:
        np.testing.assert_allclose(getattr(F, name)(x), expected, atol=1e-6)
    else:
        with pytest.raises(ValueError, match=f"^{name}: give dim"):
            getattr(F, name)(x)


def test_cuda_is_webgpu_where_that_is_in_use(webgpu):
    here, x = pw.get_default_device(), pw.ones(2, device="cpu")
    assert (pw.cuda.is_available(), pw.cuda.device_count(), pw.cuda.current_device()) == (True, 1, 0)
    moved = [x.to("cuda"), x.to("cuda:0"), x.to(pw.device("cuda", 0)), x.pin_memory().cuda(), x.cuda(0)]
    assert all(each._storage.backend is here._backend and each.is_cuda for each in moved)
    assert nn.Linear(2, 2, device="cpu").cuda()(moved[0]).device == pw.device("cuda") == "webgpu"
    assert [here.type == name for name in ("cuda", "webgpu", "cpu")] == [True, True, False]
    assert (here.type != "cuda", x.device.type == "cuda", x.is_cuda) == (False, False, False)
    assert pw.cuda.get_device_name(0) == here.adapter
    assert 0 < pw.cuda.memory_allocated() <= pw.cuda.max_memory_allocated()
    with pytest.raises(pw.Error, match="only 'cuda:0'"):
        x.cuda(1)
    with pytest.raises(ValueError, match="expected a GPU"):
        x.cuda("cpu")


def test_cudas_functions_act_on_webgpu(webgpu):
    pw.cuda.manual_seed(3)
    first = pw.rand(3).tolist()
    pw.cuda.manual_seed_all(3)
    assert pw.rand(3).tolist() == first
    with pw.cuda.amp.autocast():
        assert (pw.ones(2, 2) @ pw.ones(2, 2)).dtype is pw.float16
    assert pw.cuda.amp.GradScaler(4.0).scale(pw.ones(())).item() == 4
    kept = pw.ones(2)[pw.tensor([5])]
    with pytest.raises(IndexError, match="index 5"):
        pw.cuda.synchronize()
    assert kept.shape == (1,)


def test_cuda_is_absent_on_numpy():
    assert (pw.cuda.is_available(), pw.cuda.device_count(), pw.cuda.memory_allocated()) == (False, 0, 0)
    pw.cuda.manual_seed(5)
    assert pw.Generator.initial_seed(pw.core.generator.default_generator()) == 0
    with pytest.raises(pw.Error, match="on NumPy here"):
        pw.cuda.synchronize()


def test_tensors_share_memory_as_in_pytorch(device):
    def outcome(lib):
        x, leaf = lib.zeros(4), lib.ones(2, requires_grad=True)
        lib.Tensor(x).add_(1)
        whole, part = copy.deepcopy([x, x[1:3]])
        part += 1
        lib.FloatTensor(lib.Tensor(leaf)).sum().backward()
        return x.tolist(), whole.tolist(), leaf.grad.tolist()

    assert outcome(pw) == outcome(torch)


@pytest.mark.parametrize("call", [lambda n: n.addcmul(n, n, value=0.5), lambda n: n.addmm(n, n, beta=0.5)])
def test_a_fraction_that_pytorch_would_cut_raises(call):
    with pytest.raises(ValueError, match="must be whole"):
        call(pw.arange(4).view(2, 2))
    with pytest.raises(ValueError, match=r"steps of 1\.5"):
        pw.arange(0, 5, 1.5, dtype=pw.long)


def test_autocast_overflows_only_where_pytorchs_would():
    x = pw.full((1, 1), 300.0)
    for device_type, square in [("cpu", 90_112), ("cuda", 90_000)]:  # in bfloat16, and with no GPU
        with pw.autocast(device_type):
            assert (x @ x).item() == square
    with pw.autocast():
        half = x.half()
        results = [half**2, (half / 20).exp(), (half / 20).expm1(), half.repeat(1, 2).cumprod(1)[0, 1]]
        results.append((half * 1e-8).reciprocal())
    assert all(65_504 < each.item() < np.inf for each in results)
