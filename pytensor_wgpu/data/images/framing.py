"""Brings an image of any size and proportions to the model's: scaled, and then cropped or padded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np

from ...errors import ArgumentError
from ...typecheck import Range
from .. import limits

Fit = Literal["crop", "pad", "stretch"]
Interpolation = Literal["bilinear", "bicubic"]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BAND = 8  # new rows that one matrix product makes


@dataclass(frozen=True)
class Framing:
    """How a photo becomes a square of `size` pixels.

    "crop" scales the shorter side to `resize` and cuts out the middle, with torchvision's roundings.
    "pad" scales the longer side to `size`, and "stretch" both.
    """

    fit: Fit
    size: Annotated[int, Range(1, 1024)]
    resize: Annotated[int, Range(1, 4096)]
    interpolation: Interpolation = "bicubic"

    def __post_init__(self) -> None:
        if self.resize < self.size:
            raise ArgumentError(f"{self.size} pixels cannot be cut from an image of {self.resize}")

    def scaled(self, height: int, width: int) -> tuple[int, int]:
        """The size of such an image before it is cropped or padded."""
        if self.fit == "stretch":
            return self.size, self.size
        if self.fit == "crop":
            return self.resize * height // min(height, width), self.resize * width // min(height, width)
        scale = self.size / max(height, width)
        return max(1, round(height * scale)), max(1, round(width * scale))

    def apply(self, images: np.ndarray) -> np.ndarray:
        """From (..., C, H, W) to (..., C, size, size). Images that need no scaling give a view."""
        scaled = self.scaled(*images.shape[-2:])
        starts = [max(0, round((length - self.size) / 2)) for length in scaled]
        window = [range(at, min(at + self.size, length)) for at, length in zip(starts, scaled, strict=True)]
        images = resized(images, scaled, self.interpolation, window)
        return images if images.shape[-2:] == (self.size, self.size) else _padded(images, self.size)

    def __str__(self) -> str:
        square = f"{self.size} × {self.size}"
        if self.fit == "crop":
            return f"the shorter side scaled to {self.resize}, and the middle {square} cut out"
        return f"{'scaled to fit, and padded' if self.fit == 'pad' else 'stretched'} to {square}"


def resized(
    images: np.ndarray, size: tuple[int, int], interpolation: Interpolation, window: list[range] | None = None
) -> np.ndarray:
    """(..., C, H, W) as Pillow's `resize` gives it. Only the rows and columns in `window` are computed.

    Bytes stay bytes. Other types become float32, within the range of their image.
    """
    rows, columns = window or map(range, size)
    out = _resampled(images.swapaxes(-1, -2), size[1], columns, interpolation).swapaxes(-1, -2)
    out = _resampled(out, size[0], rows, interpolation)
    if images.dtype == np.uint8 or images.shape[-2:] == size:
        return out
    axes = (-3, -2, -1)
    return out.clip(images.min(axes, keepdims=True), images.max(axes, keepdims=True), dtype=np.float32)


def _resampled(images: np.ndarray, new: int, wanted: range, interpolation: Interpolation) -> np.ndarray:
    """Along the last axis but one."""
    if images.shape[-2] == new:
        return images[..., wanted.start : wanted.stop, :]
    is_bytes = images.dtype == np.uint8
    out = np.empty((*images.shape[:-2], len(wanted), images.shape[-1]), np.uint8 if is_bytes else np.float32)
    for number, (first, weights) in enumerate(_bands(images.shape[-2], new, wanted, interpolation)):
        band = weights @ images[..., first : first + weights.shape[1], :].astype(np.float32)
        out[..., number * _BAND : (number + 1) * _BAND, :] = (band + 0.5).clip(0, 255) if is_bytes else band
    return out


@lru_cache(maxsize=16)
def _bands(old: int, new: int, wanted: range, interpolation: Interpolation) -> list[tuple[int, np.ndarray]]:
    """For every few new rows: the first old row that they read, and their weights (new rows, old rows)."""
    spread = max(1.0, old / new)  # wider when shrinking, so that every pixel counts
    reach, bands = spread * (2 if interpolation == "bicubic" else 1), []
    for start in wanted[::_BAND]:
        centres = (np.arange(start, min(start + _BAND, wanted.stop)) + 0.5) * old / new
        first, end = max(0, int(centres[0] - reach)), min(old, int(centres[-1] + reach) + 1)
        limits.check("resizing an image", len(wanted) * (end - first), limits.PIXELS, "weights")
        x = np.abs(np.arange(first, end) + 0.5 - centres[:, None]) / spread
        if interpolation == "bicubic":  # Keys' kernel, with a = -0.5
            weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (
                x < 2
            )
        else:
            weights = np.maximum(0, 1 - x)
        bands.append((first, (weights / weights.sum(1, keepdims=True)).astype(np.float32)))
    return bands


def _padded(images: np.ndarray, size: int) -> np.ndarray:
    """In the middle of a square that has the mean colour of its edges, so that white paper stays white."""
    height, width = images.shape[-2:]
    edges = images[..., [0, -1], :] if height < size else images[..., [0, -1]]
    colour = edges.mean((-2, -1), keepdims=True)
    out = np.empty((*images.shape[:-2], size, size), np.uint8 if images.dtype == np.uint8 else np.float32)
    out[...] = colour.round() if images.dtype == np.uint8 else colour
    top, left = (size - height) // 2, (size - width) // 2
    out[..., top : top + height, left : left + width] = images
    return out


def conform(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(..., C, H, W) in the given (C, H, W). An image of other proportions is stretched."""
    channels, height, width = shape
    if images.shape[-3] == 3 and channels == 1:
        images = np.einsum("...chw,c->...hw", images, _LUMA)[..., None, :, :]
    if images.shape[-2:] != (height, width):
        images = _weights(images.shape[-2], height) @ images @ _weights(images.shape[-1], width).T
    return np.broadcast_to(images, (*images.shape[:-3], *shape))


@lru_cache(maxsize=64)
def _weights(old: int, new: int) -> np.ndarray:
    """(new, old): linear interpolation, widened when shrinking so that every pixel counts."""
    limits.check("resizing an image", old * new, limits.PIXELS, "weights")
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    weights = np.maximum(0, 1 - np.abs(np.arange(old) - centres) / max(1, old / new))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
