"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, get_args

from .. import functional as F
from ..core import Tensor
from ..core.ops.checks import as_int, expect_choice
from ..errors import ArgumentError
from ..functional.convolution import PerDim, conv_windows, expect_channels_first, per_dim
from ..ir.dtypes import DType
from . import init
from .module import Module
from .parameter import new_parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]


class _ConvNd(Module):
    """The sizes are tuples, with an entry for each dimension."""

    _repr_fields = (
        "in_channels out_channels kernel_size= stride= padding=?0 dilation=?1 output_padding=?0 groups=?1 "
        "bias=?True padding_mode=?zeros"
    )

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        expect_choice(op, "padding_mode", padding_mode, ["zeros"] if transposed else get_args(PaddingMode))
        self.in_channels = as_int(op, "in_channels", in_channels, 1)
        self.out_channels = as_int(op, "out_channels", out_channels, 1)
        self.groups = as_int(op, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{op}: groups={groups} must divide both in_channels={in_channels} "
                f"and out_channels={out_channels}"
            )
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.transposed, self.output_padding, self.padding_mode = transposed, output_padding, padding_mode
        self._pad_amounts()  # checks the padding
        self.weight = new_parameter(*self._weight_shape(), device=device, dtype=dtype)
        self.register_parameter(
            "bias", new_parameter(out_channels, device=device, dtype=dtype) if bias else None
        )
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        rows, columns = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return rows, columns // self.groups, *self.kernel_size

    def _pad_amounts(self) -> list[int]:
        windows = conv_windows(
            type(self).__name__, self.kernel_size, self.stride, self.padding, self.dilation
        )
        return [amount for window in reversed(windows) for amount in (window.before, window.after)]

    _reversed_padding_repeated_twice = property(_pad_amounts)

    def reset_parameters(self) -> None:
        init.fan_in_uniform_(math.prod(self.weight.shape[1:]), self.weight, self.bias)


def _sizes(layer: _Conv | _ConvTransposeNd, name: str, value: PerDim, minimum: int = 1) -> tuple[int, ...]:
    return per_dim(type(layer).__name__, name, value, layer._spatial_dims, minimum)


class _Conv(_ConvNd):
    _spatial_dims: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerDim,
        stride: PerDim = 1,
        padding: PerDim | Literal["same", "valid"] = 0,
        dilation: PerDim = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            _sizes(self, "kernel_size", kernel_size),
            _sizes(self, "stride", stride),
            padding if isinstance(padding, str) else _sizes(self, "padding", padding, 0),
            _sizes(self, "dilation", dilation),
            False,
            (0,) * self._spatial_dims,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: PerDim | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._pad_amounts(), self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._spatial_dims - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Slides learned filters along a signal.

    `y[o, i] = bias[o] + Σ weight[o, c, k] * x[c, i + k]`.
    Maps `(N, in_channels, L)` to `(N, out_channels, L')`, where
    `L' = (L + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. The weight is
    `(out_channels, in_channels / groups, kernel_size)`. It and the bias start uniform within
    `±1 / sqrt(fan_in)`.
    """

    _spatial_dims = 1


class Conv2d(_Conv):
    """Slides learned filters over an image.

    `y[o, i, j] = bias[o] + Σ weight[o, c, k, l] * x[c, i + k, j + l]`.
    Maps `(N, in_channels, H, W)` to `(N, out_channels, H', W')`, with each size as in `Conv1d`. The weight is
    `(out_channels, in_channels / groups, KH, KW)`. It and the bias start uniform within `±1 / sqrt(fan_in)`.
    """

    _spatial_dims = 2


class Conv3d(_Conv):
    """Slides learned filters through a volume or a video: as `Conv2d`, on `(N, in_channels, D, H, W)`."""

    _spatial_dims = 3


class _ConvTransposeNd(_ConvNd):
    _spatial_dims: ClassVar[int]
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerDim,
        stride: PerDim = 1,
        padding: PerDim = 0,
        output_padding: PerDim = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerDim = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            _sizes(self, "kernel_size", kernel_size),
            _sizes(self, "stride", stride),
            _sizes(self, "padding", padding, 0),
            _sizes(self, "dilation", dilation),
            True,
            _sizes(self, "output_padding", output_padding, 0),
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _output_padding(self, input: Tensor, output_size: Sequence[int] | None, *_: Any) -> tuple[int, ...]:
        """What gives the result the size `output_size`."""
        if output_size is None:
            return self.output_padding
        op, rank = type(self).__name__, self._spatial_dims
        expect_channels_first(op, input, rank)
        windows = conv_windows(op, self.kernel_size, self.stride, self.padding, self.dilation)
        sides = zip(input.shape[-rank:], windows, strict=True)
        least = [(n - 1) * w.stride + w.reach - w.before - w.after for n, w in sides]
        asked = _sizes(self, "output_size", list(output_size)[-rank:])
        extras = tuple(n - m for n, m in zip(asked, least, strict=True))
        if not all(0 <= extra < w.stride for extra, w in zip(extras, windows, strict=True)):
            raise ArgumentError(f"{op}: output_size {asked} must be {least}, plus less than the stride")
        return extras

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._spatial_dims - 1]
        geometry = self.stride, self.padding, self._output_padding(input, output_size)
        return convolve(input, self.weight, self.bias, *geometry, self.groups, self.dilation)


class ConvTranspose1d(_ConvTransposeNd):
    """Lengthens a signal with learned filters: the transpose of `Conv1d`.

    Maps `(N, in_channels, L)` to `(N, out_channels, L')`, where
    `L' = (L - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`. The weight is
    `(in_channels, out_channels / groups, kernel_size)`, and starts as that of the matching `Conv1d`. A
    call may give an `output_size`, which then decides `output_padding`.
    """

    _spatial_dims = 1


class ConvTranspose2d(_ConvTransposeNd):
    """Enlarges an image with learned filters: the transpose of `Conv2d`.

    Maps `(N, in_channels, H, W)` to `(N, out_channels, H', W')`, and is otherwise as `ConvTranspose1d`.
    """

    _spatial_dims = 2


class ConvTranspose3d(_ConvTransposeNd):
    """Enlarges a volume with learned filters: the transpose of `Conv3d`. See `ConvTranspose1d`."""

    _spatial_dims = 3
