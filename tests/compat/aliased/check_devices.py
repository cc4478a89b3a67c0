"""Where a program's tensors go, when the best device is WebGPU."""

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw


def test_cuda_and_the_accelerator_are_webgpu():
    x = torch.ones(2)
    assert x.device == "webgpu" and x.device.type in {"cuda"} and x.device.index == 0
    for device in ("cuda", "cuda:0", 0, torch.device("cuda", 0), torch.accelerator.current_accelerator()):
        assert x.cpu().to(device).device == x.device
    assert x.cpu().type(torch.cuda.FloatTensor).is_cuda and torch.cuda.LongTensor([1]).is_cuda
    with torch.device("cpu"):
        assert not torch.ones(2).is_cuda
    assert torch.ones(2).is_cuda


def test_what_pytorch_has_on_the_cpu_computes_together():
    unnamed, named = torch.arange(3.0).requires_grad_(), torch.ones(2, 3, device="cpu", requires_grad=True)
    product = torch.cat([named * unnamed, unnamed[None]]) @ unnamed
    assert product.device == "cpu" and product.tolist() == [5, 5, 5]
    product.sum().backward()
    assert unnamed.grad.is_cuda and unnamed.grad.tolist() == [0, 6, 12]
    assert named.grad.device == "cpu" and named.grad.tolist() == [[0, 1, 4]] * 2
    named.grad = torch.zeros(2, 3)
    named.grad[0] += unnamed.detach()
    assert named.grad.device == "cpu" and named.grad.sum() == 3


def test_a_model_on_the_cpu_trains_on_tensors_that_name_no_device():
    layer = torch.nn.Sequential(torch.nn.Embedding(4, 3), torch.nn.LayerNorm(3), torch.nn.Linear(3, 4))
    optimizer, ids = torch.optim.Adam(layer.cpu().parameters(), lr=0.1), torch.arange(4)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(ids), ids).backward()
        optimizer.step()
    assert layer(ids).argmax(1).tolist() == [0, 1, 2, 3]


def test_a_cpu_scalar_goes_to_the_gpu_also_in_a_compiled_function():
    rate = torch.tensor(0.0, device="cpu")
    scaled = torch.compile(lambda x: x * rate, fullgraph=True)
    for n in range(4):
        rate.fill_(n)
        result = scaled(torch.ones(2))
        assert result.is_cuda and result.tolist() == [n, n]


def test_two_devices_never_draw_the_same_numbers():
    def draws():
        torch.manual_seed(0)
        return torch.rand(4).tolist(), torch.rand(4, device="cpu").tolist()

    first = draws()
    assert first == draws() and not set(first[0]) & set(first[1])
    torch.manual_seed(0)
    with torch.random.fork_rng():
        torch.manual_seed(5)
        torch.rand(3)
    assert torch.rand(4).tolist() == first[0]


def test_float64_is_real_or_an_error():
    table = (1 + torch.full((3,), 1e-12, dtype=torch.float64)).cumprod(0) - 1
    assert table.dtype is torch.float64 and table[2].item() == pytest.approx(3e-12, rel=1e-3)
    assert table.float().is_cuda and table.to(torch.float32).is_cuda and not table.to("cpu").float().is_cuda
    for attempt in (
        torch.ones(2).double,
        table.cuda,
        lambda: torch.ones(2, dtype=torch.double, device="cuda"),
    ):
        with pytest.raises(pw.Error, match="float64"):
            attempt()
    assert torch.from_numpy(np.ones(2)).dtype is torch.float32
    assert torch.tensor(np.ones(2), device="cpu").dtype is torch.float64


def test_events_and_memory_counts_follow_the_work():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    large = torch.ones(2**20) * 2
    end.record()
    assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated() >= large.nbytes
    peak = torch.cuda.max_memory_allocated()
    del large
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated() < peak


def test_kernels_are_found_although_dtypes_print_as_pytorchs():
    assert (torch.tensor([200, 3], dtype=torch.uint8) * 2).tolist() == [144, 6]
    bits = torch.tensor([1.0], dtype=torch.float16).view(torch.int16)
    assert bits.tolist() == [0x3C00] and (bits + 0x400).view(torch.float16).tolist() == [2]


def test_each_of_these_checks_starts_from_one_seed():
    assert torch.initial_seed() == 0
