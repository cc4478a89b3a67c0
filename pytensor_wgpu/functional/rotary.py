"""Rotary position embedding."""

from __future__ import annotations

import math
from typing import Any

from ..core import Tensor
from ..core.dispatch import is_tensor
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.creation import iota
from ..core.ops.pointwise import as_indices
from ..core.tape import track
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import summed_as


def as_position(op: str, name: str, position: Any) -> Any:
    """An integer, or one that lives on the device, as a tensor of shape ()."""
    if not is_tensor(position):
        return as_int(op, name, position, minimum=0)
    position = as_indices(op, name, position)
    if position.numel() != 1:
        raise ShapeError(f"{op}: {name} must be one integer, got shape {position.shape}")
    return position.reshape(())


def rotary_embedding(input: Tensor, offset: int = 0, base: float = 10000.0) -> Tensor:
    """For `(..., T, D)`: turns features `i` and `i + D/2` of place `t` by `(offset + t) * base^(-2i/D)`.

    `offset` may be an integer tensor, such as a cache's position.
    """
    op = "rotary_embedding"
    expect_floats(op, input)
    if input.ndim < 2 or input.shape[-1] % 2:
        raise ShapeError(f"{op}: expected (..., T, D) with an even D, got shape {input.shape}")
    if not base > 0:
        raise ArgumentError(f"{op}: base must be positive, got {base}")
    backend, half = input._storage.backend, input.shape[-1] // 2
    places = iota(input.shape[-2], backend) + as_position(op, "offset", offset)
    rates = (iota(half, backend).to(summed_as(input.dtype)) * (-math.log(base) / max(half, 1))).exp()
    angles = places.view(-1, 1, 1) * rates if places.numel() else rates.expand(0, 1, half)
    cos, sin, is_first = angles.cos(), angles.sin(), iota(2, backend).view(2, 1) == 0
    out = _turned(input.detach(), where(is_first, cos, sin), where(is_first, -sin, cos))
    return track(op, out, (input, _turned, where(is_first, cos, -sin), where(is_first, sin, cos)))


def _turned(x: Tensor, of_first: Tensor, of_second: Tensor) -> Tensor:
    """Both halves come from one elementwise kernel. The factors are `(T, 2, D/2)`."""
    first, second = x.unflatten(-1, of_first.shape[1:]).split(1, -2)
    return (first * of_first + second * of_second).flatten(-2).to(x.dtype)
