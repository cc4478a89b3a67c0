"""From one image, in any form, to a fixed size and number of channels. Only decoding needs Pillow."""

from __future__ import annotations

import io
import warnings
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import ArgumentError, Error, FileError
from .. import limits
from ..options import quoted
from ..sources import File, Upload, open_source

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")  # Pillow has others, which start outside programs
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def is_image_file(file: File) -> bool:
    return file.suffix in IMAGE_SUFFIXES or file.pixels is not None


async def decode_images(
    uploads: Upload | list[Upload], decode: Callable[[str, bytes], Awaitable[np.ndarray | None]]
) -> list[Upload]:
    """Where there is no Pillow, as in a browser: unpacks `uploads`, and has `decode` supply each image.

    `decode(name, content)` gives upright uint8 pixels, (H, W) or (H, W, 1 to 4), or None if it cannot. It may
    shrink a large image. Pass the result to `load`, or to a preprocessor, in place of the uploads.
    """
    decoded = []
    for file in open_source(uploads, allow_paths=False):
        content = file.read()
        wanted = file.suffix in IMAGE_SUFFIXES and file.pixels is None
        decoded.append(
            Upload(file.name, content, await decode(file.name, content) if wanted else file.pixels)
        )
    return decoded


def read_pixels(file: File, side: int) -> np.ndarray:
    """As `as_channels` gives them. A large JPEG is decoded small, though no smaller than twice `side`."""
    if file.pixels is not None:
        return as_channels(file.pixels, file.name)
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise FileError(
            f"cannot decode {quoted(file.name)}: there is no Pillow; see data.decode_images"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes, checked here, and of odd EXIF data
            image: Any = Image.open(io.BytesIO(file.read()), formats=_FORMATS)
            limits.check(quoted(file.name), image.width * image.height, limits.PIXELS, "pixels")
            image.draft(None, (2 * side, 2 * side))
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):
                return as_channels((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8), file.name)
            mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
            image = image.convert(mode)
            return as_channels(np.asarray(image.reduce(max(1, min(image.size) // (4 * side)))), file.name)
    except Error:
        raise
    except Image.DecompressionBombError:
        raise ArgumentError(
            f"{quoted(file.name)} has more pixels than the limit of {limits.PIXELS:,}"
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise FileError(f"cannot decode {quoted(file.name)}: it is damaged, or not an image") from None


def as_channels(pixels: Any, name: str) -> np.ndarray:
    """float32 (C, H, W) from 0 to 255: one channel if grey, else three. What is transparent is white."""
    pixels = np.asarray(pixels)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if (
        pixels.ndim != 3
        or not 1 <= pixels.shape[2] <= 4
        or not pixels.size
        or pixels.dtype.kind not in "uifb"
    ):
        raise ArgumentError(
            f"{quoted(name)} must be numbers of shape (H, W) or (H, W, 1 to 4), not {pixels.shape}"
        )
    limits.check(quoted(name), pixels.shape[0] * pixels.shape[1], limits.PIXELS, "pixels")
    channels = pixels.transpose(2, 0, 1).astype(np.float32)
    if len(channels) in (2, 4):
        channels = 255 + (channels[:-1] - 255) * (channels[-1] / 255)
    return channels[:1] if (channels == channels[0]).all() else channels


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
