"""From pixels of any depth and layout to channels first, on the scale from 0 to 255."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ArgumentError
from .. import limits
from ..options import quoted
from ..sources import IMAGE_SUFFIXES, File

BYTES, FLOATS = "8-bit", "float"
NO_DATA = 1e30  # map programs mark a gap with the lowest float


@dataclass(frozen=True)
class Levels:
    """In images of this depth, the values that become 0 and 255. Values beyond them are not clipped."""

    depth: str
    black: float
    white: float


@dataclass(frozen=True, eq=False)
class Stack:
    """Images (N, C, H, W) in their own units, with each one's depth, and its extremes before any resizing.

    Photos are an array (N,) of arrays (C, H, W), so that choosing among them copies no pixels.
    """

    pixels: np.ndarray
    depths: np.ndarray
    extremes: np.ndarray  # (N, 2)


def as_objects(images: Sequence[np.ndarray]) -> np.ndarray:
    return np.fromiter(images, object, len(images))


def depth_of(dtype: np.dtype) -> str:
    if dtype in (np.uint8, bool):
        return BYTES
    return FLOATS if dtype.kind == "f" else "16-bit" if dtype.itemsize <= 2 else "32-bit"


def without_gaps(image: np.ndarray) -> np.ndarray:
    """A pixel without a value takes the mean of its image. An image with no gap is returned as it is."""
    if image.dtype.kind != "f" or (known := np.abs(image) < np.float64(NO_DATA)).all():
        return image
    return np.where(known, image, image[known].mean(dtype=np.float64) if known.any() else 0)


def fit_levels(stack: Stack, usual: bool = False) -> list[Levels]:
    """The set's own range. Depths that are mixed each take their `usual` range, so that they agree."""
    depths, levels = np.unique(stack.depths).tolist(), []
    for depth in depths:
        extremes = stack.extremes[stack.depths == depth]
        low, high = float(extremes.min()), float(extremes.max())
        whites = [1, 255] if depth == FLOATS else [255] if usual else [255, 1023, 4095, 16383, 65535]
        fitting = [white for white in whites if low >= 0 and high <= white]
        if fitting and (usual or depth == BYTES or len(depths) > 1):
            low, high = 0.0, float(fitting[0])
        levels.append(Levels(depth, low, high if high > low else low + 1))
    return levels


def to_255(stack: Stack, levels: list[Levels] | None, warnings: list[str]) -> np.ndarray:
    """On the scale from 0 to 255. With levels, what an image becomes does not depend on the others."""
    if levels is None:
        is_shares = stack.pixels.dtype.kind == "f" and stack.extremes.max() <= 1
        return stack.pixels * np.float32(255) if is_shares else stack.pixels
    known, trained = {each.depth: each for each in levels}, " and ".join(each.depth for each in levels)
    ranges = np.empty((len(stack.depths), 2))
    for place, (depth, (low, high)) in enumerate(zip(stack.depths, stack.extremes.tolist(), strict=True)):
        chosen = known.get(depth) or _for_new_depth(depth, low, high, levels)
        ranges[place] = chosen.black, chosen.white
        if depth not in known and (chosen not in levels or depth == BYTES):
            warnings.append(
                f"The model was trained on {trained} images. In these {depth} ones, {chosen.black:g} is "
                f"taken for black and {chosen.white:g} for white."
            )
    black, span = ranges[:, 0], ranges[:, 1] - ranges[:, 0]
    if far := int((np.abs(stack.extremes - (black + span / 2)[:, None]).max(1) > 2.5 * span).sum()):
        warnings.append(
            f"The values of {far:,} of the images lie far outside the training range, which is from "
            f"{levels[0].black:g} to {levels[0].white:g}."
        )
    warnings[:] = dict.fromkeys(warnings)
    if (ranges == (0, 255)).all():
        return stack.pixels
    if stack.pixels.dtype == object:
        for place in np.flatnonzero((ranges != (0, 255)).any(1)).tolist():  # in place, to save memory
            image = np.subtract(stack.pixels[place], black[place], dtype=np.float32)
            stack.pixels[place] = image * np.float32(255 / span[place])
        return stack.pixels
    pixels = stack.pixels - black.astype(np.float32).reshape(-1, 1, 1, 1)
    return np.multiply(pixels, (255 / span).reshape(-1, 1, 1, 1), dtype=np.float32)


