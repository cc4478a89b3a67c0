"""Functions that change an image's values. Pillow does the work on its own images."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import functional as F
from ...core import Tensor
from ...core.ops.creation import tensor
from ...core.ops.joining import stack
from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import int32, uint8
from .geometry import as_size, pad
from .images import (
    channels_first,
    convert_image_dtype,
    get_dimensions,
    in_floats,
    is_pil,
    on_images,
    pillow,
    to_pil_image,
    white_of,
)

__all__ = [
    "rgb_to_grayscale", "to_grayscale", "adjust_brightness", "adjust_contrast", "adjust_saturation",
    "adjust_hue", "adjust_gamma", "adjust_sharpness", "invert", "posterize", "solarize", "autocontrast",
    "equalize", "gaussian_blur", "erase",
]  # fmt: skip


def _is_gray(img: Tensor) -> bool:
    if img.ndim < 3 or img.shape[-3] not in (1, 3):
        raise ShapeError(f"expected an image (..., C, H, W) of 1 or 3 channels, got shape {img.shape}")
    return img.shape[-3] == 1


def _expect_bytes(op: str, img: Tensor) -> None:
    if img.dtype is not uint8:
        raise DTypeError(f"{op}: expected an image of uint8, got {img.dtype}")


@on_images
def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The luma of ITU-R 601, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ArgumentError(f"num_output_channels must be 1 or 3, got {num_output_channels}")
    if is_pil(img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if _is_gray(img):
        gray = img.clone()
    else:
        red, green, blue = img.split(1, -3)
        gray = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return gray.expand(*img.shape[:-3], num_output_channels, -1, -1)


to_grayscale = rgb_to_grayscale


def _enhanced(img: Any, kind: str, factor: float) -> Any:
    """Moves from the image that has none of this quality, at 0, to the image itself, at 1, and beyond."""
    if factor < 0:
        raise ArgumentError(f"the factor of {kind.lower()} must not be negative, got {factor}")
    if is_pil(img):
        return getattr(pillow("ImageEnhance"), kind)(img).enhance(factor)
    plain: Any = 0.0
    if (kind == "Color" and _is_gray(img)) or (kind == "Sharpness" and min(img.shape[-2:]) < 3):
        return img
    if kind == "Color":
        plain = rgb_to_grayscale(img)
    elif kind == "Contrast":
        plain = rgb_to_grayscale(img).float().mean((-3, -2, -1), keepdim=True)
    elif kind == "Sharpness":
        plain = img.clone()
        plain[..., 1:-1, 1:-1] = _filtered(img, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13)
    factor = float(factor)
    return (factor * img + (1 - factor) * plain).clamp(0, white_of(img.dtype)).to(img.dtype)


def _filtered(img: Tensor, *kernels: np.ndarray) -> Tensor:
    def convolve(batch: Tensor) -> Tensor:
        planes = batch.flatten(0, 1).unsqueeze(1)
        for kernel in kernels:
            planes = F.conv2d(planes, batch.new_tensor(kernel[None, None]))
        return planes

    return in_floats(convolve, img)


@on_images
def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image itself."""
    return _enhanced(img, "Brightness", brightness_factor)


@on_images
def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives an even gray, and 1 the image itself."""
    return _enhanced(img, "Contrast", contrast_factor)


@on_images
def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives the image in gray, and 1 the image itself."""
    return _enhanced(img, "Color", saturation_factor)


@on_images
def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """0 gives a blurred image, and 1 the image itself."""
    return _enhanced(img, "Sharpness", sharpness_factor)


@on_images
def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns the circle of hues by a share of it, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ArgumentError(f"adjust_hue: hue_factor must lie in [-0.5, 0.5], got {hue_factor}")
    if img.mode in ("L", "1", "I", "F") if is_pil(img) else _is_gray(img):
        return img
    if is_pil(img):
        hue, *others = img.convert("HSV").split()
        turned = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
        return pillow().merge("HSV", (turned, *others)).convert(img.mode)
    pixels = img if img.is_floating_point() else convert_image_dtype(img)
    (red, green, blue), top = pixels.unbind(-3), pixels.amax(-3)
    chroma = top - pixels.amin(-3)
    sixths = (green - blue).where(
        top == red, (blue - red + 2 * chroma).where(top == green, red - green + 4 * chroma)
    )
    sixths = sixths / chroma.where(chroma != 0, 1.0) + 6 * hue_factor
    places = [(sixths + offset) % 6 for offset in (5, 3, 1)]
    channels = [top - chroma * place.minimum(4 - place).clamp(0, 1) for place in places]
    return convert_image_dtype(stack(channels, -3), img.dtype)


