"""`interpolate`, which resizes one dimension after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.checks import expect_choice, expect_floats
from ..core.ops.creation import arange
from ..core.ops.indexing import take_along
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import int32, summed_as
from .adaptive_pooling import adaptive_avg
from .convolution import PerDim, per_dim

__all__ = ["interpolate"]

NEAREST = ("nearest", "nearest-exact")
RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def interpolate(
    input: Tensor,
    size: PerDim | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes `(N, C, ...)` to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear". Only the
    first two take integers. `align_corners` lines up the centres of the corner elements, not their outer
    edges. `recompute_scale_factor` samples by the ratio of the rounded sizes. `antialias` widens the
    "bilinear" or "bicubic" filter when the image shrinks.
    """
    expect_choice("interpolate", "mode", mode, (*NEAREST, "area", *RANKS))
    if mode not in NEAREST:
        expect_floats("interpolate", input)
    lengths = input.shape[2:]
    if not lengths or 0 in lengths or len(lengths) != RANKS.get(mode, len(lengths)):
        raise ShapeError(
            f"interpolate: mode {mode!r} cannot resize shape {input.shape}, taken as (N, C, ...)"
        )
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate: give either size or scale_factor")
    if antialias and RANKS.get(mode) != 2:
        raise ArgumentError(f"interpolate: antialias needs the mode 'bilinear' or 'bicubic', got {mode!r}")
    if size is None:
        factors = _factors(scale_factor, len(lengths))
        size = [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    sizes = per_dim("interpolate", "size", size, len(lengths))
    if mode == "area":
        return adaptive_avg(input, sizes)
    is_nearest_2d = mode == "nearest" and len(lengths) == 2
    for dim, (length, count) in enumerate(zip(lengths, sizes, strict=True), 2):
        # At these sizes, PyTorch's kernels disregard the factor.
        is_round = count == length if "linear" in mode else is_nearest_2d and count in (length, 2 * length)
        by_sizes = scale_factor is None or recompute_scale_factor or is_round
        step = length / count if by_sizes else 1 / factors[dim - 2]
        if align_corners and mode in RANKS:
            step = (length - 1) / (count - 1) if count > 1 else 0.0
        indices = arange(count, device=input.device)
        if mode in NEAREST:
            positions = (indices if mode == "nearest" else indices + 0.5) * step
            input = take_along(input, dim, positions.int().clamp(max=length - 1))
            continue
        indices = indices.to(summed_as(input.dtype))
        if antialias:
            input = input.clone() if count == length else _filtered(input, dim, indices, step, mode)
        else:
            positions = indices * step if align_corners else (indices + 0.5) * step - 0.5
            input = (_interpolate_cubic if mode == "bicubic" else _interpolate_linear)(input, dim, positions)
    return input


def _factors(scale_factor: Any, rank: int) -> list[float]:
    factors = list(scale_factor) if isinstance(scale_factor, tuple | list) else [scale_factor] * rank
    factors = [each.item() if isinstance(each, Tensor) and each.numel() == 1 else each for each in factors]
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


def cubic_weights(distances: Tensor, a: float = -0.75) -> Tensor:
    """Keys' cubic convolution kernel, for distances from 0 to 2."""
    x = distances
    return where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)


def _weighted_taps(input: Tensor, dim: int, places: Tensor, weights: Tensor) -> Tensor:
    """`places` and `weights` are `(count, taps)`."""
    taps = take_along(input, dim, places.clamp(0, input.shape[dim] - 1).flatten()).unflatten(
        dim, places.shape
    )
    return (taps * weights.view(*weights.shape, *[1] * (input.ndim - dim - 1))).sum(dim + 1).to(input.dtype)


def _interpolate_cubic(input: Tensor, dim: int, positions: Tensor) -> Tensor:
    positions = positions.unsqueeze(1)
    places = positions.floor().int() + arange(-1, 3, dtype=int32, device=input.device)
    return _weighted_taps(input, dim, places, cubic_weights((places - positions).abs()))


def _filtered(input: Tensor, dim: int, indices: Tensor, step: float, mode: str) -> Tensor:
    """The filter is stretched by the step, cut off at the edges, and scaled to a sum of 1."""
    stretch, radius = max(step, 1.0), 2 if mode == "bicubic" else 1
    centres = ((indices + 0.5) * step).unsqueeze(1)
    first = (centres - radius * stretch + 0.5).int().clamp(min=0)
    count = min(math.ceil(2 * radius * stretch) + 1, input.shape[dim])
    places = first + arange(count, dtype=int32, device=input.device)
    distances = (places + 0.5 - centres).abs() / stretch
    weights = cubic_weights(distances, -0.5) if mode == "bicubic" else 1 - distances
    weights = where((distances < radius) & (places < input.shape[dim]), weights, 0.0)
    return _weighted_taps(input, dim, places, weights / weights.sum(1, keepdim=True))