def _for_new_depth(depth: str, low: float, high: float, levels: list[Levels]) -> Levels:
    """Values that fit the training range were only saved in another type. Others have their type's range."""
    for each in levels:
        span = each.white - each.black
        if depth != BYTES and low >= each.black - span and each.black + span / 50 < high <= each.white + span:
            return each
    white = 255.0 if depth == BYTES else 1.0 if depth == FLOATS and high <= 2 else 65535.0
    return Levels(depth, 0.0, white)


def is_image_file(file: File) -> bool:
    return file.suffix in IMAGE_SUFFIXES or file.pixels is not None


def as_channels(pixels: Any, name: str, white: float = 255, keep_bytes: bool = False) -> np.ndarray:
    """(C, H, W): one channel if grey, else three. What is transparent is white.

    It is float32, unless `keep_bytes` is set and `pixels` are uint8. Opaque ones then give a view.
    """
    pixels = np.asarray(pixels)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    is_shaped = pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4 and pixels.size
    if not is_shaped or pixels.dtype.kind not in "uifb":
        raise ArgumentError(
            f"{quoted(name)} must be numbers of shape (H, W) or (H, W, 1 to 4), not {pixels.shape}"
        )
    limits.check(quoted(name), pixels.shape[0] * pixels.shape[1], limits.PIXELS, "pixels")
    channels = pixels.transpose(2, 0, 1)
    if not (keep_bytes and pixels.dtype == np.uint8):
        channels = without_alpha(channels.astype(np.float32), white)
    elif len(channels) in (2, 4):
        is_opaque = channels[-1].min() == 255
        channels = channels[:-1] if is_opaque else without_alpha(channels, 255).round().astype(np.uint8)
    return channels[:1] if all((each == channels[0]).all() for each in channels[1:]) else channels


def without_alpha(images: np.ndarray, white: float) -> np.ndarray:
    """(..., C, H, W) over a white ground. The last of two or four channels is the opacity."""
    if images.shape[-3] not in (2, 4):
        return images
    full = np.float32(white)
    return full + (images[..., :-1, :, :] - full) * (images[..., -1:, :, :] / full)


def white_of(pixels: np.ndarray) -> float:
    """The alpha value of a fully opaque pixel."""
    return 255 if pixels.dtype.itemsize == 1 else float(pixels.max()) or 1


def holds_images(inputs: np.ndarray) -> bool:
    """Whether an array looks like images. With three axes, it must be integers or square."""
    if inputs.ndim == 3:
        return inputs.dtype.kind in "uib" or (inputs.dtype.kind == "f" and inputs.shape[1] == inputs.shape[2])
    has_channels = inputs.ndim == 4 and (inputs.shape[1] in (1, 3) or inputs.shape[3] <= 4)
    return has_channels and inputs.dtype.kind in "uibf"


def as_stack(images: np.ndarray, warnings: list[str]) -> Stack:
    """A `Stack` from an array of many images, with the channels first or last."""
    if not holds_images(images):
        raise ArgumentError(f"an array of {images.dtype} with the shape {images.shape} is not images")
    images = images * np.uint8(255) if images.dtype == bool else images
    if not -NO_DATA < float(images.min()) <= float(images.max()) < NO_DATA:
        images = np.stack([without_gaps(each) for each in images])
        warnings.append("Pixels without a value take the mean of their image.")
    depths = np.full(len(images), depth_of(images.dtype))
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[3] <= 4 and (images.shape[3] in (1, 3) or images.shape[1] not in (1, 3)):
        top = white_of(images)
        images = without_alpha(images.transpose(0, 3, 1, 2), 1 if top <= 1 else max(top, 255))
    return Stack(images, depths, np.stack([images.min((1, 2, 3)), images.max((1, 2, 3))], 1).astype(float))
