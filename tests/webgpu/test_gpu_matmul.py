"""The GPU family's products: their tilings, their slabs, and how their terms are split."""

import itertools
import math
import re

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.backends.webgpu.device import BROWSER_LIMITS
from pytensor_wgpu.backends.webgpu.kernels import matmul
from pytensor_wgpu.backends.webgpu.kernels.matmul import MATMUL, Matmul, Sizes, Tiling
from pytensor_wgpu.backends.webgpu.lowering import split_reductions
from pytensor_wgpu.backends.webgpu.lowering.launches import drafted, launch
from pytensor_wgpu.backends.webgpu.target import Target
from pytensor_wgpu.backends.webgpu.tasks import Body, Call, Task
from pytensor_wgpu.ir.graph import Operand, Value
from pytensor_wgpu.ir.layout import Layout, dense

from .drivers import BENCHMARKS, drivers  # noqa: F401
from .test_gpu_kernels import kernels_that_match_pytorch, normal

TARGET = Target.of(BROWSER_LIMITS, {"shader-f16"}, "gpu/large-tiles")
LARGE = [Sizes(1, 4096, 4096, 64), Sizes(1, 4096, 32, 64), Sizes(1, 32, 4096, 64)]
EVERY_TILING = sorted({each for sizes in LARGE for each in matmul.tilings(sizes, TARGET)})


@pytest.fixture
def gpu(monkeypatch, webgpu):
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "gpu")
    pw.set_device("webgpu", limits="spec")


def use_tiling(monkeypatch, tiling):
    monkeypatch.setattr(matmul, "tiling_for", lambda *_: tiling)
    pw.set_device(pw.device(WebGpuBackend(pw.get_default_device()._backend.device, "gpu")))


def source_of(dtype, is_along, target=TARGET):
    shape = (256, 256, 256)
    a, b = ((256, 0, 1), (0, 256, 1)) if is_along else ((1, 0, 256), (0, 1, 256))
    strides = {"a": a, "b": b, "out0": (256, 1, 0)}
    operands = {name: Operand(Value(shape[:2], dtype), Layout(shape, x, 0)) for name, x in strides.items()}
    call = Call(MATMUL, shape, operands, frozenset(["out0"]), epilogue=Body((), (), (("out0", "result"),)))
    return launch(drafted(call, target), (), target).shader.source


