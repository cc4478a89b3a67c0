"""Discrete Fourier transforms, as in `torch.fft`: of any length, on the device, with gradients of any order.

`n` is the length to which the input is cropped or padded along `dim`, and `s` has one for each of several
dimensions. `norm` says which direction is divided by the length: "backward" (the default), "forward", or
"ortho" for both, by its root.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .core import Tensor
from .core.boundary import guard_ops
from .core.ops.checks import Dims, as_dim, as_dtype, as_int, as_ints
from .core.ops.creation import tensor
from .core.ops.fourier import hermitian_transform, real_transform, transform
from .core.pairs import takes_complex
from .errors import ArgumentError, DTypeError, ShapeError
from .ir.dtypes import get_default_dtype

__all__ = [
    "fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn",
    "rfftn", "irfftn", "fftshift", "ifftshift", "fftfreq", "rfftfreq",
]  # fmt: skip

Sizes = Sequence[int] | None


def _dims(op: str, input: Tensor, dim: Dims) -> list[int]:
    if not input.ndim:
        raise ShapeError(f"{op}: a tensor of shape () has no dimensions")
    listed = range(input.ndim) if dim is None else as_ints(op, [dim], "each dim")
    dims = [as_dim(op, input.real, each) for each in listed]
    if len(set(dims)) < len(dims):
        raise ArgumentError(f"{op}: dims {dim} name a dimension twice")
    return dims


def _steps(op: str, input: Tensor, s: Sizes, dim: Dims) -> list[tuple[int | None, int]]:
    """A length, or None, for each dimension to transform."""
    sizes = None if s is None else as_ints(op, [s])
    dims = _dims(op, input, tuple(range(-len(sizes), 0)) if dim is None and sizes is not None else dim)
    if not dims or (sizes is not None and len(sizes) != len(dims)):
        raise ArgumentError(f"{op}: expected one or more dims, and a size for each, got dim={dim} and s={s}")
    lengths = [None] * len(dims) if sizes is None else [None if n == -1 else n for n in sizes]
    return list(zip(lengths, dims, strict=True))


def _complex(op: str, input: Tensor, s: Sizes, dim: Dims, norm: str | None, inverse: bool) -> Tensor:
    for n, each in _steps(op, input, s, dim):
        input = transform(op, input, n, each, norm, inverse)
    return input.contiguous()


def _from_real(op: str, input: Tensor, s: Sizes, dim: Dims, norm: str | None, inverse: bool) -> Tensor:
    *others, last = _steps(op, input, s, dim)
    input = real_transform(op, input, *last, norm, inverse)
    for n, each in others:
        input = transform(op, input, n, each, norm, inverse)
    return input.contiguous()


def _to_real(op: str, input: Tensor, s: Sizes, dim: Dims, norm: str | None, inverse: bool) -> Tensor:
    *others, last = _steps(op, input, s, dim)
    for n, each in others:
        input = transform(op, input, n, each, norm, inverse)
    return hermitian_transform(op, input, *last, norm, inverse)


def _one(n: int | None) -> Sizes:
    return None if n is None else [n]


@takes_complex
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The transform along `dim`: `out[k] = sum(input[j] * exp(-2πi jk / n))`."""
    return _complex("fft", input, _one(n), dim, norm, inverse=False)


@takes_complex
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _complex("ifft", input, _one(n), dim, norm, inverse=True)


@takes_complex
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The `fft` of real numbers, without the negative frequencies: `n // 2 + 1` values."""
    return _from_real("rfft", input, _one(n), dim, norm, inverse=False)


@takes_complex
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. `n` is the length of the result, which by default is even."""
    return _to_real("irfft", input, _one(n), dim, norm, inverse=True)


@takes_complex
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The `fft`, which is real, of a Hermitian signal of length `n`, given its first half."""
    return _to_real("hfft", input, _one(n), dim, norm, inverse=False)


@takes_complex
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _from_real("ihfft", input, _one(n), dim, norm, inverse=True)


@takes_complex
def fft2(input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The `fft` over two dimensions."""
    return _complex("fft2", input, s, dim, norm, inverse=False)


@takes_complex
def ifft2(input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`."""
    return _complex("ifft2", input, s, dim, norm, inverse=True)


@takes_complex
def rfft2(input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The `fft2` of real numbers, without the negative frequencies of the last of `dim`."""
    return _from_real("rfft2", input, s, dim, norm, inverse=False)


@takes_complex
def irfft2(input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `rfft2`."""
    return _to_real("irfft2", input, s, dim, norm, inverse=True)


@takes_complex
def fftn(input: Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """The `fft` over several dimensions, by default all."""
    return _complex("fftn", input, s, dim, norm, inverse=False)


@takes_complex
def ifftn(input: Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _complex("ifftn", input, s, dim, norm, inverse=True)


@takes_complex
def rfftn(input: Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """The `fftn` of real numbers, without the negative frequencies of the last of `dim`."""
    return _from_real("rfftn", input, s, dim, norm, inverse=False)


@takes_complex
def irfftn(input: Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real("irfftn", input, s, dim, norm, inverse=True)


@takes_complex
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Rolls frequency 0 to the middle of each of `dim`, by default of all."""
    dims = _dims("fftshift", input, dim)
    return input.roll([input.shape[each] // 2 for each in dims], dims)


@takes_complex
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    dims = _dims("ifftshift", input, dim)
    return input.roll([-(input.shape[each] // 2) for each in dims], dims)


def _frequencies(op: str, cycles: np.ndarray, span: float, options: dict[str, Any]) -> Tensor:
    dtype = as_dtype(op, options.pop("dtype", None), get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{op}: expected a floating point dtype, got {dtype}")
    if not span:
        raise ArgumentError(f"{op}: the spacing d must not be 0")
    return tensor(cycles / span, dtype=dtype, **options)


def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that lie `d` apart.

    The `options` are `dtype`, `device` and `requires_grad`.
    """
    n = as_int("fftfreq", "n", n, minimum=1)
    return _frequencies("fftfreq", (np.arange(n) + n // 2) % n - n // 2, n * float(d), options)


def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each result of `rfft`, with the arguments of `fftfreq`."""
    n = as_int("rfftfreq", "n", n, minimum=1)
    return _frequencies("rfftfreq", np.arange(n // 2 + 1), n * float(d), options)


globals().update(guard_ops(globals(), __all__))
