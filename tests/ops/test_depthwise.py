"""Depthwise and 1 × 1 convolutions against PyTorch, on NumPy and in each style of kernels."""

import random
from functools import cache

import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.backends.cpu import convolution as on_numpy
from pytensor_wgpu.backends.webgpu.target import ALL_KERNELS
from tests.webgpu.test_kernel_styles import use

from .case import case, positive, real
from .runner import MODES, faults, run

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def cases(lib, F):
    def conv(x, w, **options):
        return getattr(F, f"conv{w.ndim - 2}d")(x, w, groups=x.shape[1] // w.shape[1], **options)

    def plain(name, image, filters, **options):
        return case(name, lambda x, w: conv(x, w, **options), real(*image), real(*filters))

    def channels_last(x, w):
        return conv(x.permute(0, 3, 1, 2), w, padding=1).permute(0, 2, 3, 1).tanh()

    def in_half(*tensors):
        x, w = (each.half() if lib is pw else each.half().float() for each in tensors)
        return conv(x, w, padding=1, stride=2).half().float()

    def constants(x, w):
        """Kernels get a tensor of ones as a number, and the gradient of a sum as one element."""
        return conv(lib.ones(2, 4, 5, 5), w, padding=1).sum() + conv(x, lib.ones(4, 1, 1, 1)).sum()

    def block(x, widen, w, narrow, mean, variance):
        hidden = F.hardswish(F.batch_norm(conv(conv(x, widen) / 4, w, padding=1), mean, variance))
        return x + conv(hidden * hidden.mean((2, 3), keepdim=True), narrow)

    filters = real(16, 8, 1, 1), real(16, 1, 3, 3), real(8, 16, 1, 1)
    found = [
        plain("uneven", (3, 3, 11, 10), (3, 1, 2, 7), stride=(3, 2), padding=(3, 0)),
        plain("dilated", (1, 2, 9, 12), (8, 1, 4, 2), dilation=(1, 3), padding="same"),
        plain("long", (3, 4, 3001), (4, 1, 9), padding=8),
        plain("wider-than-the-image", (2, 4, 1, 2), (4, 1, 5, 5), padding=2),
        plain("no-images", (0, 2, 4, 4), (2, 1, 3, 3)),
        plain("one-place", (1, 8, 1, 1), (6, 4, 1, 1)),
        case("channels-last", channels_last, real(2, 9, 8, 8, low=-0.5, high=0.5), real(8, 1, 3, 3)),
        case("half", in_half, real(2, 4, 7, 9), real(4, 1, 3, 3), rtol=4e-3),
        case("constants", constants, real(2, 4, 5, 5), real(4, 1, 3, 3)),
        case("block", block, real(2, 8, 8, 10), *filters, real(16).fixed, positive(16).fixed),
    ]
    return {each.name: each for each in found}


CASES = cases(pw, pw.functional)


def arrays(case, lib, mode="eager"):
    return {label: tensor.numpy() for label, tensor in run(case, lib, mode).items()}


@cache
def expected(name):
    return arrays(cases(torch, torch.nn.functional)[name], torch)


@pytest.mark.parametrize("name", CASES)
def test_on_numpy(name):
    for mode in MODES:
        assert faults(CASES[name], arrays(CASES[name], pw, mode), expected(name)) == []


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kernels", ALL_KERNELS)
def test_in_each_style(webgpu, kernels, name):
    use(kernels)
    assert faults(CASES[name], arrays(CASES[name], pw, "compiled"), expected(name)) == []


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry_on_numpy(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(on_numpy, "BLOCK", draw.choice([8, 500]))
    monkeypatch.setattr(on_numpy, "LARGE_IMAGE", draw.choice([1, 1024]))
    rank, groups, inputs, outputs = (draw.randint(1, n) for n in (3, 4, 2, 2))
    taps, stride, dilation = ([draw.randint(1, n) for _ in range(rank)] for n in (4, draw.choice([1, 3]), 2))
    padding = [draw.randint(0, 3) for _ in range(rank)]
    if seed % 4 == 0:
        taps, stride, padding = [1] * rank, 1, 0
    size = [d * (k - 1) + draw.randint(1, 7) for k, d in zip(taps, dilation, strict=True)]

    def with_library(F):
        return case(
            str(seed),
            lambda x, w: getattr(F, f"conv{rank}d")(x, w, None, stride, padding, dilation, groups),
            real(3, groups * inputs, *size),
            real(groups * outputs, inputs, *taps),
        )

    ours = with_library(pw.functional)
    assert faults(ours, arrays(ours, pw), arrays(with_library(torch.nn.functional), torch)) == []


def test_a_profile_on_numpy_counts_the_products_of_each_pass():
    x, w = pw.randn(2, 3, 6, 6, requires_grad=True), pw.randn(3, 1, 3, 3, requires_grad=True)
    with pw.profile() as profile:
        pw.functional.conv2d(x, w, groups=3).sum().backward()
    assert [each.flops for each in profile.kernels() if "conv" in each.name] == [2 * (2 * 3 * 4 * 4) * 9] * 3
