"""Pooling to a given size. Bin `i` of `n` covers the places from `⌊i L / n⌋` up to `⌈(i + 1) L / n⌉`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core import Tensor
from ..core.dispatch import composed_form, emit, emit_many
from ..core.modes import in_float32
from ..core.ops.arithmetic import where
from ..core.ops.checks import expect_floats
from ..core.ops.creation import arange
from ..core.ops.indexing import scattered, take_along
from ..core.tape import piecewise_linear, track
from ..errors import ShapeError
from ..ir.dtypes import int32, int64
from ..ir.layout import Shape, Window
from .convolution import expect_channels_first, per_dim, slide
from .pooling import MAX_FUSED_TAPS, flat_positions, max_pool, winners

__all__ = ["adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"]

OutputSize = int | Sequence[int | None] | None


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


def _bin_sums(x: Tensor, dim: int, count: int) -> Tensor:
    if count % x.shape[dim] == 0:  # each bin holds one place
        repeated = x.unsqueeze(dim + 1).expand(
            *x.shape[: dim + 1], count // x.shape[dim], *x.shape[dim + 1 :]
        )
        return repeated.flatten(dim, dim + 1)
    taps, is_real = _bins(x, dim, count)
    if is_real is not None:
        taps = where(is_real.view(*is_real.shape, *[1] * (x.ndim - dim - 1)), taps, 0.0)
    return taps.sum(dim + 1)


def _bin_widths(like: Tensor, dim: int, length: int) -> Tensor | int:
    """Of the bins along dimension `dim` of `like`, which share out `length` places."""
    count = like.shape[dim]
    if length % count == 0:
        return length // count
    bins = arange(count, dtype=int32, device=like.device).view(count, *[1] * (like.ndim - dim - 1))
    return ((bins + 1) * length - 1) // count - bins * length // count + 1


@composed_form("adaptive_avg_pool")
def _means_of_bins(x: Tensor, size: Shape, transposed: bool) -> Tensor:
    """The bins that hold a place are that place's own bin, with the two sizes swapped."""
    for dim, count in enumerate(size, x.ndim - len(size)):
        if transposed:
            x = _bin_sums(x / _bin_widths(x, dim, count), dim, count)
        elif x.shape[dim] % count == 0:
            x = _bins(x, dim, count)[0].mean(dim + 1)
        else:
            sums = _bin_sums(x, dim, count)
            x = sums / _bin_widths(sums, dim, x.shape[dim])
    return x


def _averaged(x: Tensor, size: Shape, transposed: bool) -> Tensor:
    own, shape = tuple(x.shape[-len(size) :]), (*x.shape[: -len(size)], *size)
    out = emit("adaptive_avg_pool", [x], shape, x.dtype, size=size, transposed=transposed)
    return track("adaptive_avg_pool", out, (x, lambda g: _averaged(g, own, not transposed)))


@in_float32
def adaptive_avg(input: Tensor, size: Sequence[int]) -> Tensor:
    if math.prod(size) == 1:
        return input.mean(tuple(range(-len(size), 0)), keepdim=True)
    if len(size) <= 2:
        return _averaged(input, tuple(size), False)
    planes = adaptive_avg(input, size[1:]).flatten(-2)
    return _averaged(planes, (size[0], planes.shape[-1]), False).unflatten(-1, tuple(size[1:]))


def _equal_windows(x: Tensor, size: Sequence[int]) -> tuple[Window, ...]:
    widths = [length // count for length, count in zip(x.shape[-len(size) :], size, strict=True)]
    return tuple(Window(width, width, 1, 0, 0) for width in widths)


@composed_form("adaptive_max_pool")
def _max_of_bins(x: Tensor, size: Shape) -> tuple[Tensor, Tensor]:
    def with_equal_bins(x: Tensor) -> Tensor:
        for dim, count in enumerate(size, x.ndim - len(size)):
            x = _bins(x, dim, count)[0].flatten(dim, dim + 1)
        return x

    rank, binned = len(size), with_equal_bins(x)
    geometry, positions = _equal_windows(binned, size), with_equal_bins(flat_positions(x, rank))
    if 1 not in size or math.prod(w.size for w in geometry) <= MAX_FUSED_TAPS:
        return max_pool(binned, geometry, positions)
    # Over a whole dimension this is a reduction, which an exported graph can do at any length.
    values, chosen = slide(binned, geometry).flatten(-rank).max(-1)
    return values, winners(positions, geometry, chosen)


@composed_form("adaptive_max_pool_backward")
def _to_winning_places(g: Tensor, places: Tensor, size: Shape) -> Tensor:
    rank = len(size)
    blank = g.new_zeros(*g.shape[:-rank], math.prod(size))
    return scattered(blank, blank.ndim - 1, places.flatten(-rank), g.flatten(-rank)).unflatten(-1, size)


def _adaptive_max(input: Tensor, size: Shape, return_indices: bool) -> Any:
    whole, rank = tuple(input.shape), len(size)
    if 1 not in size and not any(length % count for length, count in zip(whole[-rank:], size, strict=True)):
        positions = flat_positions(input, rank) if return_indices else None
        return max_pool(input, _equal_windows(input, size), positions)
    shape = (*whole[:-rank], *size)
    values, places = emit_many(
        "adaptive_max_pool", [input], [(shape, input.dtype), (shape, int64)], size=size
    )

    def derivative(g: Tensor, places: Tensor) -> Tensor:
        return emit("adaptive_max_pool_backward", [g, places], whole, g.dtype, size=whole[-rank:])

    piecewise_linear(track("adaptive_max_pool", values, (input, derivative, places)))
    return (values, places.clone()) if return_indices else values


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