@on_images
def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """`gain * img ** gamma`, for values from 0 to 1."""
    if gamma < 0:
        raise ArgumentError(f"adjust_gamma: gamma must not be negative, got {gamma}")
    if is_pil(img):
        levels = [int(255.999 * gain * (level / 255) ** gamma) for level in range(256)]
        return img.convert("RGB").point(levels * 3).convert(img.mode)
    pixels = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * pixels**gamma).clamp(0, 1), img.dtype)


@on_images
def invert(img: Any) -> Any:
    """The negative."""
    return pillow("ImageOps").invert(img) if is_pil(img) else white_of(img.dtype) - img


@on_images
def posterize(img: Any, bits: int) -> Any:
    """Keeps the highest `bits` of each byte."""
    if not 0 <= bits <= 8:
        raise ArgumentError(f"posterize: bits must lie in [0, 8], got {bits}")
    if is_pil(img):
        return pillow("ImageOps").posterize(img, bits)
    _expect_bytes("posterize", img)
    return img & (256 - 2 ** (8 - bits))


@on_images
def solarize(img: Any, threshold: float) -> Any:
    """Inverts the values from `threshold` up."""
    if is_pil(img):
        return pillow("ImageOps").solarize(img, threshold)
    if threshold > white_of(img.dtype):
        raise ArgumentError(f"solarize: the threshold {threshold} is above white in an image of {img.dtype}")
    return invert(img).where(img >= threshold, img)


@on_images
def autocontrast(img: Any) -> Any:
    """Stretches each channel to reach from black to white."""
    if is_pil(img):
        return pillow("ImageOps").autocontrast(img)
    pixels, white = img.float(), white_of(img.dtype)
    low, high = pixels.amin((-2, -1), keepdim=True), pixels.amax((-2, -1), keepdim=True)
    stretched = (pixels - low) * (white / (high - low).where(high > low, 1.0))
    return stretched.where(high > low, pixels).clamp(0, white).to(img.dtype)


@on_images
def equalize(img: Any) -> Any:
    """Maps each channel's bytes so that its histogram is flat."""
    if is_pil(img):
        return pillow("ImageOps").equalize(img)
    _expect_bytes("equalize", img)
    levels = img.reshape(-1, img.shape[-2] * img.shape[-1]).to(int32)
    counts = levels.new_zeros(len(levels), 256).scatter_add(1, levels, levels.new_ones(levels.shape))
    step = (levels.shape[1] - counts.gather(1, levels.amax(1, keepdim=True))) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return table.gather(1, levels).where(step > 0, levels).to(uint8).view(img.shape)


@on_images
def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """`kernel_size`, which is odd, and `sigma` are one number or (along x, along y). Edges are mirrored."""
    sizes = as_size(kernel_size)
    sigmas = np.ravel([0.15 * size + 0.35 for size in sizes] if sigma is None else sigma)
    if not all(size % 2 for size in sizes) or len(sigmas) not in (1, 2) or min(sigmas) <= 0:
        raise ArgumentError(
            f"gaussian_blur: expected odd sizes and sigmas above 0, got {kernel_size}, {sigma}"
        )
    if is_pil(img):
        blurred = gaussian_blur(tensor(channels_first(img), device="cpu"), sizes, sigmas)
        return to_pil_image(blurred, img.mode)
    along_x, along_y = (
        np.exp(-0.5 * ((np.arange(size) - size // 2) / width) ** 2)
        for size, width in zip(sizes, sigmas[[0, -1]], strict=True)
    )
    padded = pad(img, [size // 2 for size in sizes], padding_mode="reflect")
    return _filtered(padded, along_x[None] / along_x.sum(), along_y[:, None] / along_y.sum())


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Writes `v` over the box of height `h` and width `w` at row `i` and column `j`."""
    if not isinstance(img, Tensor):
        raise DTypeError(f"erase: expected a tensor, got {type(img).__name__}; put ToTensor() first")
    get_dimensions(img)
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v.to(img.dtype) if isinstance(v, Tensor) else v
    return img
