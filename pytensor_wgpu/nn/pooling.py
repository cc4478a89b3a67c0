"""Pooling layers. None has parameters."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ..core import Tensor
from ..functional.pooling import OutputSize
from ..functional.windows import PerDim
from .module import Module


class _Pool(Module):
    def __init__(self, kernel_size: PerDim, stride: PerDim | None, padding: PerDim, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride

    def _window(self) -> tuple[PerDim, PerDim, PerDim]:
        return self.kernel_size, self.stride, self.padding


class _MaxPool(_Pool):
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
        return F.max_pool1d(input, *self._window(), self.dilation, self.ceil_mode, self.return_indices)


class MaxPool2d(_MaxPool):
    """Keeps the largest value of each window of an image.

    Maps `(N, C, H, W)` to `(N, C, H', W')`, as `Conv2d` does. The stride is the kernel's size unless given.
    """

    def forward(self, input: Tensor) -> Any:
        return F.max_pool2d(input, *self._window(), self.dilation, self.ceil_mode, self.return_indices)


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

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, *self._window(), self.ceil_mode, self.count_include_pad)


class AvgPool2d(_Pool):
    """Averages each window of an image.

    Maps `(N, C, H, W)` to `(N, C, H', W')`, as `Conv2d` does. The stride is the kernel's size unless given.
    """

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

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool2d(
            input, *self._window(), self.ceil_mode, self.count_include_pad, self.divisor_override
        )


class _AdaptivePool(Module):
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
