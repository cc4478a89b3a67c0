"""Convolution, and the sliding windows that pooling shares with it.

The composed forms of the op and its two gradients each unfold windows and run a matmul.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor
from ..core.dispatch import composed_form, emit
from ..core.modes import activation_dtype
from ..core.ops.checks import as_int, expect_choice, expect_tensors
from ..core.ops.joining import joined, pad
from ..core.ops.pointwise import cast, mixed_floats
from ..core.ops.views import overlap_add, windows
from ..core.tape import track
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import DType, summed_as
from ..ir.layout import Shape, Window

__all__ = ["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"]

MAX_UNFOLDED = 2**24  # elements; a larger batch is unfolded a part at a time

PerDim = int | Sequence[int]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves `(N, C, L)` with a weight `(out, C / groups, K)`. `padding` may be "same" or "valid"."""
    return _convolve("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves `(N, C, H, W)` with a weight `(out, C / groups, KH, KW)`, and is otherwise as `conv1d`."""
    return _convolve("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """The transpose of `conv1d`: `(N, C, L)` with a weight `(C, out / groups, K)`.

    `output_padding` lengthens the result at its end. It must be less than the stride or the dilation.
    """
    return _convolve_transposed(
        "conv_transpose1d", 1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """As `conv_transpose1d`, for `(N, C, H, W)` with a weight `(C, out / groups, KH, KW)`."""
    return _convolve_transposed(
        "conv_transpose2d", 2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def _convolve_transposed(
    op: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDim,
    padding: PerDim,
    output_padding: PerDim,
    groups: int,
    dilation: PerDim,
) -> Tensor:
    expect_channels_first(op, input, rank)
    (x, weight, bias), widest = mixed_floats(
        op, input if input.ndim == rank + 2 else input[None], weight, bias
    )
    groups = as_int(op, "groups", groups, minimum=1)
    shapes = f"an input of shape {input.shape} and a weight of shape {weight.shape}"
    if weight.ndim != rank + 2 or not weight.numel() or x.shape[1] != len(weight) or len(weight) % groups:
        raise ShapeError(f"{op}: {shapes} do not fit; the weight must be (in, out / {groups}, *kernel)")
    channels = weight.shape[1] * groups
    if bias is not None and bias.shape != (channels,):
        raise ShapeError(f"{op}: {shapes} need a bias of shape {(channels,)}, got {bias.shape}")
    geometry = conv_windows(op, weight.shape[2:], stride, per_dim(op, "padding", padding, rank, 0), dilation)
    sides = list(
        zip(geometry, x.shape[2:], per_dim(op, "output_padding", output_padding, rank, 0), strict=True)
    )
    if any(extra >= max(window.stride, window.dilation) for window, _, extra in sides):
        raise ArgumentError(
            f"{op}: output_padding {output_padding} must be less than the stride {stride} or the dilation"
        )
    size = tuple((n - 1) * w.stride + w.reach - w.before - w.after + extra for w, n, extra in sides)
    if min(*size, *x.shape[2:]) < 1:
        raise ShapeError(f"{op}: {shapes} with padding {padding} leave nothing")
    if any(extra >= window.stride for window, _, extra in sides):  # no convolution has this transpose
        whole = _convolve_transposed(op, rank, input, weight, None, stride, 0, 0, groups, dilation)
        out = pad(whole, [n for w, _, extra in reversed(sides) for n in (-w.before, extra - w.after)])
        return out if bias is None else cast(out + bias.view(-1, *[1] * rank), out.dtype)
    shapes_of = (len(x), channels, *size), tuple(weight.shape), tuple(x.shape)
    out = _Convolution(*shapes_of, summed_as(widest), geometry, groups).input_grad(x, weight)
    if bias is not None:
        out = out + bias.view(-1, *[1] * rank)
    return cast(out if input.ndim == rank + 2 else out.squeeze(0), activation_dtype(widest))


def conv_windows(
    op: str, kernel: Sequence[int], stride: PerDim, padding: PerDim | str, dilation: PerDim
) -> tuple[Window, ...]:
    rank = len(kernel)
    strides, dilations = per_dim(op, "stride", stride, rank), per_dim(op, "dilation", dilation, rank)
    if isinstance(padding, str):
        expect_choice(op, "padding", padding, ("same", "valid"))
        if padding == "same" and max(strides) > 1:
            raise ArgumentError(f"{op}: padding='same' needs a stride of 1, got {stride}")
        totals = [d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilations, strict=True)]
    else:
        totals = [2 * each for each in per_dim(op, "padding", padding, rank, minimum=0)]
    return tuple(
        Window(k, s, d, total // 2, total - total // 2)
        for k, s, d, total in zip(kernel, strides, dilations, totals, strict=True)
    )


def _convolve(
    op: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDim,
    padding: PerDim | str,
    dilation: PerDim,
    groups: int,
) -> Tensor:
    expect_channels_first(op, input, rank)
    (x, weight, bias), widest = mixed_floats(
        op, input if input.ndim == rank + 2 else input.unsqueeze(0), weight, bias
    )
    groups = as_int(op, "groups", groups, minimum=1)
    if (
        weight.ndim != rank + 2
        or not weight.numel()
        or x.shape[1] != weight.shape[1] * groups
        or len(weight) % groups
    ):
        raise ShapeError(
            f"{op}: an input of shape {input.shape} does not fit a weight of shape {weight.shape} with "
            f"groups={groups}; the weight must be (out channels, {x.shape[1]} / groups, *kernel)"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"{op}: a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
    geometry = conv_windows(op, weight.shape[2:], stride, padding, dilation)
    shape = (len(x), len(weight), *output_size(op, input, geometry))
    out = _Convolution(tuple(x.shape), tuple(weight.shape), shape, summed_as(widest), geometry, groups).apply(
        x, weight
    )
    if bias is not None:
        out = out + bias.view(-1, *[1] * rank)
    return cast(out if input.ndim == rank + 2 else out.squeeze(0), activation_dtype(widest))


class _Convolution(NamedTuple):
    """A convolution and its two gradients. The derivatives of each are the other two."""

    input_shape: Shape
    weight_shape: Shape
    output_shape: Shape
    dtype: DType
    geometry: tuple[Window, ...]
    groups: int

    def apply(self, x: Tensor, w: Tensor) -> Tensor:
        out = emit("conv", [x, w], self.output_shape, self.dtype, geometry=self.geometry, groups=self.groups)
        return track("conv", out, (x, self.input_grad, w), (w, self.weight_grad, x))

    def input_grad(self, y: Tensor, w: Tensor) -> Tensor:
        shape, _, _, dtype, geometry, groups = self
        out = emit("conv_input_grad", [y, w], shape, dtype, geometry=geometry, groups=groups, size=shape[2:])
        return track("conv_transpose", out, (y, self.apply, w), (w, lambda g, y: self.weight_grad(y, g), y))

    def weight_grad(self, y: Tensor, x: Tensor) -> Tensor:
        _, shape, _, dtype, geometry, groups = self
        out = emit("conv_weight_grad", [y, x], shape, dtype, geometry=geometry, groups=groups)
        edges = (y, lambda g, x: self.apply(x, g), x), (x, lambda g, y: self.input_grad(y, g), y)
        return track("conv_weight_grad", out, *edges)


def _examples_per_chunk(channels: int, size: Sequence[int], geometry: Sequence[Window]) -> int:
    per_example = channels * math.prod(w.size * w.places(n) for w, n in zip(geometry, size, strict=True))
    return max(MAX_UNFOLDED // per_example, 1)


def _by_group(x: Tensor, groups: int, row_dims: int) -> Tensor:
    """`(*row dims, *column dims)` as `(groups, rows, columns)`."""
    return x.reshape(groups, math.prod(x.shape[:row_dims]) // groups, math.prod(x.shape[row_dims:]))


def _im2col(x: Tensor, geometry: Sequence[Window], groups: int) -> Tensor:
    rank = len(geometry)
    places, taps = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    unfolded = slide(x, geometry).permute(1, *taps, 0, *places)
    return _by_group(unfolded, groups, 1 + rank)  # (G, C/G·taps, N·places)


@composed_form("conv")
def _conv(x: Tensor, weight: Tensor, geometry: Sequence[Window], groups: int) -> Tensor:
    size, filters = output_size("conv", x, geometry), _by_group(weight, groups, 1)
    parts = x.split(_examples_per_chunk(x.shape[1], x.shape[2:], geometry))
    return joined(
        [
            (filters @ _im2col(part, geometry, groups)).view(len(weight), len(part), *size).transpose(0, 1)
            for part in parts
        ]
    )


@composed_form("conv_input_grad")
def _conv_input_grad(
    g: Tensor, weight: Tensor, geometry: Sequence[Window], groups: int, size: Sequence[int]
) -> Tensor:
    rank, channels = len(geometry), weight.shape[1] * groups
    taps, places = range(1, 1 + rank), range(2 + rank, 2 + 2 * rank)
    gradients = []
    for part in g.split(_examples_per_chunk(channels, size, geometry)):
        columns = _by_group(weight, groups, 1).mT @ _by_group(part.transpose(0, 1), groups, 1)
        columns = columns.view(channels, *weight.shape[2:], len(part), *part.shape[2:])
        gradients.append(unslide(columns.permute(1 + rank, 0, *places, *taps), geometry, size))
    return joined(gradients)


@composed_form("conv_weight_grad")
def _conv_weight_grad(g: Tensor, x: Tensor, geometry: Sequence[Window], groups: int) -> Tensor:
    count = _examples_per_chunk(x.shape[1], x.shape[2:], geometry)
    first, *rest = (
        _by_group(g_part.transpose(0, 1), groups, 1) @ _im2col(x_part, geometry, groups).mT
        for g_part, x_part in zip(g.split(count), x.split(count), strict=True)
    )
    return sum(rest, first).view(g.shape[1], x.shape[1] // groups, *(window.size for window in geometry))


def per_dim(op: str, name: str, value: PerDim, rank: int, minimum: int | None = 1) -> tuple[int, ...]:
    is_listed = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    values: list[Any] = list(value) if is_listed else [value]  # type: ignore[arg-type]
    if len(values) not in (1, rank):
        raise ArgumentError(f"{op}: {name} must be one integer or {rank}, got {value}")
    return tuple(as_int(op, name, each, minimum) for each in values * (rank // len(values)))


def expect_channels_first(op: str, input: Tensor, rank: int) -> None:
    expect_tensors(op, input)
    if input.ndim not in (rank + 1, rank + 2):
        sizes = ("C, L", "C, H, W", "C, D, H, W")[rank - 1]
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
