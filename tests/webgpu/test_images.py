"""Pooling, batch norm and the images between convolutions: their values, and the bytes that they move."""

import random
from unittest import mock

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from benchmarks import gpu_family
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.scope import Scope
from pytensor_wgpu.backends.webgpu import lowering
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.core.devices import inside

from ..browser.dry_device import DryDevice

RELEASED_BYTES = 2_422e6  # outside the products of the same step, with no kernels for norms and pooling


@pytest.mark.parametrize("loop", ["plain", "compiled"])
def test_a_resnets_step_moves_few_bytes_outside_its_products(loop):
    with inside(Scope(WebGpuBackend(DryDevice([]), "gpu/large-tiles"))):
        step = gpu_family.resnet()
        pw.stats()
        with mock.patch.object(lowering, "with_shared_scratch", wraps=lowering.with_shared_scratch) as spy:
            gpu_family.planned(step) if loop == "compiled" else (step(), pw.stats())
    launches = [each for call in spy.call_args_list for each in call.args[0]]
    assert sum(each.shader.name == "batch_norm_sums" for each in launches) == 18
    assert gpu_family.bytes_outside_products(launches) <= RELEASED_BYTES / 2
    # What is left to copy is filters and the input.
    assert sum(each.nbytes for each in gpu_family.strided_copies(launches)) < 25e6


def both_passes(lib, function, arrays):
    leaves = [lib.tensor(each, requires_grad=True) for each in arrays]
    results = function(lib.nn.functional, *leaves)
    tracked = [each for each in results if each.requires_grad]
    draw = np.random.default_rng(0).standard_normal
    lib.autograd.backward(tracked, [lib.tensor(draw(tuple(x.shape), np.float32)) for x in tracked])
    return [each.detach().numpy() for each in [*results, *(x.grad for x in leaves if x.grad is not None)]]


def kernels_that_match_pytorch(function, *arrays, tolerance=5e-5):
    with pw.profile() as profile:
        found = both_passes(pw, function, arrays)
    for ours, theirs in zip(found, both_passes(torch, function, arrays), strict=True):
        np.testing.assert_allclose(
            ours, theirs, atol=tolerance * abs(theirs[np.isfinite(theirs)]).max(initial=0)
        )
    return {each.name.split()[0] for each in profile.kernels()}


def normals(*shapes):
    draw = np.random.default_rng(1).standard_normal
    return [draw(shape, np.float32) / 2 for shape in shapes]


def test_padding_never_wins_a_window_and_the_last_nan_does(device):
    x = np.full((1, 4, 5, 5), -np.inf, np.float32)
    x[0, 1, 1, :2], x[0, 2, 2:4, 3] = np.nan, 7
    kernels_that_match_pytorch(lambda F, x: F.max_pool2d(x, 3, 2, 1, return_indices=True), x)


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean(family):
    (noise,) = normals((9, 4, 300))
    x, mean, variance = 4096 + noise, pw.zeros(4), pw.zeros(4)
    F.batch_norm(pw.tensor(x), mean, variance, training=True, momentum=1.0)
    np.testing.assert_allclose(mean.numpy(), x.mean((0, 2), np.float64), rtol=3e-7)
    np.testing.assert_allclose(variance.numpy(), x.var((0, 2), np.float64, ddof=1), rtol=1e-3)