def slab_accesses(source):
    """For each access to a slab in a shader, every thread's address and the bytes that it moves."""
    threads = int(re.search(r"workgroup_size\((\d+)\)", source)[1])
    names, slabs = {"local": np.arange(threads), "k": 0}, {}

    def value(text):
        return eval(re.sub(r"(\d)u", r"\1", text).replace("/", "//"), {}, names)

    for name, type in re.findall(r"var<workgroup> (\w+_slab): (.*);", source):
        width, bits = map(int, re.search(r"vec(\d)<f(\d+)>", type).groups())
        sizes = map(int, re.findall(r", (\d+)>", type.replace("DEPTH", str(matmul.SLAB_TERMS))))
        slabs[name] = list(itertools.accumulate(sizes, int.__mul__, initial=width * bits // 8))[-2::-1]
    for line in source[source.index("fn main") :].splitlines():
        if found := re.match(r" *let (x|y|place|[ab]_term|[ab]_lines) = (.*);", line):
            names[found[1]] = value(found[2])
        elif found := re.search(r"(\w+_slab)\[(.*?)\](?!\[)", line):
            strides, indices = slabs[found[1]], found[2].split("][")
            if "let" in line:  # a pair is read whole
                strides, indices = strides[:3], indices[:3]
            yield sum(value(x) * stride for x, stride in zip(indices, strides, strict=True)), strides[-1]


def worst_bank_conflict(source):
    """There are 32 banks of 4 bytes, which serve together as many threads as ask for 128 bytes."""
    worst = []
    for addresses, nbytes in slab_accesses(source):
        for together in addresses.reshape(-1, 128 // nbytes):
            words = np.unique(together[:, None] // 4 + np.arange(nbytes // 4))  # equal ones are broadcast
            worst.append(np.bincount(words % 32).max())
    return max(worst)


@pytest.mark.parametrize("tile", matmul.WORKGROUP_TILES)
def test_slabs_have_no_bank_conflicts(monkeypatch, tile):
    monkeypatch.setattr(matmul, "tiling_for", lambda *_: Tiling(tile, True))
    for dtype, is_along in itertools.product((pw.float32, pw.float16), (True, False)):
        source = source_of(dtype, is_along)
        assert worst_bank_conflict(source) == 1
        if is_along:
            without_gaps = re.sub(r"(\d+)>, DEPTH", lambda x: f"{int(x[1]) // 8 * 8}>, DEPTH", source)
            assert worst_bank_conflict(without_gaps) > 1


@pytest.mark.parametrize(
    "features, name, type",
    [({"shader-f16"}, "Apple M1", "f16"), ({"shader-f16"}, "NVIDIA GeForce", "f32"), ((), "Apple M1", "f32")],
)
def test_slabs_hold_halves_where_they_need_no_conversion(features, name, type):
    source = source_of(pw.float16, True, Target.of(BROWSER_LIMITS, features, "gpu/large-tiles", name=name))
    assert set(re.findall(r"_slab: .*<(f\d+)>", source)) == {type}


def test_products_of_halves_neither_overflow_nor_vanish(gpu):
    a, b = np.zeros((40, 36), np.float16), np.zeros((44, 36), np.float16)
    a[0, :3], b[0, :3] = (300, 300, 1), (300, -300, 7)
    a[1, 5], b[1, 5] = 2.0**-24, 2.0**14  # the least subnormal
    a[2, 8:], b[2, 8:] = 1, [2048] + [1] * 26 + [-2048]  # a float16 sum would lose the ones
    with pw.autocast("webgpu", pw.float16):
        found = (pw.tensor(a) @ pw.tensor(b).T).numpy()
    assert found.dtype == np.float16 and found.diagonal()[:3].tolist() == [7, 2.0**-10, 26]


@pytest.mark.long
def test_every_tiling_gives_the_same_bits(monkeypatch, webgpu):
    a, b, image, filters = normal(132, 36), normal(140, 36), normal(2, 4, 5, 7), normal(36, 4, 3, 2)
    odd_a, odd_b = normal(131, 19), normal(19, 137)
    odd_a[0, -1] = np.inf  # which padding must not turn into NaN
    results = []
    for tiling in EVERY_TILING:
        use_tiling(monkeypatch, tiling)
        products = [
            pw.tensor(a) @ pw.tensor(b).T,
            pw.tensor(a.T.copy()).T @ pw.tensor(b.T.copy()),
            F.conv2d(pw.tensor(image), pw.tensor(filters)),
        ]
        if tiling.prefetch:
            products.append(pw.tensor(odd_a) @ pw.tensor(odd_b))
        results.append([each.numpy() for each in products])
    convolved = torch.conv2d(torch.tensor(image), torch.tensor(filters)).numpy()
    first = max(results, key=len)
    for found, expected in zip(first, [a @ b.T, a @ b.T, convolved, odd_a @ odd_b], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    for tiling, result in zip(EVERY_TILING, results, strict=True):
        assert all(x.tobytes() == y.tobytes() for x, y in zip(result, first, strict=False)), tiling


def passes_of(rows, columns, *terms, style="large-tiles"):
    """The sizes of each product that a task becomes, and the most elements in any value that it makes."""
    shape, kernel = (rows, columns, *terms), Matmul(("row", "column", *["term"] * len(terms)))
    number = Operand(Value((1,), pw.float32), dense(()).expanded(shape))
    task = Task(kernel, shape, {"a": number, "b": number}, result=Value(shape[:2], pw.float32).whole())
    tasks = split_reductions.in_passes(task, TARGET._replace(style=style))
    products = [kernel._sizes(each.shape) for each in tasks if each.kernel is kernel]
    assert sum(x.matrices * x.terms for x in products) == math.prod(terms)
    return products, max(each.result.value.size for each in tasks)


@pytest.mark.parametrize(
    "shape, blocks",
    [
        ((4096, 1536, 384), 1),  # fills any card as it is
        ((4096, 384, 384), 1),  # too few terms to pay for the traffic
        ((4096, 384, 1536), 2),
        ((1536, 384, 4096), 4),
        ((384, 384, 4096), 16),
        ((64, 576, 32, 32, 32), 64),  # a filter's gradient
        ((256, 2304, 127, 4, 4), 4),  # at a prime batch size
    ],
)
def test_terms_are_split_to_fill_a_card_with_large_tiles(shape, blocks):
    products, _ = passes_of(*shape)
    assert products[0].matrices == blocks and matmul.tilings(products[0], TARGET)[0].sums == 64
    assert products == passes_of(*shape, style="small-tiles")[0]


@pytest.mark.parametrize(
    "shape", [(512, 4608, 256, 28, 28), (64, 576, 256, 224, 224), (64, 576, 1, 4000, 4000)]
)
def test_partial_products_take_bounded_memory(shape):
    assert passes_of(*shape)[1] <= 2 * split_reductions.MAX_PARTIALS


def test_an_update_runs_in_the_pass_that_adds_the_blocks(gpu):
    x, weight, gradient = normal(1024, 8), normal(12, 8), normal(1024, 12)
    parameter = pw.nn.Parameter(pw.tensor(weight))
    optimizer = pw.optim.SGD([parameter], lr=1e-3)
    with pw.profile() as profile:
        (pw.tensor(x) @ parameter.T).backward(pw.tensor(gradient))
        optimizer.step()
    np.testing.assert_allclose(parameter.detach().numpy(), weight - 1e-3 * gradient.T @ x, atol=1e-5)
    *_, product, last = (each.name for each in profile.kernels())
    assert product == "matmul_workgroup" and last.startswith("reduce (") and "mul" in last


@pytest.mark.long
@pytest.mark.parametrize(
    "image, filters, most_partials",
    [
        ((13, 3, 9, 11), (5, 3, 3, 3), 2**24),  # blocks of two images, and one left over
        ((2, 4, 37, 20), (8, 4, 2, 3), 2**24),  # blocks of rows of each image
        ((7, 4, 20, 20), (8, 4, 3, 3), 2**10),  # too many blocks for one pass
        ((1, 520, 3, 3), (4, 520, 3, 3), 2**24),  # blocks of channels of each tap
        ((2, 2, 3, 1, 5), (3, 2, 2, 1, 3), 2**24),  # a slab passes several dimensions at once
    ],
)
def test_convolutions_in_blocks(gpu, monkeypatch, image, filters, most_partials):
    monkeypatch.setattr(split_reductions, "MAX_PARTIALS", most_partials)

    def convolved(F, x, weight):
        return (F.conv2d if x.ndim == 4 else F.conv3d)(x, weight, padding=1)

    assert "matmul_workgroup" in kernels_that_match_pytorch(convolved, normal(*image), normal(*filters))


@pytest.mark.long
def test_a_convolutions_main_loop_is_nearly_a_matmuls(drivers, monkeypatch):  # noqa: F811
    monkeypatch.syspath_prepend(BENCHMARKS)
    from inner_loops import counts_on

    counts = counts_on("irisxe")
    assert {each.multiply_adds for each in counts.values()} == {1024}
    assert counts["matmul"].instructions < 1600
    for name in ("convolution", "input gradient", "filter gradient"):
        assert counts[name].instructions <= 1.2 * counts["matmul"].instructions
