"""Small runs of what users will run, which an adapter must compute as NumPy does before it is trusted.

They are written with tensors, so that they reach the kernels, fusions and bundles that a model does. Sizes
end in the middle of a tile. Each costs few shaders, since some compilers take seconds for one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from . import functional as F
from .autograd import grad
from .backends.checks import CHECKS, Check
from .core import Tensor
from .core.dispatch import readable
from .core.modes import autocast
from .core.ops.creation import tensor
from .core.ops.quantized import quantized_product
from .core.recording import writing_if
from .functional.cached_attention import cached_attention
from .ir.dtypes import float16, float32, int32
from .ir.quantization import Packing, pack
from .optim import AdamW

Computation = Callable[[], Sequence[Tensor]]
_WIDE = 2048  # elements that every adapter loads in fours
_NON_FINITE = [math.nan, math.inf, -math.inf, 1.5]


def _check(
    name: str, tolerance: float = 1e-3, is_basic: bool = False, uses_float16: bool = False
) -> Callable[[Computation], Computation]:
    def register(compute: Computation) -> Computation:
        CHECKS.append(Check(name, lambda: list(map(readable, compute())), tolerance, is_basic, uses_float16))
        return compute

    return register


def _noise(*shape: int) -> np.ndarray:
    """From -1 to 1, and different for each shape."""
    start = sum(n * place for place, n in enumerate(shape, 1))
    return np.sin(np.arange(start, start + math.prod(shape)) ** 2.0).astype(np.float32).reshape(shape)


def _floats(*shape: int, requires_grad: bool = False) -> Tensor:
    return tensor(_noise(*shape), dtype=float32, requires_grad=requires_grad)


def _with_gradients(out: Tensor, *inputs: Tensor) -> list[Tensor]:
    seed = tensor(_noise(out.numel()).reshape(out.shape), dtype=out.dtype)
    return [out, *grad(out, inputs, seed)]


@_check("matmul", is_basic=True)
def _matmul() -> list[Tensor]:
    return [_floats(19, 301) @ _floats(301, 13)]


@_check("sum", is_basic=True)
def _sum() -> list[Tensor]:
    return [_floats(19, 301).sum(1)]


@_check("softmax", is_basic=True)
def _softmax() -> list[Tensor]:
    return [_floats(19, 301).softmax(1)]


@_check("tanh", is_basic=True)
def _tanh() -> list[Tensor]:
    return [tensor(np.resize([-1000, -20, -1, 0, 0.5, 20, 100, math.nan], _WIDE), dtype=float32).tanh()]


@_check("remainder", is_basic=True)
def _remainder() -> list[Tensor]:
    return [tensor([-1, 7, -7, 1643784174], dtype=int32) % tensor([768, -3, 3, 1000], dtype=int32)]


@_check("large matmul tiles")
def _large_tiles() -> list[Tensor]:
    """Enough matrices for each large tile to be chosen, in the layouts of a layer and its two gradients."""
    return [
        _floats(64, 132, 40) @ _floats(64, 68, 40).mT,
        _floats(128, 36, 40) @ _floats(128, 40, 132),
        _floats(256, 40, 60).mT @ _floats(256, 40, 44),
        _floats(128, 72, 20) @ _floats(128, 20, 28),
        _floats(128, 28, 20) @ _floats(128, 20, 72),
    ]


@_check("split-K matmul")
def _split_k() -> list[Tensor]:
    return [_floats(19, 4096) @ _floats(4096, 13)]


@_check("attention")
def _attention() -> list[Tensor]:
    q, k, v = (tensor(each, dtype=float32, requires_grad=True) for each in _noise(3, 1, 2, 75, 64))
    return _with_gradients(F.scaled_dot_product_attention(q, k, v, is_causal=True), q, k, v)


@_check("attention with a cache")
def _cached_attention() -> list[Tensor]:
    cache = _floats(2, 2, 96, 64)
    return [cached_attention(_floats(1, 8, 64), cache, tensor(70, dtype=int32), None, None), cache]


@_check("layer norm")
def _layer_norm() -> list[Tensor]:
    x = _floats(37, 388, requires_grad=True)
    weight, bias = (tensor(each, dtype=float32, requires_grad=True) for each in _noise(2, 388))
    return _with_gradients(F.layer_norm(x, (388,), weight, bias), x, weight, bias)


@_check("convolution")
def _convolution() -> list[Tensor]:
    x, weight = _floats(3, 8, 10, 12, requires_grad=True), _floats(20, 8, 3, 3, requires_grad=True)
    return _with_gradients(F.conv2d(x, weight, padding=1), x, weight)


@_check("batch norm")
def _batch_norm() -> list[Tensor]:
    """Between convolutions, where a model's images lie with their channels last and inside their padding."""
    filters = _floats(20, 8, 3, 3, requires_grad=True)
    weight, bias = (tensor(each, dtype=float32, requires_grad=True) for each in _noise(2, 20))
    x = F.batch_norm(F.conv2d(_floats(3, 8, 10, 12), filters, padding=1), None, None, weight, bias, True)
    return _with_gradients(F.conv2d(x, _floats(8, 20, 3, 3), padding=1), filters, weight, bias)


