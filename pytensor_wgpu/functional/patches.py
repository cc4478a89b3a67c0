"""Images as patches, and channels as pixels."""

from __future__ import annotations

import math

from ..core import Tensor
from ..core.ops.checks import as_int
from ..errors import ShapeError
from .windows import PerDim, Window, expect_channels_first, output_size, per_dim, slide


def unfold(
    input: Tensor, kernel_size: PerDim, dilation: PerDim = 1, padding: PerDim = 0, stride: PerDim = 1
) -> Tensor:
    """`(N, C, H, W)` as `(N, C * taps, patches)`."""
    expect_channels_first("unfold", input, 2)
    settings = zip(
        per_dim("unfold", "kernel_size", kernel_size, 2),
        per_dim("unfold", "stride", stride, 2),
        per_dim("unfold", "dilation", dilation, 2),
        per_dim("unfold", "padding", padding, 2, minimum=0),
        strict=True,
    )
    geometry = [Window(size, step, gap, margin, margin) for size, step, gap, margin in settings]
    patches = math.prod(output_size("unfold", input, geometry))
    taps = slide(input, geometry).movedim((-2, -1), (-4, -3)).clone()
    return taps.view(*input.shape[:-3], math.prod(taps.shape[-5:-2]), patches)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`(..., C * r², H, W)` as `(..., C, H * r, W * r)`."""
    r = as_int("pixel_shuffle", "upscale_factor", upscale_factor, minimum=1)
    if input.ndim < 3 or input.shape[-3] % r**2:
        raise ShapeError(f"pixel_shuffle: expected (..., C * {r**2}, H, W), got shape {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width).movedim((-4, -3), (-3, -1))
    return blocks.clone().view(*batch, channels // r**2, height * r, width * r)
