"""Convolution and pooling of volumes, `(N, C, D, H, W)`, made of those of images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core import Tensor
from ..core.modes import in_float32
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.joining import pad
from ..errors import ArgumentError, ShapeError
from .adaptive_pooling import OutputSize, adaptive_avg, adaptive_max_pool2d, adaptive_sizes
from .convolution import (
    PerDim,
    conv2d,
    conv_transpose2d,
    conv_windows,
    expect_channels_first,
    output_size,
    per_dim,
    slide,
    unslide,
)
from .pooling import (
    avg_pool2d,
    max_pool2d,
    pool_windows,
    unpool,
)

__all__ = [
    "conv3d", "conv_transpose3d", "max_pool3d", "avg_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d",
    "max_unpool3d",
]  # fmt: skip


def _batched(op: str, input: Tensor, weight: Tensor, channels: Callable[[], int]) -> Tensor:
    expect_channels_first(op, input, 3)
    if weight.ndim != 5 or not weight.numel() or input.shape[-4] != channels() or 0 in input.shape[-3:]:
        raise ShapeError(
            f"{op}: an input of shape {input.shape} does not fit a weight of shape {weight.shape}"
        )
    return input if input.ndim == 5 else input.unsqueeze(0)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves `(N, C, D, H, W)` with a weight `(out, C / groups, KD, KH, KW)`, otherwise as `conv1d`."""
    x = _batched("conv3d", input, weight, lambda: weight.shape[1] * as_int("conv3d", "groups", groups, 1))
    depth, *plane = geometry = conv_windows("conv3d", weight.shape[2:], stride, padding, dilation)
    count = output_size("conv3d", input, geometry)[0]
    # The depths of the result join the batch, and the taps along the depth join the channels.
    slabs = slide(x.movedim(2, -1), [depth]).permute(0, 4, 1, 5, 2, 3)  # (N, D', C, KD, H, W)
    out = conv2d(
        slabs.flatten(2, 3).flatten(0, 1),
        weight.flatten(1, 2),
        bias,
        [window.stride for window in plane],
        padding if isinstance(padding, str) else [window.before for window in plane],
        [window.dilation for window in plane],
        groups,
    )
    out = out.unflatten(0, (len(x), count)).transpose(1, 2).contiguous()
    return out if input.ndim == 5 else out.squeeze(0)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """As `conv_transpose1d`, for `(N, C, D, H, W)` with a weight `(C, out / groups, KD, KH, KW)`."""
    op = "conv_transpose3d"
    x = _batched(op, input, weight, lambda: len(weight))
    margins = per_dim(op, "padding", padding, 3, 0)
    extras = per_dim(op, "output_padding", output_padding, 3, 0)
    depth, *plane = conv_windows(op, weight.shape[2:], stride, 0, dilation)
    length = (x.shape[2] - 1) * depth.stride + depth.reach
    if extras[0] >= max(depth.stride, depth.dilation):
        raise ArgumentError(f"{op}: output_padding {extras} must be less than the stride or the dilation")
    if length + extras[0] <= 2 * margins[0]:
        raise ShapeError(f"{op}: an input of shape {input.shape} with padding {padding} leaves nothing")
    strides, dilations = [w.stride for w in plane], [w.dilation for w in plane]
    slices = x.transpose(1, 2).flatten(0, 1)
    taps = conv_transpose2d(
        slices, weight.flatten(1, 2), None, strides, margins[1:], extras[1:], groups, dilations
    )
    channels = taps.shape[1] // depth.size
    if bias is not None and bias.shape != (channels,):
        raise ShapeError(f"{op}: expected a bias of shape {(channels,)}, got {bias.shape}")
    taps = taps.reshape(len(x), x.shape[2], channels, depth.size, *taps.shape[2:]).permute(0, 2, 4, 5, 1, 3)
    whole = unslide(taps, [depth], [length]).movedim(-1, 2)
    out = pad(whole, (0, 0, 0, 0, 0, extras[0])).narrow(2, margins[0], length + extras[0] - 2 * margins[0])
    out = out.contiguous() if bias is None else (out + bias.view(-1, 1, 1, 1)).to(out.dtype)
    return out if input.ndim == 5 else out.squeeze(0)


def _in_two_passes(
    input: Tensor, over_plane: Callable[[Tensor], Any], over_depth: Callable[[Tensor], Any]
) -> Any:
    """Pools each slice, and then the images whose rows are the slices. Both may also give indices."""
    slices = over_plane(input.flatten(0, -4))
    values, in_plane = slices if isinstance(slices, tuple) else (slices, None)
    pooled = over_depth(values.flatten(2).unsqueeze(1))
    out, rows = pooled if isinstance(pooled, tuple) else (pooled, None)
    shape = (*input.shape[:-3], out.shape[2], *values.shape[2:])
    if in_plane is None or rows is None:
        return out.reshape(shape)
    rows = rows.flatten(1)
    depths = rows // out.shape[3]
    indices = depths * (input.shape[-2] * input.shape[-1]) + in_plane.flatten(1).gather(1, rows)
    return out.reshape(shape), indices.view(shape)


def max_pool3d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest of each window of `(N, C, D, H, W)`. The stride is the kernel's size unless given."""
    geometry = pool_windows("max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode)
    size, step, gap, margin, _ = zip(*geometry, strict=True)
    flags = ceil_mode, return_indices
    return _in_two_passes(
        input,
        lambda x: max_pool2d(x, size[1:], step[1:], margin[1:], gap[1:], *flags),
        lambda x: max_pool2d(x, (size[0], 1), (step[0], 1), (margin[0], 0), (gap[0], 1), *flags),
    )


@in_float32
def avg_pool3d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `(N, C, D, H, W)`."""
    expect_floats("avg_pool3d", input)
    geometry = pool_windows("avg_pool3d", 3, input, kernel_size, stride, padding, 1, ceil_mode)
    size, step, _, margin, _ = zip(*geometry, strict=True)
    flags, first_divisor = (ceil_mode, count_include_pad), None if divisor_override is None else 1
    return _in_two_passes(
        input,
        lambda x: avg_pool2d(x, size[1:], step[1:], margin[1:], *flags, first_divisor),
        lambda x: avg_pool2d(x, (size[0], 1), (step[0], 1), (margin[0], 0), *flags, divisor_override),
    )


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means over a grid of `output_size` on `(N, C, D, H, W)`. None keeps a dimension's size."""
    return adaptive_avg(input, adaptive_sizes("adaptive_avg_pool3d", 3, input, output_size))


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest in each cell of a grid of `output_size` on `(N, C, D, H, W)`."""
    depth, *plane = adaptive_sizes("adaptive_max_pool3d", 3, input, output_size)
    return _in_two_passes(
        input,
        lambda x: adaptive_max_pool2d(x, plane, return_indices),
        lambda x: adaptive_max_pool2d(x, (depth, None), return_indices),
    )


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts the values of `max_pool3d` back at their `indices`, with zeros elsewhere."""
    return unpool("max_unpool3d", 3, input, indices, kernel_size, stride, padding, output_size)