@_check("pooling")
def _pooling() -> list[Tensor]:
    x = _floats(3, 20, 10, 12, requires_grad=True)
    return [*_with_gradients(F.max_pool2d(x, 3, 2, 1), x), F.avg_pool2d(x, 2)]


@_check("quantised matvec")
def _quantised_matvec() -> list[Tensor]:
    x, weight, packings = _floats(1, 320), _noise(44, 320), (Packing(8, 320), Packing(4, 320))
    return [quantized_product(x, tensor(pack(weight, each)), each, True, float32) for each in packings]


@_check("float16", tolerance=2e-2, uses_float16=True)
def _float16() -> list[Tensor]:
    """Loss scaling needs an overflow to give infinity, and to be seen."""
    with autocast(dtype=float16):
        product = F.linear(_floats(68, 72), _floats(44, 72))
    halves = tensor(np.resize([*_NON_FINITE, 7e4, -7e4, -0.3, 1e-3], _WIDE), dtype=float32).half()
    return [product, halves, halves.isfinite()]


@_check("NaN and infinity")
def _non_finite() -> list[Tensor]:
    """Some come from memory and some from arithmetic, which a compiler with fast math takes for finite."""
    x = tensor(np.resize([*_NON_FINITE, 3e38, -1.0, 0.0, 100.0], _WIDE), dtype=float32)
    y = x * 2
    tests = [y.isnan(), y.isinf(), y.isfinite(), y == y, y < math.inf, y.log().isnan(), y.exp().isinf()]
    found = sum(each.int() * 2**bit for bit, each in enumerate(tests))
    rows = _noise(4, 301)
    rows[:, 170] = _NON_FINITE
    assert isinstance(found, Tensor)
    return [found, tensor(rows, dtype=float32).amax(1)]


def _stepped(last_gradient: float) -> list[Tensor]:
    """The weights after a step of AdamW, which is skipped unless all gradients are finite."""
    weights = [_floats(n, requires_grad=True) for n in (516, 260, 1028)]
    gradients = [_noise(1, len(each))[0] for each in weights]
    gradients[-1][-1] = last_gradient
    given = [tensor(each, dtype=float32) for each in gradients]
    for weight, gradient in zip(weights, given, strict=True):
        weight.grad = gradient
    with writing_if(given[-1].sum().isfinite()):
        AdamW(weights, lr=0.5).step()
    return weights


@_check("bundled updates")
def _bundles() -> list[Tensor]:
    return _stepped(1.0)


@_check("skipping a non-finite step")
def _skipped_step() -> list[Tensor]:
    return [*_stepped(math.nan), *_stepped(math.inf)]
