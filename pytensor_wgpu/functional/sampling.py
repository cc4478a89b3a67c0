"""Reads an image or a volume at given coordinates, as a spatial transformer does."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core import Tensor
from ..core.modes import in_float32
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_ints, expect_choice, expect_floats
from ..core.ops.creation import arange
from ..core.ops.indexing import gathered
from ..errors import ShapeError
from ..ir.dtypes import summed_as
from .resizing import cubic_weights

__all__ = ["grid_sample", "affine_grid"]


@in_float32
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of `(N, C, H, W)` at the points `(x, y)` of a grid `(N, H', W', 2)`, as `(N, C, H', W')`.

    A volume `(N, C, D, H, W)` takes points `(x, y, z)`. Coordinates run from -1 to 1: between the outer
    edges, or with `align_corners` between the centres of the corner elements. `mode` is "bilinear",
    "nearest" or, for images, "bicubic". Beyond the edges, `padding_mode` gives "zeros", the "border" or a
    "reflection".
    """
    op, rank = "grid_sample", input.ndim - 2
    expect_floats(op, input, grid)
    expect_choice(op, "mode", mode, ("bilinear", "nearest", "bicubic")[: 3 if rank == 2 else 2])
    expect_choice(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    fits = rank in (2, 3) and grid.ndim == input.ndim and 0 not in input.shape[2:]
    if not fits or (len(grid), grid.shape[-1]) != (len(input), rank):
        raise ShapeError(
            f"{op}: expected (N, C, H, W) and a grid (N, H', W', 2), or (N, C, D, H, W) and a grid "
            f"(N, D', H', W', 3), got shapes {input.shape} and {grid.shape}"
        )
    (batch, channels), count = input.shape[:2], math.prod(grid.shape[1:-1])
    points = grid.to(summed_as(input.dtype)).reshape(batch, 1, count, rank)
    along = [
        _taps(points[..., rank - 1 - dim], length, mode, padding_mode, bool(align_corners))
        for dim, length in enumerate(input.shape[2:])
    ]
    # Every combination of one tap in each dimension: (N, taps, points).
    places, weights, inside = along[0]
    for (more, factors, fit), length in zip(along[1:], input.shape[3:], strict=True):
        places = (places.unsqueeze(2) * length + more.unsqueeze(1)).flatten(1, 2)
        weights = (weights.unsqueeze(2) * factors.unsqueeze(1)).flatten(1, 2)
        inside = (inside.unsqueeze(2) & fit.unsqueeze(1)).flatten(1, 2)
    index = places.flatten(1).unsqueeze(1).expand(-1, channels, -1)
    values = gathered(input.flatten(2), 2, index).unflatten(2, places.shape[1:])
    out = (where(inside.unsqueeze(1), values, 0.0) * weights.unsqueeze(1)).sum(2)
    return out.view(batch, channels, *grid.shape[1:-1])


def _taps(x: Tensor, length: int, mode: str, padding: str, aligned: bool) -> tuple[Tensor, Tensor, Tensor]:
    """For coordinates `(N, 1, points)`: the places to read, their weights, and which of them exist."""
    x = (x + 1) / 2 * (length - 1) if aligned else ((x + 1) * length - 1) / 2
    if mode != "bicubic":
        x = _padded(x, length, padding, aligned)
    if padding == "zeros":  # so that an infinite coordinate gives zero
        x = x.clamp(-4, length + 3)
    if mode == "nearest":
        places = x.round()
        weights, places = places - places.detach() + 1, places.detach()  # for a gradient of zeros
    elif mode == "bilinear":
        below, upper = x.detach().floor(), arange(2, device=x.device).unsqueeze(1)
        places, weights = below + upper, where(upper == 1, x - below, 1 - (x - below))
    else:
        offsets = arange(-1, 3, device=x.device).unsqueeze(1)
        places = x.detach().floor() + offsets
        weights = cubic_weights(where(offsets > 0, places - x, x - places))
        places = _padded(places, length, padding, aligned).round()
    return places.int().clamp(0, length - 1), weights, (places >= 0) & (places < length)


def _padded(x: Tensor, length: int, padding: str, aligned: bool) -> Tensor:
    if padding == "zeros":
        return x
    start, span = (0.0, length - 1) if aligned else (-0.5, length)
    if padding == "reflection" and span:
        distance = where(x < start, start - x, x - start)
        flips = (distance.detach() / span).floor()
        rest = distance - flips * span
        x = where(flips % 2 == 0, rest, span - rest) + start
    return where(x <= 0, 0.0, where(x >= length - 1, length - 1.0, x))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies the matrices `theta`, `(N, 2, 3)` or `(N, 3, 4)`.

    `size` is that of the result of sampling: `(N, C, H, W)` or `(N, C, D, H, W)`.
    """
    expect_floats("affine_grid", theta)
    size = as_ints("affine_grid", [size])
    rank = len(size) - 2
    if rank not in (2, 3) or min(size) < 1 or theta.shape != (size[0], rank, rank + 1):
        raise ShapeError(
            f"affine_grid: expected matrices (N, 2, 3) and a size (N, C, H, W), or (N, 3, 4) and "
            f"(N, C, D, H, W), got shape {theta.shape} and size {size}"
        )
    columns = theta.reshape(len(theta), *[1] * rank, rank, rank + 1).unbind(-1)
    grid = columns[-1]
    for n, length in enumerate(reversed(size[2:])):
        steps = arange(length, dtype=summed_as(theta.dtype), device=theta.device) * 2 + (1 - length)
        coordinates = steps / (max(length - 1, 1) if align_corners else length)
        grid = grid + coordinates.view(length, *[1] * (n + 1)) * columns[n]
    return grid.to(theta.dtype)
