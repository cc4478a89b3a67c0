"""Windows, and the short-time Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import get_default_dtype
from ..pairs import as_real, from_pairs, takes_complex
from ..tape import track
from .checks import as_dtype, as_int, expect_floats
from .creation import tensor
from .fourier import hermitian_transform, real_transform, transform
from .joining import pad
from .pointwise import require
from .views import overlap_add, windows

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window", "stft", "istft",
]  # fmt: skip


def _window(op: str, length: int, periodic: bool, shape: Callable[[Any], Any], options: Any) -> Tensor:
    """`shape` is a function on [-1, 1]."""
    length = as_int(op, "window_length", length, minimum=0)
    dtype = as_dtype(op, options.pop("dtype", None), get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{op}: expected a floating point dtype, got {dtype}")
    if length >= 2**31:
        raise ArgumentError(f"{op}: a window of {length} points is too long")
    values = shape(np.linspace(-1, 1, length + bool(periodic))[:length]) if length > 1 else np.ones(length)
    return tensor(values, dtype=dtype, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine of `window_length` points. A `periodic` window, as for `stft`, lacks its last point.

    The `options` are `dtype`, `device` and `requires_grad`.
    """
    return _window("hann_window", window_length, periodic, lambda x: (1 + np.cos(math.pi * x)) / 2, options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha - beta * cos(...)`, with `window_length`, `periodic` and the `options` of `hann_window`."""
    a, b = float(alpha), float(beta)
    return _window("hamming_window", window_length, periodic, lambda x: a + b * np.cos(math.pi * x), options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A sum of two cosines, with `window_length`, `periodic` and the `options` of `hann_window`."""

    def shape(x: Any) -> Any:
        return 0.42 + 0.5 * np.cos(math.pi * x) + 0.08 * np.cos(2 * math.pi * x)

    return _window("blackman_window", window_length, periodic, shape, options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle, with `window_length`, `periodic` and the `options` of `hann_window`."""
    return _window("bartlett_window", window_length, periodic, lambda x: 1 - np.abs(x), options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Narrower for a larger `beta`, with `window_length`, `periodic` and the `options` of `hann_window`."""
    b = float(beta)
    return _window(
        "kaiser_window", window_length, periodic, lambda x: np.i0(b * np.sqrt(1 - x * x)) / np.i0(b), options
    )


def _framing(op: str, like: Tensor, n_fft: Any, hop: Any, width: Any, window: Any) -> tuple[int, int, Tensor]:
    """The length of a frame, the step between frames, and the window in the middle of a frame."""
    n_fft = as_int(op, "n_fft", n_fft, minimum=1)
    hop = as_int(op, "hop_length", n_fft // 4 if hop is None else hop, minimum=1)
    width = as_int(op, "win_length", n_fft if width is None else width, minimum=1)
    if width > n_fft or (window is not None and window.shape != (width,)):
        found = "" if window is None else f", got shape {window.shape}"
        raise ShapeError(
            f"{op}: the window must have win_length={width} points, at most n_fft={n_fft}{found}"
        )
    if window is not None and window.is_complex():
        raise DTypeError(f"{op}: the window must be real")
    window = as_real(like).new_ones(width) if window is None else window
    return n_fft, hop, pad(window, ((n_fft - width) // 2, (n_fft - width + 1) // 2))


@takes_complex
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The spectra `(..., frequencies, frames)` of a signal `(L,)` or `(B, L)`.

    Frames have `n_fft` points, lie `hop_length` apart, and are multiplied by a `window` of `win_length`.
    `center` pads both ends by half a frame, in `pad_mode`. `normalized` divides by the root of `n_fft`.
    `onesided`, the default for a real signal, leaves out the negative frequencies. Without `return_complex`,
    the result is pairs of real numbers.
    """
    signal, is_complex = as_real(input), input.is_complex()
    expect_floats("stft", signal)
    if input.ndim not in (1, 2):
        raise ShapeError(f"stft: expected a signal (L,) or (B, L), got shape {input.shape}")
    if return_complex is None and not is_complex:
        raise ArgumentError("stft: for a real signal, pass return_complex=True")
    if (n_fft > 2 * input.shape[-1] + 1 and pad_mode != "constant") or n_fft >= 2**31:
        raise ShapeError(f"stft: a frame of {n_fft} points does not fit shape {input.shape}")
    n_fft, hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    rows = signal.movedim(-1, 0) if is_complex else signal[None]  # (parts, ..., L)
    if center:
        rows = pad(rows, (n_fft // 2, n_fft // 2), pad_mode)
    if n_fft > rows.shape[-1]:
        raise ShapeError(f"stft: a frame of {n_fft} points does not fit shape {input.shape}")
    frames = windows(rows, rows.ndim - 1, n_fft, min(hop, rows.shape[-1])) * window
    frames = from_pairs(frames.movedim(0, -1)) if is_complex else frames[0]
    apply = real_transform if (not is_complex if onesided is None else onesided) else transform
    out = apply("stft", frames, None, frames.ndim - 1, "ortho" if normalized else None, False).mT
    return out if return_complex is None or return_complex else as_real(out)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """Adds up `(..., frames, n_fft)`, each `hop` after the last."""
    dim, (count, n_fft) = frames.ndim - 2, frames.shape[-2:]
    out = overlap_add(frames.detach(), dim, n_fft + hop * (count - 1), hop, 1).detach()
    return track("overlap_add", out, (frames, lambda g: windows(g, dim, n_fft, hop)))


@takes_complex
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to the input, cropped or padded to `length`.

    `n_fft`, `hop_length`, `win_length`, `window`, `center`, `normalized` and `onesided` are those of that
    `stft`. With `return_complex`, the signal is complex.
    """
    if not input.is_complex():
        raise DTypeError(f"istft: expected complex spectra, got {input.dtype}; see view_as_complex")
    if input.ndim not in (2, 3) or not input.numel():
        raise ShapeError(
            f"istft: expected (frequencies, frames) or a batch of those, got shape {input.shape}"
        )
    is_half = input.shape[-2] != n_fft if onesided is None else onesided
    if input.shape[-2] != (n_fft // 2 + 1 if is_half else n_fft) or (is_half and return_complex):
        raise ShapeError(f"istft: {input.shape[-2]} frequencies do not fit n_fft={n_fft} and these settings")
    n_fft, hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    if hop > (n_fft if win_length is None else win_length):
        raise ArgumentError(f"istft: a hop_length of {hop} leaves gaps between the windows")
    settings = n_fft, input.ndim - 1, "ortho" if normalized else None, True
    if return_complex:
        frames = as_real(transform("istft", input.mT, *settings)).movedim(-1, 0)
    else:
        frames = hermitian_transform("istft", input.mT, *settings)
    signal = _overlapped(frames * window, hop)
    envelope = _overlapped((window * window).expand(input.shape[-1], n_fft), hop)
    start = n_fft // 2 if center else 0
    size = len(envelope) - 2 * start if length is None else as_int("istft", "length", length, minimum=1)
    if not 0 < size < 2**31:
        raise ShapeError(f"istft: shape {input.shape} cannot give a signal of {size} points")
    signal, envelope = signal[..., start : start + size], envelope[start : start + size]
    is_covered = envelope.detach().abs().amin() >= 1e-11
    zero = require(is_covered, (~is_covered).int(), "istft: the windows add up to zero at some point")
    out = pad(signal / envelope + zero, (0, size - len(envelope)))
    return from_pairs(out.movedim(0, -1).contiguous()) if return_complex else out


class Methods:
    stft = stft
    istft = istft
