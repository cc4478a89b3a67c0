"""Brings images of any depth to the scale from 0 to 255, by the range of the training set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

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
    """Images (N, C, H, W) in their own units, with each one's depth, and its extremes before any resizing."""

    pixels: np.ndarray
    depths: np.ndarray
    extremes: np.ndarray  # (N, 2)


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


def levelled(stack: Stack, levels: list[Levels], warnings: list[str]) -> np.ndarray:
    """On the scale from 0 to 255. What an image becomes does not depend on the others in the stack."""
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
