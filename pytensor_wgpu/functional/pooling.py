"""Pooling of signals and images."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..core import Tensor
from ..core.dispatch import composed_form, emit, emit_many
from ..core.modes import in_float32
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.creation import arange
from ..core.ops.indexing import in_range, scattered, take_along
from ..core.ops.joining import pad
from ..core.tape import piecewise_linear, track
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import INT_MIN, iinfo, int32, int64
from ..ir.layout import Shape, Window
from .convolution import PerDim, expect_channels_first, output_size, per_dim, slide, unslide

__all__ = [
    "max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "lp_pool1d", "lp_pool2d", "max_unpool1d", "max_unpool2d",
]  # fmt: skip

OutputSize = int | Sequence[int | None] | None
MAX_FUSED_TAPS = 9


def pool_windows(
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

    piecewise_linear(track("max_pool", values, (input, derivative, chosen)))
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
    geometry = pool_windows("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode)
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
    geometry = pool_windows("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode)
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
    geometry = pool_windows("avg_pool1d", 1, input, kernel_size, stride, padding, 1, ceil_mode)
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
    geometry = pool_windows("avg_pool2d", 2, input, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool("avg_pool2d", input, geometry, count_include_pad, divisor_override)


def adaptive_sizes(op: str, rank: int, input: Tensor, size: OutputSize) -> tuple[int, ...]:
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
def adaptive_avg(input: Tensor, size: Sequence[int]) -> Tensor:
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
    return adaptive_avg(input, adaptive_sizes("adaptive_avg_pool1d", 1, input, output_size))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means over a grid of `output_size` on `(N, C, H, W)`. None keeps a dimension's size."""
    return adaptive_avg(input, adaptive_sizes("adaptive_avg_pool2d", 2, input, output_size))


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest in each of `output_size` near-equal parts of `(N, C, L)`."""
    return _adaptive_max(input, adaptive_sizes("adaptive_max_pool1d", 1, input, output_size), return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest in each cell of a grid of `output_size` on `(N, C, H, W)`."""
    return _adaptive_max(input, adaptive_sizes("adaptive_max_pool2d", 2, input, output_size), return_indices)


def _lp_pool(op: str, rank: int, input: Tensor, norm_type: float, *window: Any) -> Tensor:
    expect_floats(op, input)
    if not 0 < norm_type < math.inf:
        raise ArgumentError(f"{op}: norm_type must be positive and finite, got {norm_type}")
    kernel_size, stride, ceil_mode = window
    geometry = pool_windows(op, rank, input, kernel_size, stride, 0, 1, ceil_mode)
    means = _avg_pool(op, input**norm_type, geometry, True, None)
    # Through relu, so that a window of zeros gets a gradient of zero.
    return (means.sign() * means.abs().relu() * math.prod(w.size for w in geometry)) ** (1 / norm_type)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`(Σ xᵖ)^(1/p)` over each window of `(N, C, L)`, where p is `norm_type`."""
    return _lp_pool("lp_pool1d", 1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`(Σ xᵖ)^(1/p)` over each window of `(N, C, H, W)`, where p is `norm_type`."""
    return _lp_pool("lp_pool2d", 2, input, norm_type, kernel_size, stride, ceil_mode)


def unpool(op: str, rank: int, input: Tensor, indices: Tensor, *window: Any) -> Tensor:
    kernel_size, stride, padding, asked = window
    expect_channels_first(op, input, rank)
    if indices.shape != input.shape:
        raise ShapeError(f"{op}: an input of shape {input.shape} has indices of shape {indices.shape}")
    kernel = per_dim(op, "kernel_size", kernel_size, rank)
    steps = kernel if stride is None else per_dim(op, "stride", stride, rank)
    sides = zip(input.shape[-rank:], kernel, steps, per_dim(op, "padding", padding, rank, 0), strict=True)
    usual = size = per_dim(op, "each size", [(n - 1) * s + k - 2 * p for n, k, s, p in sides], rank)
    if asked is not None:
        size = per_dim(op, "output_size", asked[-rank:] if isinstance(asked, tuple | list) else asked, rank)
        if any(abs(n - m) >= step for n, m, step in zip(size, usual, steps, strict=True)):
            raise ArgumentError(f"{op}: output_size {asked} must be less than a stride away from {usual}")
    blank = input.new_zeros(*input.shape[:-rank], math.prod(size))
    places, values = in_range(op, indices.flatten(-rank), math.prod(size)), input.flatten(-rank)
    out = scattered(blank, blank.ndim - 1, places, values.detach(), accumulate=False)
    # Where windows overlap, an index repeats, and each of its copies gets the whole gradient.
    return track(op, out, (values, lambda g, places: g.gather(-1, places.long()), places)).unflatten(-1, size)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts the values of `max_pool1d` back at their `indices`, with zeros elsewhere."""
    return unpool("max_unpool1d", 1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts the values of `max_pool2d` back at their `indices`, with zeros elsewhere."""
    return unpool("max_unpool2d", 2, input, indices, kernel_size, stride, padding, output_size)
