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
from ..core.ops.indexing import in_range, scattered
from ..core.ops.joining import pad
from ..core.tape import piecewise_linear, track
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import INT_MIN, iinfo, int32, int64
from ..ir.layout import Shape, Window
from .convolution import PerDim, expect_channels_first, output_size, per_dim, slide, unslide

__all__ = [
    "max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d", "lp_pool1d", "lp_pool2d",
    "max_unpool1d", "max_unpool2d",
]  # fmt: skip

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


def flat_positions(input: Tensor, rank: int) -> Tensor:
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
        values, chosen = taps.flatten(-len(window)).max(-1)
        return values, _past_padding(chosen, geometry)
    # A few taps are compared one by one where they lie, which fuses into a single kernel.
    values, *rest = (taps[(..., *tap)] for tap in itertools.product(*map(range, window)))
    chosen = values.new_zeros(values.shape, dtype=int32)
    for number, tap in enumerate(rest, 1):
        wins = (tap > values) | tap.isnan()
        values, chosen = where(wins, tap, values), where(wins, number, chosen)
    return values if rest else values.clone(), _past_padding(chosen, geometry)


def _past_padding(chosen: Tensor, geometry: Sequence[Window]) -> Tensor:
    """Where a window holds only the lowest value, its first tap inside the image wins, not the padding."""
    if not any(w.before for w in geometry):
        return chosen
    first = chosen.new_zeros(())
    for w, count in zip(geometry, chosen.shape[-len(geometry) :], strict=True):
        outside = (w.before - arange(count, dtype=chosen.dtype, device=chosen.device) * w.stride).clamp(min=0)
        first = first.unsqueeze(-1) * w.size + (outside + w.dilation - 1) // w.dilation
    return chosen.maximum(first)


@composed_form("max_pool_backward")
def _to_winning_taps(g: Tensor, chosen: Tensor, geometry: Sequence[Window], size: Shape) -> Tensor:
    window, spread = [each.size for each in geometry], (..., *[None] * len(geometry))
    numbers = arange(math.prod(window), dtype=chosen.dtype, device=g.device).view(window)
    return unslide(where(chosen[spread] == numbers, g[spread], 0.0), geometry, size)


def max_pool(input: Tensor, geometry: tuple[Window, ...], positions: Tensor | None) -> Any:
    """The maxima and, if `positions` numbers the input's places, the numbers of those that won."""
    rank, window = len(geometry), [each.size for each in geometry]
    whole, shape = tuple(input.shape), (*input.shape[:-rank], *output_size("max_pool", input, geometry))
    specs = [(shape, input.dtype), (shape, int64 if math.prod(window) > MAX_FUSED_TAPS else int32)]
    values, chosen = emit_many("max_pool", [input], specs, geometry=geometry)

    def derivative(g: Tensor, chosen: Tensor) -> Tensor:
        return emit("max_pool_backward", [g, chosen], whole, g.dtype, geometry=geometry, size=whole[-rank:])

    piecewise_linear(track("max_pool", values, (input, derivative, chosen)))
    return values if positions is None else (values, winners(positions, geometry, chosen))


def winners(positions: Tensor, geometry: Sequence[Window], chosen: Tensor) -> Tensor:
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
    return max_pool(input, geometry, flat_positions(input, 1) if return_indices else None)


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
    return max_pool(input, geometry, flat_positions(input, 2) if return_indices else None)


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


@composed_form("avg_pool_backward")
def _to_every_tap(g: Tensor, geometry: Sequence[Window], size: Shape, **counting: Any) -> Tensor:
    per_tap = (g / _divisors(g, size, geometry, **counting))[(..., *[None] * len(geometry))]
    return unslide(per_tap.expand(*g.shape, *(window.size for window in geometry)), geometry, size)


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
    whole, shape = tuple(input.shape), (*input.shape[:-rank], *output_size(op, input, geometry))

    def derivative(g: Tensor) -> Tensor:
        return emit("avg_pool_backward", [g], whole, g.dtype, size=whole[-rank:], **attrs)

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
