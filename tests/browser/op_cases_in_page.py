"""Runs in the browser: op cases on WebGPU, against the same cases on NumPy."""

import os
from functools import cache

import numpy as np

import pytensor_wgpu as pw
from pytensor_wgpu.backends.webgpu import shaders
from pytensor_wgpu.core.ops.sorting import keep_top
from pytensor_wgpu.functional.cached_attention import cached_attention
from pytensor_wgpu.models.quantization import load_weights

from ..ops.case import case, index, real
from ..ops.cases import all_cases
from ..ops.runner import faults, run


def in_textures(x, ids):
    table, layer = pw.nn.Embedding(9, 12, storage="texture"), pw.nn.Linear(12, 7, storage="texture")
    y = layer(table(ids) + x)
    y.square().sum().backward(retain_graph=True)
    pw.optim.AdamW([table.weight, layer.weight], lr=0.1).step()
    return y.detach(), table.weight.detach(), layer.weight.detach()


def with_small_weights(weights, storage):
    """A look-up, a product with one row and with several, and the input's gradient."""

    def compute(x, ids):
        random = np.random.RandomState(0)
        arrays = {"0.weight": (9, 72), "1.weight": (12, 72), "1.bias": (12,)}
        table, layer = load_weights(
            lambda: pw.nn.Sequential(
                pw.nn.Embedding(9, 72, storage=storage), pw.nn.Linear(72, 12, storage=storage)
            ),
            ((key, random.randn(*shape).astype(np.float32)) for key, shape in arrays.items()),
            weights,
        ).requires_grad_(False)
        return layer(table(ids) + x), layer(x[:1].detach())

    return compute


def in_bundles(x):
    model = pw.nn.Sequential(*(pw.nn.Linear(n, n + 1) for n in range(5, 9)))
    optimizer = pw.optim.AdamW(model.parameters(), lr=0.01)

    @pw.compile
    def step(x):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        pw.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()

    step(x.detach()), step(x.detach())
    with pw.no_grad():
        model[0].bias.add_(model[1].bias[:6])  # one buffer is both read and written
    return [each.detach() for each in model.parameters()]


def from_moving_slices(x):
    sums = []
    for start in range(3):
        sums.append(x[:, start].detach().sum())
        pw.stats()  # a plan for each turn, of which the later ones take the offset as a number
    return sums


def through_a_long_cache(qkv):
    """A prompt, a short one, and then one token, whose keys lie in several blocks."""
    cache, position = pw.zeros(1, 2, 2100, 8), pw.zeros((), dtype=pw.int32)
    spans = (0, 40), (40, 43), (43, 44)
    return [cached_attention(qkv[start:end], cache, position + start, None, None) for start, end in spans]


def between_convolutions(x, first, gain, second):
    """Large enough for runs of windows, with channels last from one convolution to the other."""
    F = pw.functional
    hidden = F.batch_norm(F.conv2d(x, first, padding=1), None, None, gain, training=True)
    return F.conv2d(F.avg_pool2d(F.max_pool2d(hidden.relu(), 2), 3, 1, 1), second, stride=2, padding=1)


cube = pw.custom_op(
    "cube",
    "fn element(index: u32) -> f32 { return scale * x(index) * x(index) * x(index); }",
    lambda x, scale: x.shape,
    lambda gradient, result, x, scale: 3 * scale * x * x * gradient,
    reference=lambda x, scale: scale * x**3,
)

# The op suite has only what PyTorch can do too.
OURS_ALONE = [
    case("textures", in_textures, real(5, 12), index(9, 5), compiles=False),
    *(
        case(
            f"{weights} in {storage}s",
            with_small_weights(weights, storage),
            real(5, 72),
            index(9, 5),
            compiles=False,
        )
        for weights in ("bfloat16", "int8", "int4")
        for storage in ("buffer", "texture")
    ),
    case("bundles", in_bundles, real(4, 5), compiles=False),
    case("moving slices", from_moving_slices, real(3, 5), compiles=False),
    case(
        "products/between convolutions",
        between_convolutions,
        *(real(4, 8, 16, 16).fixed, real(16, 8, 3, 3), real(16), real(4, 16, 3, 3)),
    ),
    case("custom", lambda x: cube(x, 0.5), real(3, 5)),
    case("long cache", through_a_long_cache, real(44, 4, 8).fixed, compiles=False),
    case("top-k", lambda x: keep_top(x, x.abs(), x.new_full((), 9)), real(2, 900).fixed),
]
CASES = all_cases(pw, pw.functional) | {each.name: each for each in OURS_ALONE}


@cache
def expected(name):
    pw.set_device("cpu")
    return {label: tensor.numpy() for label, tensor in run(CASES[name], pw).items()}


async def failures(kernels, trials):
    os.environ["PYTENSOR_WGPU_KERNELS"] = kernels
    found = []
    for name, mode in trials:
        right = expected(name)
        pw.set_device("webgpu", limits="spec")
        try:
            results = {label: await t.numpy_async() for label, t in run(CASES[name], pw, mode).items()}
            lines = faults(CASES[name], results, right)
        except pw.Error as error:
            lines = str(error).splitlines()[:3]
        found += [f"{name}, {mode}: {line}" for line in lines]
    return found


def templates_used():
    return sorted(name for _, name in shaders._templates().cache)
