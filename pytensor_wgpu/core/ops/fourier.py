"""The discrete Fourier transform along one dimension, under `pw.fft` and `stft`.

It is one primitive. NumPy has a kernel for it; on WebGPU it is matrix products, one for each small factor.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ArgumentError, DTypeError
from ..dispatch import composed_form, emit
from ..pairs import as_real, from_pairs
from ..tape import track
from .checks import as_int, expect_choice
from .creation import from_array, iota
from .joining import pad, stack, unbind
from .pointwise import widened

if TYPE_CHECKING:
    from ..tensor import Tensor

_MAX_FACTOR = 32
_MAX_DIRECT, _MAX_DIRECT_PRIME = 64, 256  # lengths that take one product


def _dft(pairs: Tensor, inverse: bool) -> Tensor:
    """Of `(..., N, 2)`, with no scale in either direction. So each direction is the other's transpose."""
    out = emit("dft", [pairs], pairs._layout.shape, pairs.dtype, inverse=inverse)
    return track("dft", out, (pairs, lambda g: _dft(g, not inverse)))


def _roots(steps: Any, n: int, inverse: bool) -> np.ndarray:
    """`exp(∓2πi steps / n)`. Whole turns are taken off in integers, so long inputs lose no digits."""
    roots = np.exp((2j if inverse else -2j) * math.pi / n * (steps % n))
    return np.where(4 * steps % n == 0, roots.round(), roots)


def _constant(array: np.ndarray, like: Tensor) -> Tensor:
    return from_array(np.array(array, like.dtype.numpy, order="C"), like.dtype, like._storage.backend)


def _times(pairs: Tensor, factors: np.ndarray) -> Tensor:
    (a, b), c, d = unbind(pairs, -1), _constant(factors.real, pairs), _constant(factors.imag, pairs)
    return stack([a * c - b * d, a * d + b * c], -1)


@composed_form("dft")
def _by_products(pairs: Tensor, *, inverse: bool) -> Tensor:
    *batch, n, _ = pairs.shape
    places = np.arange(n, dtype=np.int64)
    factor = max(k for k in range(1, min(_MAX_FACTOR, 2 * math.isqrt(n)) + 1) if n % k == 0)
    if n <= (_MAX_DIRECT if factor > 1 else _MAX_DIRECT_PRIME):
        w = _roots(np.outer(places, places), n, inverse)
        blocks = np.array([[w.real, w.imag], [-w.imag, w.real]]).transpose(2, 0, 3, 1)
        matrix = _constant(blocks.reshape(2 * n, 2 * n), pairs)
        return (pairs.reshape(math.prod(batch), 2 * n) @ matrix).view(pairs.shape)
    if factor == 1:
        # Bluestein: since 2jk = j² + k² - (k - j)², the transform is a convolution, which any length can do.
        chirp, size = _roots(places * places, 2 * n, inverse), 1 << (2 * n - 2).bit_length()
        kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
        spectrum = _by_products(pad(_times(pairs, chirp), (0, 0, 0, size - n)), inverse=False)
        return _times(
            _by_products(_times(spectrum, np.fft.fft(kernel) / size), inverse=True)[..., :n, :], chirp
        )
    # Cooley-Tukey: transform the columns of a (factor, rest) grid, turn each element, and transform the rows.
    rest = n // factor
    columns = _by_products(pairs.reshape(math.prod(batch), factor, rest, 2).transpose(1, 2), inverse=inverse)
    turned = _times(columns.transpose(1, 2), _roots(np.outer(places[:factor], places[:rest]), n, inverse))
    return _by_products(turned, inverse=inverse).transpose(1, 2).reshape(pairs.shape)


def _rows(op: str, input: Tensor, length: Any, dim: int) -> tuple[Tensor, int]:
    """Pairs `(..., N, 2)` with `dim` as N, which `length` crops or pads; and that N."""
    n = input.shape[dim] if length is None else as_int(op, "the length", length)
    if n < 1:
        raise ArgumentError(f"{op}: a transform needs at least one point, got {n}")
    values = widened(as_real(input))
    if not input.is_complex():
        values = stack([values, values.new_zeros(()).expand(values.shape)], -1)
    return _resized(values.movedim(dim, -2), n), n


def _resized(rows: Tensor, n: int) -> Tensor:
    return rows if n == rows.shape[-2] else pad(rows, (0, 0, 0, n - rows.shape[-2]))


def _scaled(op: str, values: Tensor, n: int, norm: str | None, inverse: bool) -> Tensor:
    expect_choice(op, "norm", norm, (None, "backward", "forward", "ortho"))
    if norm == "ortho":
        return values * n**-0.5
    return values / n if (norm == "forward") != inverse else values


def _is_own_mirror(count: int, n: int, like: Tensor) -> Tensor:
    """Which of the first `count` frequencies are 0 or n / 2, as a column."""
    return (iota(count, like._storage.backend) * 2 % n == 0).unsqueeze(-1)


def transform(op: str, input: Tensor, n: Any, dim: int, norm: str | None, inverse: bool) -> Tensor:
    """From complex to complex numbers. Here and below, `dim` is not negative."""
    rows, n = _rows(op, input, n, dim)
    out = _dft(rows, inverse)
    if not input.is_complex():  # these are exactly real, and rounding must not turn their angle from π to -π
        out = out.masked_fill(_is_own_mirror(n, n, out) & (iota(2, out._storage.backend) == 1), 0.0)
    return from_pairs(_scaled(op, out, n, norm, inverse).movedim(-2, dim))


def real_transform(op: str, input: Tensor, n: Any, dim: int, norm: str | None, inverse: bool) -> Tensor:
    """From real numbers to the frequencies that are not negative."""
    if input.is_complex():
        raise DTypeError(f"{op}: expected a real tensor, got {input.dtype}")
    whole = transform(op, input, n, dim, norm, inverse)
    return whole.narrow(dim, 0, whole.shape[dim] // 2 + 1)


def hermitian_transform(op: str, input: Tensor, n: Any, dim: int, norm: str | None, inverse: bool) -> Tensor:
    """From the frequencies that are not negative to `n` real numbers."""
    n = 2 * (input.shape[dim] - 1) if n is None else as_int(op, "the length", n)
    rows, count = _rows(op, input, n // 2 + 1 if n > 0 else n, dim)
    # Each frequency and its mirror image add up to twice its real part.
    rows = _resized(rows.where(_is_own_mirror(count, n, rows), rows * 2), n)
    return _scaled(op, _dft(rows, inverse)[..., 0], n, norm, inverse).movedim(-1, dim).contiguous()
