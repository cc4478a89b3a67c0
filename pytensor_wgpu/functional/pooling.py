"""Changes of the resolution of signals and images: pooling, interpolation and rearranged pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ..core import Tensor
from ..core.dispatch import composed_form, emit, emit_many
from ..core.modes import in_float32
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, expect_choice, expect_floats
from ..core.ops.creation import arange
from ..core.ops.indexing import take_along
from ..core.ops.joining import pad
from ..core.tape import track
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import INT_MIN, iinfo, int32, int64, summed_as
from ..ir.layout import Shape, Window
from .convolution import PerDim, expect_channels_first, output_size, per_dim, slide, unslide

__all__ = [
    "max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "interpolate", "unfold", "pixel_shuffle",
]  # fmt: skip

OutputSize = int | Sequence[int | None] | None
MAX_FUSED_TAPS = 9

LINEAR_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}


def _geometry(
    op: str,
    rank: int,
    input: Tensor,
    kernel: PerDim,
    stride: PerDim | None,
    padding: PerDim,
    dilation: PerDim,
    ceil_mode: bool,
) -> tuple[Window, ...]:
    expect_channels_first(op, input, rank)
    settings = zip(
        per_dim(op, "kernel_size", kernel, rank),
        per_dim(
            op,
            "stride",
            kernel if stride is None or (isinstance(stride, Sequence) and not stride) else stride,
            rank,
        ),
        per_dim(op, "dilation", dilation, rank),
        per_dim(op, "padding", padding, rank, minimum=0),
        input.shape[-rank:],
        strict=True,
    )
    geometry = []
    for size, step, gap, margin, length in settings:
        if 2 * margin > size:
            raise ArgumentError(f"{op}: padding {padding} is more than half of kernel_size {kernel}")
        window = Window(size, step, gap, margin, margin)
        extra = -(length + 2 * margin - window.reach) % step
        next_starts_inside = window.places(length) * step < margin + length
        if ceil_mode and next_starts_inside:
            window = window._replace(after=margin + extra)
        geometry.append(window)
    output_size(op, input, geometry)
    return tuple(geometry)


def _flat_positions(input: Tensor, rank: int) -> Tensor:
    return arange(math.prod(input.shape[-rank:]), device=input.device).view(input.shape[-rank:])


def _lowest(input: Tensor) -> float:
    if input.dtype.is_floating_point:
        return -math.inf
    if input.dtype is int64 and input._storage.backend.has_int64:
        return -(2**63)
    return iinfo(input.dtype).min if input.dtype.is_small_integer else INT_MIN


@composed_form("max_pool")
def _max_of_windows(x: Tensor, geometry: Sequence[Window]) -> tuple[Tensor, Tensor]:
    taps, window = slide(x, geometry, _lowest(x)), [each.size for each in geometry]
    if math.prod(window) > MAX_FUSED_TAPS:
        return taps.flatten(-len(window)).max(-1)
    # A few taps are compared one by one where they lie, which fuses into a single kernel.
    values, *rest = (taps[(..., *tap)] for tap in itertools.product(*map(range, window)))
    chosen = values.new_zeros(values.shape, dtype=int32)
    for number, tap in enumerate(rest, 1):
        wins = (tap > values) | tap.isnan()
        values, chosen = where(wins, tap, values), where(wins, number, chosen)
    return values if rest else values.clone(), chosen


def _max_pool(input: Tensor, geometry: tuple[Window, ...], positions: Tensor | None) -> Any:
    """The maxima and, if `positions` numbers the input's places, the numbers of those that won."""
    rank, window = len(geometry), [each.size for each in geometry]
    size, shape = input.shape[-rank:], (*input.shape[:-rank], *output_size("max_pool", input, geometry))
    specs = [(shape, input.dtype), (shape, int64 if math.prod(window) > MAX_FUSED_TAPS else int32)]
    values, chosen = emit_many("max_pool", [input], specs, geometry=geometry)

    def derivative(g: Tensor, chosen: Tensor) -> Tensor:
        numbers = arange(math.prod(window), dtype=chosen.dtype, device=g.device).view(window)
        spread = (..., *[None] * rank)
        return unslide(where(chosen[spread] == numbers, g[spread], 0.0), geometry, size)

    track("max_pool", values, (input, derivative, chosen))
    return values if positions is None else (values, _winners(positions, geometry, chosen))


def _winners(positions: Tensor, geometry: Sequence[Window], chosen: Tensor) -> Tensor:
    by_tap = slide(positions, geometry).flatten(-len(geometry)).expand(*chosen.shape, -1)
    return by_tap.gather(-1, chosen.unsqueeze(-1)).squeeze(-1)


