"""Layers that only change their input's shape: they rearrange or resize it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from .. import functional as F
from ..core import Tensor
from ..core.ops.views import flatten, unflatten
from ..functional.convolution import PerDim
from .module import Module

__all__ = [
    "Identity", "Flatten", "Unflatten", "PixelShuffle", "PixelUnshuffle", "ChannelShuffle", "Unfold", "Fold",
    "Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d",
]  # fmt: skip

ResizeMode = Literal["nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic", "trilinear"]


class Identity(Module):
    """Passes its input on unchanged."""

    _repr_fields = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Joins dimensions into one: by default, `(N, ...)` becomes `(N, features)`."""

    _repr_fields = "start_dim= end_dim="

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits the dimension `dim` into several, of sizes `unflattened_size`."""

    _repr_fields = "dim= unflattened_size="

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return unflatten(input, self.dim, self.unflattened_size)


class PixelShuffle(Module):
    """Turns channels into pixels: `(N, C * r², H, W)` becomes `(N, C, H * r, W * r)`."""

    _repr_fields = "upscale_factor="

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """Turns pixels into channels: `(N, C, H * r, W * r)` becomes `(N, C * r², H, W)`."""

    _repr_fields = "downscale_factor="

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Module):
    """Interleaves `groups` equal groups of the channels of `(N, C, ...)`."""

    _repr_fields = "groups="

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)


class Unfold(Module):
    """Extracts sliding patches: `(N, C, H, W)` becomes `(N, C * KH * KW, patches)`."""

    _repr_fields = "kernel_size= dilation= padding= stride="

    def __init__(
        self, kernel_size: PerDim, dilation: PerDim = 1, padding: PerDim = 0, stride: PerDim = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """Sums patches into an image: `(N, C * KH * KW, patches)` becomes `(N, C, *output_size)`."""

    _repr_fields = "output_size= kernel_size= dilation= padding= stride="

    def __init__(
        self,
        output_size: PerDim,
        kernel_size: PerDim,
        dilation: PerDim = 1,
        padding: PerDim = 0,
        stride: PerDim = 1,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class Upsample(Module):
    """Resizes `(N, C, ...)` to `size`, or by `scale_factor`, from the nearest element or from several.

    The modes and limits are those of `F.interpolate`.
    """

    _repr_fields = "size=?None scale_factor=?None mode=!"

    def __init__(
        self,
        size: PerDim | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: ResizeMode = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode, self.align_corners = size, scale_factor, mode, align_corners
        self.recompute_scale_factor = recompute_scale_factor
        if type(scale_factor) is int:
            self.scale_factor = float(scale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(Upsample):
    """`Upsample` from the nearest pixel."""

    def __init__(
        self, size: PerDim | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with `align_corners`."""

    def __init__(
        self, size: PerDim | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
