"""The GPU family's tiles, at sizes that end inside one."""

from unittest import mock

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.webgpu import native
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend


@pytest.fixture
def gpu(monkeypatch, webgpu):
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "gpu")
    pw.set_device("webgpu", limits="spec")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def results_and_gradients(lib, function, arrays):
    leaves = [lib.tensor(each, requires_grad=True) for each in arrays]
    result = function(lib.nn.functional, *leaves)
    result.backward(lib.tensor(normal(*result.shape)))
    return [result.detach(), *(leaf.grad for leaf in leaves)]


def kernels_that_match_pytorch(function, *arrays):
    with pw.profile() as profile:
        found = [each.numpy() for each in results_and_gradients(pw, function, arrays)]
    for ours, theirs in zip(found, results_and_gradients(torch, function, arrays), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=2e-5 * float(theirs.abs().max()))
    return [each.name.split()[0] for each in profile.kernels()]


SLOW_HEADS = [(1, 1), (32, 32), (48, 20), (80, 80), (130, 256), (256, 256)]


@pytest.mark.parametrize(
    "width, values", [(7, 33), (64, 64), *(pytest.param(*x, marks=pytest.mark.long) for x in SLOW_HEADS)]
)
def test_attention_of_any_head_width(gpu, width, values):
    def causal(F, q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    arrays = normal(2, 131, width), normal(2, 141, width), normal(2, 141, values)
    assert {"attention_forward", "attention_backward"} <= set(kernels_that_match_pytorch(causal, *arrays))


def test_attention_with_a_bias_over_several_blocks(gpu):
    def biased(F, q, k, v, bias):
        return F.scaled_dot_product_attention(q, k, v, bias)

    arrays = normal(2, 70, 16), normal(2, 99, 16), normal(2, 99, 24), normal(2, 70, 99)
    assert "attention_backward" in kernels_that_match_pytorch(biased, *arrays)


def test_attention_pads_its_last_block_without_making_nan(gpu):
    q, k, v = normal(9, 8), normal(33, 8), normal(33, 4)
    v[-1, 0] = np.inf
    found = F.scaled_dot_product_attention(*map(pw.tensor, (q, k, v))).numpy()
    assert np.isposinf(found[:, 0]).all() and np.isfinite(found[:, 1:]).all()


def test_on_hardware_only_a_users_loops_are_bounded(webgpu, monkeypatch):
    adapter, found = native.adapters()[0]
    device = native.NativeDevice(adapter._replace(kind="GPU"), found, adapter.limits)
    pw.set_device(pw.device(WebGpuBackend(device, "gpu")))
    checked = mock.Mock(wraps=device._device.create_shader_module)
    monkeypatch.setattr(device._device, "create_shader_module", checked)
    x = normal(33, 20)
    np.testing.assert_allclose((pw.tensor(x) @ pw.tensor(x).T).numpy(), x @ x.T, atol=1e-4)
    assert not checked.called
    source = "fn element(index: u32) -> f32 { return 2.0 * x(index); }"
    doubled = pw.custom_op("doubled", source, shape=lambda x: x.shape)
    np.testing.assert_allclose(doubled(pw.tensor(x)).numpy(), 2 * x)
    assert checked.call_count == 1
    with pytest.raises(pw.Error, match="nonsense"):
        device.create_pipeline("nonsense", [])