def max_pool1d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest of each window of `(N, C, L)`. The stride is the kernel's size unless given."""
    geometry = _geometry("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(input, geometry, _flat_positions(input, 1) if return_indices else None)


def max_pool2d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest of each window of `(N, C, H, W)`. The stride is the kernel's size unless given."""
    geometry = _geometry("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(input, geometry, _flat_positions(input, 2) if return_indices else None)


def _divisors(
    like: Tensor, size: Shape, geometry: Sequence[Window], count_include_pad: bool, divisor: int
) -> Any:
    """What each window's sum is divided by. A `divisor` of 0 stands for the number of taps that count."""
    if divisor or all(w.after == (w.before if count_include_pad else 0) for w in geometry):
        return divisor or math.prod(window.size for window in geometry)
    counted = like.new_ones(size)
    if count_include_pad:  # the padding that was asked for counts; what ceil_mode added does not
        counted = pad(counted, [window.before for window in reversed(geometry) for _ in range(2)], value=1)
        geometry = [window._replace(before=0, after=window.after - window.before) for window in geometry]
    return slide(counted, geometry).sum(tuple(range(-len(geometry), 0)))


@composed_form("avg_pool")
def _mean_of_windows(x: Tensor, geometry: Sequence[Window], **counting: Any) -> Tensor:
    total = slide(x, geometry).sum(tuple(range(-len(geometry), 0)))
    return total / _divisors(x, x.shape[-len(geometry) :], geometry, **counting)


def _avg_pool(
    op: str, input: Tensor, geometry: tuple[Window, ...], count_include_pad: bool, divisor: int | None
) -> Tensor:
    expect_floats(op, input)
    if divisor == 0:
        raise ArgumentError(f"{op}: divisor_override must not be zero")
    divisor = 0 if divisor is None else as_int(op, "divisor_override", divisor)
    attrs: dict[str, Any] = {
        "geometry": geometry,
        "count_include_pad": bool(count_include_pad),
        "divisor": divisor,
    }
    rank = len(geometry)
    size, shape = input.shape[-rank:], (*input.shape[:-rank], *output_size(op, input, geometry))

    def derivative(g: Tensor) -> Tensor:
        per_tap = (g / _divisors(g, size, **attrs))[(..., *[None] * rank)]
        return unslide(per_tap.expand(*shape, *(window.size for window in geometry)), geometry, size)

    return track(op, emit("avg_pool", [input], shape, input.dtype, **attrs), (input, derivative))


@in_float32
def avg_pool1d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `(N, C, L)`."""
    geometry = _geometry("avg_pool1d", 1, input, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool("avg_pool1d", input, geometry, count_include_pad, None)


@in_float32
def avg_pool2d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `(N, C, H, W)`."""
    geometry = _geometry("avg_pool2d", 2, input, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool("avg_pool2d", input, geometry, count_include_pad, divisor_override)


def _adaptive_sizes(op: str, rank: int, input: Tensor, size: OutputSize) -> tuple[int, ...]:
    expect_channels_first(op, input, rank)
    expect_floats(op, input)
    lengths = input.shape[-rank:]
    if 0 in lengths:
        raise ShapeError(f"{op}: shape {input.shape} has nothing to pool")
    asked: list[Any] = list(size) if isinstance(size, tuple | list) else [size] * rank
    if len(asked) == rank:
        asked = [length if n is None else n for n, length in zip(asked, lengths, strict=True)]
    return per_dim(op, "output_size", asked, rank)


def _bins(input: Tensor, dim: int, count: int) -> tuple[Tensor, Tensor | None]:
    """Dimension `dim` as `(count, taps)`, and which taps are real: a short bin repeats its last element."""
    length = input.shape[dim]
    if length % count == 0:
        return input.unflatten(dim, (count, length // count)), None
    widest = (count - math.gcd(length, count) + length - 1) // count + 1
    bins = arange(count, dtype=int32, device=input.device).unsqueeze(1)
    positions = bins * length // count + arange(widest, dtype=int32, device=input.device)
    last = ((bins + 1) * length - 1) // count
    taps = take_along(input, dim, positions.minimum(last).flatten())
    return taps.unflatten(dim, (count, widest)), positions <= last


@in_float32
def _adaptive_avg(input: Tensor, size: Sequence[int]) -> Tensor:
    for dim, count in enumerate(size, input.ndim - len(size)):
        taps, is_real = _bins(input, dim, count)
        if is_real is None:
            input = taps.mean(dim + 1)
        else:
            is_real = is_real.view(*is_real.shape, *[1] * (input.ndim - dim - 1))
            input = where(is_real, taps, 0.0).sum(dim + 1) / is_real.sum(1)
    return input


def _adaptive_max(input: Tensor, size: Sequence[int], return_indices: bool) -> Any:
    def with_equal_bins(x: Tensor) -> Tensor:
        for dim, count in enumerate(size, x.ndim - len(size)):
            x = _bins(x, dim, count)[0].flatten(dim, dim + 1)
        return x

    rank, binned = len(size), with_equal_bins(input)
    widths = [length // count for length, count in zip(binned.shape[-rank:], size, strict=True)]
    geometry = tuple(Window(width, width, 1, 0, 0) for width in widths)
    positions = with_equal_bins(_flat_positions(input, rank)) if return_indices else None
    if 1 not in size or math.prod(widths) <= MAX_FUSED_TAPS:
        return _max_pool(binned, geometry, positions)
    # Over a whole dimension this is a reduction, which an exported graph can do at any length.
    values, chosen = slide(binned, geometry).flatten(-rank).max(-1)
    return values if positions is None else (values, _winners(positions, geometry, chosen))


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` near-equal parts of `(N, C, L)`."""
    return _adaptive_avg(input, _adaptive_sizes("adaptive_avg_pool1d", 1, input, output_size))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means over a grid of `output_size` on `(N, C, H, W)`. None keeps a dimension's size."""
    return _adaptive_avg(input, _adaptive_sizes("adaptive_avg_pool2d", 2, input, output_size))


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest in each of `output_size` near-equal parts of `(N, C, L)`."""
    return _adaptive_max(input, _adaptive_sizes("adaptive_max_pool1d", 1, input, output_size), return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest in each cell of a grid of `output_size` on `(N, C, H, W)`."""
    return _adaptive_max(input, _adaptive_sizes("adaptive_max_pool2d", 2, input, output_size), return_indices)


def interpolate(
    input: Tensor,
    size: PerDim | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes `(N, C, ...)` to `size`, or by `scale_factor`, from the nearest element or linearly.

    `mode` is "nearest", "linear", "bilinear" or "trilinear". `align_corners` lines up the centres of the
    corner elements, not their outer edges. It takes floats only, and has no `antialias` or
    `recompute_scale_factor`.
    """
    expect_floats("interpolate", input)
    expect_choice("interpolate", "mode", mode, ("nearest", *LINEAR_RANKS))
    lengths = input.shape[2:]
    if not lengths or 0 in lengths or len(lengths) != LINEAR_RANKS.get(mode, len(lengths)):
        raise ShapeError(
            f"interpolate: mode {mode!r} cannot resize shape {input.shape}, taken as (N, C, ...)"
        )
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate: give either size or scale_factor")
    if size is None:
        factors = _factors(scale_factor, len(lengths))
        size = [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    sizes = per_dim("interpolate", "size", size, len(lengths))
    for n, (length, count) in enumerate(zip(lengths, sizes, strict=True)):
        step = (
            length / count
            if scale_factor is None or (count == length and mode != "nearest")
            else 1 / factors[n]
        )
        indices = arange(count, device=input.device).to(summed_as(input.dtype))
        if mode == "nearest":
            input = take_along(input, n + 2, (indices * step).int().clamp(max=length - 1))
        elif align_corners:
            input = _interpolate_linear(input, n + 2, indices * ((length - 1) / max(count - 1, 1)))
        else:
            input = _interpolate_linear(input, n + 2, (indices + 0.5) * step - 0.5)
    return input


def _factors(scale_factor: Any, rank: int) -> list[float]:
    factors = list(scale_factor) if isinstance(scale_factor, tuple | list) else [scale_factor] * rank
    if len(factors) != rank or not all(isinstance(x, Real) and 0 < float(x) < math.inf for x in factors):
        raise ArgumentError(
            f"interpolate: scale_factor must be one positive number or {rank}, got {scale_factor!r}"
        )
    return factors


def _interpolate_linear(input: Tensor, dim: int, positions: Tensor) -> Tensor:
    last = input.shape[dim] - 1
    positions = positions.clamp(0, last)
    below = positions.int()
    fraction = (positions - below).view(-1, *[1] * (input.ndim - dim - 1))
    above = (below + 1).clamp(max=last)
    return take_along(input, dim, below).lerp(take_along(input, dim, above), fraction).to(input.dtype)


def unfold(
    input: Tensor, kernel_size: PerDim, dilation: PerDim = 1, padding: PerDim = 0, stride: PerDim = 1
) -> Tensor:
    """Extracts sliding patches (im2col): `(N, C, H, W)` becomes `(N, C * KH * KW, patches)`."""
    expect_channels_first("unfold", input, 2)
    settings = zip(
        per_dim("unfold", "kernel_size", kernel_size, 2),
        per_dim("unfold", "stride", stride, 2),
        per_dim("unfold", "dilation", dilation, 2),
        per_dim("unfold", "padding", padding, 2, minimum=0),
        strict=True,
    )
    geometry = [Window(size, step, gap, margin, margin) for size, step, gap, margin in settings]
    patches = math.prod(output_size("unfold", input, geometry))
    taps = slide(input, geometry).movedim((-2, -1), (-4, -3)).clone()
    return taps.view(*input.shape[:-3], math.prod(taps.shape[-5:-2]), patches)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns channels into pixels: `(..., C * r², H, W)` becomes `(..., C, H * r, W * r)`."""
    r = as_int("pixel_shuffle", "upscale_factor", upscale_factor, minimum=1)
    if input.ndim < 3 or input.shape[-3] % r**2:
        raise ShapeError(f"pixel_shuffle: expected (..., C * {r**2}, H, W), got shape {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width).movedim((-4, -3), (-3, -1))
    return blocks.clone().view(*batch, channels // r**2, height * r, width * r)
