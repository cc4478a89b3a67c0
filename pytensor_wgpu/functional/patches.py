"""Ops that rearrange an image: into patches and back, and between its pixels and its channels."""

from __future__ import annotations

import math

from ..core import Tensor
from ..core.ops.checks import as_int, expect_floats
from ..errors import ShapeError
from ..ir.layout import Window
from .convolution import PerDim, expect_channels_first, output_size, per_dim, slide, unslide

__all__ = ["unfold", "fold", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"]


def _patch_windows(
    op: str, kernel_size: PerDim, dilation: PerDim, padding: PerDim, stride: PerDim
) -> list[Window]:
    settings = zip(
        per_dim(op, "kernel_size", kernel_size, 2),
        per_dim(op, "stride", stride, 2),
        per_dim(op, "dilation", dilation, 2),
        per_dim(op, "padding", padding, 2, minimum=0),
        strict=True,
    )
    return [Window(size, step, gap, margin, margin) for size, step, gap, margin in settings]


def unfold(
    input: Tensor, kernel_size: PerDim, dilation: PerDim = 1, padding: PerDim = 0, stride: PerDim = 1
) -> Tensor:
    """Extracts sliding patches (im2col): `(N, C, H, W)` becomes `(N, C * KH * KW, patches)`."""
    expect_channels_first("unfold", input, 2)
    geometry = _patch_windows("unfold", kernel_size, dilation, padding, stride)
    patches = math.prod(output_size("unfold", input, geometry))
    taps = slide(input, geometry).movedim((-2, -1), (-4, -3)).clone()
    return taps.view(*input.shape[:-3], math.prod(taps.shape[-5:-2]), patches)


def fold(
    input: Tensor,
    output_size: PerDim,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: PerDim = 0,
    stride: PerDim = 1,
) -> Tensor:
    """Sums patches into an image (col2im): `(N, C * KH * KW, patches)` becomes `(N, C, *output_size)`."""
    expect_floats("fold", input)
    geometry = _patch_windows("fold", kernel_size, dilation, padding, stride)
    size = per_dim("fold", "output_size", output_size, 2)
    kernel, places = [w.size for w in geometry], [w.places(n) for w, n in zip(geometry, size, strict=True)]
    fits = input.ndim in (2, 3) and min(places) > 0 and input.shape[-1] == math.prod(places)
    if not fits or input.shape[-2] % math.prod(kernel):
        raise ShapeError(
            f"fold: an image of size {size} has {places[0]} × {places[1]} patches, so the input must be "
            f"(N, C * {math.prod(kernel)}, {math.prod(places)}), got shape {input.shape}"
        )
    taps = input.reshape(*input.shape[:-2], input.shape[-2] // math.prod(kernel), *kernel, *places)
    return unslide(taps.movedim((-4, -3), (-2, -1)), geometry, size).clone()


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns channels into pixels: `(..., C * r², H, W)` becomes `(..., C, H * r, W * r)`."""
    r = as_int("pixel_shuffle", "upscale_factor", upscale_factor, minimum=1)
    if input.ndim < 3 or input.shape[-3] % r**2:
        raise ShapeError(f"pixel_shuffle: expected (..., C * {r**2}, H, W), got shape {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width).movedim((-4, -3), (-3, -1))
    return blocks.clone().view(*batch, channels // r**2, height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turns pixels into channels: `(..., C, H * r, W * r)` becomes `(..., C * r², H, W)`."""
    r = as_int("pixel_unshuffle", "downscale_factor", downscale_factor, minimum=1)
    if input.ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle: expected (..., C, H * {r}, W * {r}), got shape {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return blocks.clone().view(*batch, channels * r**2, height // r, width // r)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves `groups` equal groups of the channels of `(N, C, ...)`."""
    groups = as_int("channel_shuffle", "groups", groups, minimum=1)
    if input.ndim < 3 or input.shape[1] % groups:
        raise ShapeError(f"channel_shuffle: expected (N, C * {groups}, L, ...), got shape {input.shape}")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).clone().view(input.shape)
