"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from .. import functional as F
from ..core import Tensor
from ..functional.adaptive_pooling import OutputSize
from ..functional.convolution import PerDim, per_dim
from .module import Module

__all__ = [
    "MaxPool1d", "MaxPool2d", "MaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "LPPool1d", "LPPool2d",
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _Pool(Module):
    _repr_fields = "kernel_size= stride= padding="

    def __init__(self, kernel_size: PerDim, stride: PerDim | None, padding: PerDim, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride

    def _pool_window(self) -> tuple[PerDim, PerDim, PerDim]:
        return self.kernel_size, self.stride, self.padding


class _MaxPool(_Pool):
    _repr_fields = "kernel_size= stride= padding= dilation= ceil_mode="

    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        dilation: PerDim = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation, self.return_indices = dilation, return_indices


class MaxPool1d(_MaxPool):
    """Keeps the largest value of each window of a signal.

    Maps `(N, C, L)` to `(N, C, L')`, with `L'` as in `Conv1d`. The stride is the kernel's size unless given.
    """

    def forward(self, input: Tensor) -> Any:
        return F.max_pool1d(input, *self._pool_window(), self.dilation, self.ceil_mode, self.return_indices)


class MaxPool2d(_MaxPool):
    """Keeps the largest value of each window of an image.

    Maps `(N, C, H, W)` to `(N, C, H', W')`, as `Conv2d` does. The stride is the kernel's size unless given.
    """

    def forward(self, input: Tensor) -> Any:
        return F.max_pool2d(input, *self._pool_window(), self.dilation, self.ceil_mode, self.return_indices)


class MaxPool3d(_MaxPool):
    """Keeps the largest value of each window of a volume: as `MaxPool2d`, on `(N, C, D, H, W)`."""

    def forward(self, input: Tensor) -> Any:
        return F.max_pool3d(input, *self._pool_window(), self.dilation, self.ceil_mode, self.return_indices)


class AvgPool1d(_Pool):
    """Averages each window of a signal.

    Maps `(N, C, L)` to `(N, C, L')`, with `L'` as in `Conv1d`. The stride is the kernel's size unless given.
    """

    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        self.kernel_size, self.stride, self.padding = (
            per_dim("AvgPool1d", "each size", each, 1, None) for each in self._pool_window()
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, *self._pool_window(), self.ceil_mode, self.count_include_pad)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override


class AvgPool2d(_AvgPool):
    """Averages each window of an image.

    Maps `(N, C, H, W)` to `(N, C, H', W')`, as `Conv2d` does. The stride is the kernel's size unless given.
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool2d(
            input, *self._pool_window(), self.ceil_mode, self.count_include_pad, self.divisor_override
        )


class AvgPool3d(_AvgPool):
    """Averages each window of a volume: as `AvgPool2d`, on `(N, C, D, H, W)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool3d(
            input, *self._pool_window(), self.ceil_mode, self.count_include_pad, self.divisor_override
        )


class _LPPool(Module):
    _repr_fields = "norm_type= kernel_size= stride= ceil_mode="

    def __init__(
        self, norm_type: float, kernel_size: PerDim, stride: PerDim | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = (
            norm_type,
            kernel_size,
            stride,
            ceil_mode,
        )


class LPPool1d(_LPPool):
    """`(Σ xᵖ)^(1/p)` over each window of a signal, where p is `norm_type`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool1d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPool):
    """`(Σ xᵖ)^(1/p)` over each window of an image, where p is `norm_type`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool2d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class _AdaptivePool(Module):
    _repr_fields = "output_size="

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size


class AdaptiveAvgPool1d(_AdaptivePool):
    """Averages a signal of any length down to a fixed one: `(N, C, L)` to `(N, C, output_size)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Averages an image of any size down to a fixed one: `(N, C, H, W)` to `(N, C, *output_size)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptivePool):
    """Averages a volume of any size down to a fixed one: `(N, C, D, H, W)` to `(N, C, *output_size)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Keeps the largest value in each part of a signal: `(N, C, L)` to `(N, C, output_size)`."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Keeps the largest value in each cell of a grid: `(N, C, H, W)` to `(N, C, *output_size)`."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Keeps the largest value in each cell of a grid: `(N, C, D, H, W)` to `(N, C, *output_size)`."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class _MaxUnpool(_Pool):
    _spatial_dims: ClassVar[int]

    def __init__(self, kernel_size: PerDim, stride: PerDim | None = None, padding: PerDim = 0) -> None:
        super().__init__(kernel_size, stride, padding, False)
        self.kernel_size, self.stride, self.padding = (
            per_dim(type(self).__name__, "each size", each, self._spatial_dims, 0)
            for each in self._pool_window()
        )

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        unpool = (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)[self._spatial_dims - 1]
        return unpool(input, indices, *self._pool_window(), output_size)


class MaxUnpool1d(_MaxUnpool):
    """Puts the values of `MaxPool1d` back at their indices, with zeros elsewhere."""

    _spatial_dims = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts the values of `MaxPool2d` back at their indices, with zeros elsewhere."""

    _spatial_dims = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts the values of `MaxPool3d` back at their indices, with zeros elsewhere."""

    _spatial_dims = 3
