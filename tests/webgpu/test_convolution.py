"""Compiled convolutions: what they skip, and that the order of their temporaries changes no value."""

import random

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn
from pytensor_wgpu.core.devices import inside, new_scope

# What may stand between two convolutions. Some read across planes or images, and so forbid channels last.
BETWEEN = [
    lambda x: F.max_pool2d(x.tanh(), 2),
    lambda x: F.avg_pool2d(x, 3, 2, 1),
    lambda x: F.batch_norm(x, None, None, training=True).sigmoid(),
    lambda x: F.group_norm(x, 2).sigmoid(),
    lambda x: x * x.mean((2, 3), keepdim=True),
    lambda x: x + x.flatten().flip(0).view(x.shape),
    lambda x: x + x.flatten(1).softmax(1).view(x.shape),
    lambda x: pw.cat([x[:, 2:], x[:, :2].sin()], 1),
    lambda x: x.flatten()[3 : 3 + x[:1].numel()].view(x[:1].shape) * x,
    lambda x: F.pad(x, (1, 0, 0, 2)).transpose(2, 3),
    lambda x: x @ x.mT / 8,
]


def on_both(function, *shapes):
    def results():
        pw.manual_seed(0)
        inputs = [(pw.randn(shape) / 3).requires_grad_() for shape in shapes]
        return [each.numpy() for each in pw.compile(function)(*inputs)]

    with inside(new_scope("cpu")):
        right = results()
    for ours, numpys in zip(results(), right, strict=True):
        np.testing.assert_allclose(ours, numpys, atol=1e-4 * abs(numpys).max())


@pytest.mark.parametrize("seed", range(len(BETWEEN)))
def test_two_convolutions_give_numpys_gradients(webgpu, seed):
    draw = random.Random(seed)
    groups, channels = draw.choice([1, 1, 2]), draw.choice([4, 8, 24])
    options = {"stride": (draw.randint(1, 3), draw.randint(1, 2)), "padding": draw.randint(0, 2)}

    def both_passes(x, first, bias, second):
        hidden = BETWEEN[seed](F.conv2d(x, first, bias, padding=1))
        loss = F.conv2d(hidden, second, groups=groups, **options).sin().sum()
        return pw.autograd.grad(loss, [x, first, second])

    image, kernel = (2, 3, draw.randint(6, 9), 8), (draw.randint(1, 3), 3)
    on_both(both_passes, image, (channels, 3, 3, 3), (channels,), (8, channels // groups, *kernel))


def test_pooling_between_convolutions_moves_four_channels_at_once(webgpu):
    def forward(x, first, second):
        return F.conv2d(F.max_pool2d(F.conv2d(x, first).relu(), 2), second)

    inputs = pw.randn(2, 3, 12, 12), pw.randn(8, 3, 3, 3), pw.randn(4, 8, 3, 3)
    with pw.profile() as profile:
        pw.compile(forward)(*inputs)
    (pooling,) = (each for each in profile.kernels() if each.name == "max_pool")
    assert "array<vec" in pooling.source and "array<f32>" not in pooling.source


@pytest.mark.parametrize("kernel, stride", [(4, 2), (3, 3)])
def test_a_strided_convolutions_gradient_multiplies_no_zeros(family, kernel, stride):
    def product_flops(function, *inputs):
        with pw.profile() as profile:
            result = function(*inputs, stride=stride)
        return result, sum(each.flops for each in profile.kernels() if "matmul" in each.name)

    weight = pw.randn(4, 4, kernel, kernel)
    out, forward = product_flops(F.conv2d, pw.randn(1, 4, 48, 48), weight)
    assert 0 < product_flops(F.conv_transpose2d, out, weight)[1] < 1.1 * forward


def block_of_mobilenet():
    layers = [nn.Conv2d(8, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU6()]
    layers += [nn.Conv2d(16, 16, 3, 1, 1, groups=16, bias=False), nn.BatchNorm2d(16), nn.Hardswish()]
    return nn.Sequential(*layers, nn.Conv2d(16, 8, 1, bias=False), nn.BatchNorm2d(8)).eval()


def test_a_block_of_mobilenet_passes_over_its_images_once_for_each_convolution(family):
    block, x = block_of_mobilenet(), pw.randn(2, 8, 6, 6)
    x.numpy()
    with pw.no_grad(), pw.profile() as profile:
        found = (x + block(x)).numpy()
    names = [each.name.partition(" ")[0].partition("_")[0] for each in profile.kernels()]
    per_channel = sum("norm_scale" in each.name for each in profile.kernels())
    assert per_channel == (0 if pw.get_default_device().kernels.startswith("gpu") else 3)
    assert sorted(names) == ["depthwise", *["elementwise"] * per_channel, "matmul", "matmul"]
    np.testing.assert_allclose(found, (x.cpu() + block.cpu()(x.cpu())).detach().numpy(), atol=1e-5)


@pytest.mark.long
def test_a_batch_in_several_buffers_keeps_the_depthwise_kernel(family):
    def both_passes(x, widen, filters):
        out = F.conv2d(F.conv2d(x, widen).tanh(), filters, stride=2, padding=1, groups=12)
        return out.detach(), *pw.autograd.grad(out.sin().sum(), [x, widen, filters])

    pw.set_device("webgpu", limits={"max-storage-buffer-binding-size": 8192})
    with pw.profile() as profile:
        on_both(both_passes, (7, 4, 9, 9), (12, 4, 1, 1), (12, 1, 3, 3))
    assert sum(each.name.startswith("depthwise") for each in profile.kernels()) >= 8