def random_pooling(seed):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    kind = ("max", "max", "avg", "adaptive_avg", "adaptive_max")[seed % 5]
    sides = [draw.randint(4, 11) for _ in range(draw.choice([1, 2, 2]))]
    x = numbers.integers(-2, 3, (*draw.choice([(2, 4), (3,), (1, 3)]), *sides)).astype(np.float32)
    size = [draw.randint(1, 4) for _ in sides]
    stride = draw.choice([size, [draw.randint(1, 3) for _ in sides]])
    window = size, stride, [draw.randint(0, n // 2) for n in size]
    dilation = [draw.randint(1, 2) if 2 * n - 1 <= side else 1 for n, side in zip(size, sides, strict=True)]
    ceil_mode, counts_padding = draw.random() < 0.5, draw.random() < 0.5
    divisor = [draw.choice([None, -3])] * (len(sides) - 1)
    bins = [draw.randint(1, 12) for _ in sides]
    settings = {
        "max": (*window, dilation, ceil_mode, True),
        "avg": (*window, ceil_mode, counts_padding, *divisor),
        "adaptive_avg": (bins,),
        "adaptive_max": (bins, True),
    }[kind]

    def pooled(F, x):
        result = getattr(F, f"{kind}_pool{len(sides)}d")(x, *settings)
        return result if isinstance(result, tuple) else [result]

    return pooled, x


@pytest.mark.long
def test_any_pooling_gives_pytorchs_values_indices_and_gradients(device):
    used = set().union(*(kernels_that_match_pytorch(*random_pooling(seed)) for seed in range(25)))
    if device != "cpu":
        assert used >= {"max_pool_backward", "avg_pool_backward"} and not used & {"scatter", "overlap_add"}


@pytest.mark.long
def test_pooling_and_batch_norm_of_a_batch_in_several_buffers(family):
    def layers(F, x, weight, bias):
        pooled = F.max_pool2d(F.batch_norm(x, None, None, weight, bias, True), 3, 2, 1)
        return [pooled, F.adaptive_avg_pool2d(x, 4)]

    pw.set_device("webgpu", limits={"max-storage-buffer-binding-size": 4096})
    assert {"max_pool", "avg_pool_backward"} <= kernels_that_match_pytorch(
        layers, *normals((7, 4, 9, 9), 4, 4)
    )


@pytest.mark.long
def test_a_residual_block_keeps_its_images_inside_their_padding(family):
    def block(F, x, first, gain, shift, second, shortcut):
        hidden = F.batch_norm(F.conv2d(x, first, padding=1), None, None, gain, shift, True).relu()
        hidden = F.max_pool2d(hidden, 3, 2, 1)
        return [F.conv2d(hidden, second, stride=2, padding=1) + F.conv2d(hidden, shortcut, stride=2)]

    arrays = normals((3, 4, 13, 10), (8, 4, 3, 3), 8, 8, (8, 8, 3, 3), (8, 8, 1, 1))
    assert {"border", "batch_norm_sums", "max_pool"} <= kernels_that_match_pytorch(block, *arrays)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6))
def test_convolutions_with_other_padding_share_one_image(webgpu, seed):
    draw = random.Random(seed)
    sizes = [(draw.randint(1, 4), draw.randint(1, 4)) for _ in range(2)]
    windows = [([draw.randint(1, 3) for _ in size], [draw.randint(0, 2) for _ in size]) for size in sizes]

    def branches(F, x, first, bias, *others):
        hidden = F.max_pool2d(F.conv2d(x, first, bias).relu(), 2)
        return [F.conv2d(hidden, w, None, *window) for w, window in zip(others, windows, strict=True)]

    kernels_that_match_pytorch(
        branches, *normals((2, 3, 13, 16), (4, 3, 3, 3), 4, *((4, 4, *x) for x in sizes))
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "image, filters, stride, kernels",
    [
        ((4, 36, 16, 13), (20, 36, 3, 3), 1, {"convolution_runs"}),
        ((4, 3, 32, 31), (16, 3, 5, 5), 2, {"convolution_runs"}),
        ((9, 12, 18, 14), (24, 12, 3, 3), 1, {"convolution_runs", "filter_gradient_runs"}),
    ],
)
def test_a_run_of_windows_shares_its_loads(monkeypatch, webgpu, image, filters, stride, kernels):
    def layer(F, x, weight, bias):
        return [F.avg_pool2d(F.conv2d(x.detach(), weight, bias, stride, filters[-1] // 2).tanh(), 2)]

    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "software/shared-rows")
    pw.set_device("webgpu")
    assert kernels <= kernels_that_match_pytorch(layer, *normals(image, filters, filters[0]))
