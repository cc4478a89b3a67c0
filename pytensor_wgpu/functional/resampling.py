"""Changing the size of signals and images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ..core import Tensor
from ..core.ops.checks import expect_choice, expect_floats
from ..core.ops.creation import arange
from ..core.ops.indexing import take_along
from ..errors import ArgumentError, ShapeError
from .windows import PerDim, per_dim

OP = "interpolate"
LINEAR_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}


def interpolate(
    input: Tensor,
    size: PerDim | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes `(N, C, ...)` to `size`, or by `scale_factor`, from the nearest element or linearly."""
    expect_floats(OP, input)
    expect_choice(OP, "mode", mode, ("nearest", *LINEAR_RANKS))
    lengths = input.shape[2:]
    if not lengths or 0 in lengths or len(lengths) != LINEAR_RANKS.get(mode, len(lengths)):
        raise ShapeError(f"{OP}: mode {mode!r} cannot resize shape {input.shape}, taken as (N, C, ...)")
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"{OP}: give either size or scale_factor")
    if size is None:
        factors = _factors(scale_factor, len(lengths))
        size = [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    sizes = per_dim(OP, "size", size, len(lengths))
    for n, (length, count) in enumerate(zip(lengths, sizes, strict=True)):
        step = (
            length / count
            if scale_factor is None or (count == length and mode != "nearest")
            else 1 / factors[n]
        )
        places = arange(count, device=input.device)
        if mode == "nearest":
            input = take_along(input, n + 2, (places * step).int().clamp(max=length - 1))
        elif align_corners:
            input = _blend(input, n + 2, places * ((length - 1) / max(count - 1, 1)))
        else:
            input = _blend(input, n + 2, (places + 0.5) * step - 0.5)
    return input


def _factors(scale_factor: Any, rank: int) -> list[float]:
    factors = list(scale_factor) if isinstance(scale_factor, tuple | list) else [scale_factor] * rank
    if len(factors) != rank or not all(isinstance(x, Real) and 0 < float(x) < math.inf for x in factors):
        raise ArgumentError(f"{OP}: scale_factor must be one positive number or {rank}, got {scale_factor!r}")
    return factors


def _blend(input: Tensor, dim: int, positions: Tensor) -> Tensor:
    last = input.shape[dim] - 1
    positions = positions.clamp(0, last)
    below = positions.int()
    share = (positions - below).view(-1, *[1] * (input.ndim - dim - 1))
    above = (below + 1).clamp(max=last)
    return take_along(input, dim, below).lerp(take_along(input, dim, above), share).to(input.dtype)
