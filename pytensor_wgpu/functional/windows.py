"""The sliding-window geometry that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

from ..core import Tensor
from ..core.ops.checks import as_int, expect_tensors
from ..core.ops.joining import pad
from ..core.ops.views import overlap_add, windows
from ..errors import ArgumentError, ShapeError
from ..ir.windows import Window

PerDim = int | Sequence[int]


def per_dim(op: str, name: str, value: PerDim, rank: int, minimum: int | None = 1) -> tuple[int, ...]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    if len(values) not in (1, rank):
        raise ArgumentError(f"{op}: {name} must be one integer or {rank}, got {value}")
    return tuple(as_int(op, name, each, minimum) for each in values * (rank // len(values)))


def expect_channels_first(op: str, input: Tensor, rank: int) -> None:
    expect_tensors(op, input)
    if input.ndim not in (rank + 1, rank + 2):
        sizes = "C, L" if rank == 1 else "C, H, W"
        raise ShapeError(f"{op}: expected (N, {sizes}) or ({sizes}), got shape {input.shape}")


def output_size(op: str, input: Tensor, geometry: Sequence[Window]) -> tuple[int, ...]:
    lengths = input.shape[-len(geometry) :]
    size = tuple(window.places(length) for window, length in zip(geometry, lengths, strict=True))
    if min(size) < 1 or 0 in lengths:
        reach = tuple(window.reach for window in geometry)
        raise ShapeError(
            f"{op}: a window that spans {reach} does not fit the padded input of shape {input.shape}"
        )
    return size


def slide(input: Tensor, geometry: Sequence[Window], fill: float = 0) -> Tensor:
    """`(..., H, W)` as `(..., places in H, places in W, taps in H, taps in W)`."""
    margins = [amount for window in reversed(geometry) for amount in (window.before, window.after)]
    result = pad(input, margins, value=fill) if any(margins) else input
    for dim, window in enumerate(geometry, input.ndim - len(geometry)):
        result = windows(result, dim, window.size, window.stride, window.dilation)
    return result


def unslide(taps: Tensor, geometry: Sequence[Window], size: Sequence[int]) -> Tensor:
    """The transpose of `slide`: sums every tap into the place that it came from."""
    first = taps.ndim - 2 * len(geometry)
    for dim, (window, length) in reversed(list(enumerate(zip(geometry, size, strict=True), first))):
        padded = overlap_add(taps, dim, window.before + length + window.after, window.stride, window.dilation)
        taps = padded.narrow(dim, window.before, length)
    return taps
