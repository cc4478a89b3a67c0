"""Functions that move an image's pixels. Pillow does the work on its own images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from ... import functional as F
from ...core import Tensor
from ...core.ops.checks import expect_choice
from ...core.ops.creation import tensor
from ...errors import ArgumentError
from .images import get_dimensions, in_floats, is_pil, on_images, per_channel, pillow

__all__ = [
    "InterpolationMode", "resize", "pad", "crop", "center_crop", "resized_crop", "five_crop", "ten_crop",
    "hflip", "vflip", "rotate", "affine", "perspective",
]  # fmt: skip

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class InterpolationMode(Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers


def as_mode(interpolation: Any) -> InterpolationMode:
    """It also takes Pillow's constants."""
    if isinstance(interpolation, int) and 0 <= interpolation < len(_PILLOW_FILTERS):
        return InterpolationMode(_PILLOW_FILTERS[interpolation])
    if interpolation not in [*InterpolationMode, *(each.value for each in InterpolationMode)]:
        raise ArgumentError(f"interpolation must be an InterpolationMode, got {interpolation!r}")
    return InterpolationMode(interpolation)


def _pillow_filter(interpolation: Any) -> int:
    return _PILLOW_FILTERS.index(as_mode(interpolation).value.removesuffix("-exact"))


def _pillow_colour(fill: Any, img: Any) -> Any:
    channels, values = len(img.getbands()), np.ravel(0 if fill is None else fill).tolist()
    if len(values) not in (1, channels):
        raise ArgumentError(f"fill must be one number, or one for each of {channels} channels, got {fill}")
    colour = [each if img.mode == "F" else int(each) for each in values] * (channels // len(values))
    return colour[0] if channels == 1 else tuple(colour)


def whole_numbers(name: str, given: Any, counts: Sequence[int]) -> list[int]:
    values = np.ravel(given)
    if values.dtype.kind not in "iuf" or len(values) not in counts:
        raise ArgumentError(f"{name} must be {' or '.join(map(str, counts))} numbers, got {given!r}")
    return [int(each) for each in values]


def as_size(size: Any) -> tuple[int, int]:
    """A height and a width, or one number for both."""
    values = whole_numbers("size", size, (1, 2))
    if min(values) < 1:
        raise ArgumentError(f"size must be positive, got {size!r}")
    return values[0], values[-1]


def _resized_size(height: int, width: int, size: Any, max_size: int | None) -> tuple[int, int]:
    if np.size(size) == 2:
        if max_size is not None:
            raise ArgumentError("resize: max_size goes with one number for size, the shorter side")
        return as_size(size)
    short = as_size(size)[0]
    long = int(short * max(height, width) / min(height, width))
    if max_size is not None and max_size <= short:
        raise ArgumentError(f"resize: max_size must be above the size {short}, got {max_size}")
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


@on_images
def resize(
    img: Any,
    size: Any,
    interpolation: Any = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """`size` is (height, width), or the length of the shorter side. `max_size` then bounds the longer one."""
    _, height, width = get_dimensions(img)
    new, mode = _resized_size(height, width, size, max_size), as_mode(interpolation).value
    if new == (height, width):
        return img
    if is_pil(img):
        return img.resize(new[::-1], _pillow_filter(interpolation))
    expect_choice(
        "resize", "a tensor's interpolation", mode, ("nearest", "nearest-exact", "bilinear", "bicubic")
    )
    options: dict[str, Any] = {"antialias": True} if antialias and not mode.startswith("nearest") else {}
    return in_floats(lambda batch: F.interpolate(batch, new, mode=mode, **options), img)


@on_images
def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """`padding` is one number, (sides, top and bottom) or (left, top, right, bottom). Below 0, it crops."""
    expect_choice("pad", "padding_mode", padding_mode, PADDING_MODES)
    left, top, right, bottom = (whole_numbers("padding", padding, (1, 2, 4)) * 4)[:4]
    _, height, width = get_dimensions(img)
    if padding_mode == "constant":
        return _cut(img, -top, -left, top + height + bottom, left + width + right, fill)
    rows, columns = _padded(height, top, bottom, padding_mode), _padded(width, left, right, padding_mode)
    if not is_pil(img):
        return img[..., rows, :][..., columns]
    pixels = np.asarray(img)[rows][:, columns]
    if img.mode == "1":  # whose bytes hold eight pixels each
        return pillow().fromarray(pixels)
    made = img.crop((0, 0, len(columns), len(rows)))  # with the same mode and palette
    made.frombytes(pixels.tobytes())
    return made


def _padded(length: int, before: int, after: int, mode: Any) -> np.ndarray:
    kept = np.arange(max(-before, 0), length + min(after, 0))
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)


def _cut(img: Any, top: int, left: int, height: int, width: int, fill: Any) -> Any:
    """A box of the image, with `fill` wherever it lies outside."""
    _, old_height, old_width = get_dimensions(img)
    if is_pil(img):
        made = img.crop((left, top, left + width, top + height))
        if np.any(fill):
            made.paste(_pillow_colour(fill, img), (0, 0, width, height))
            made.paste(img, (-left, -top))
        return made
    part = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if part.shape[-2:] == (height, width):
        return part
    made = img.new_zeros(*img.shape[:-2], height, width)
    if np.any(fill):
        made[...] = per_channel(fill, img)
    if part.numel():
        made[..., max(-top, 0) : old_height - top, max(-left, 0) : old_width - left] = part
    return made


@on_images
def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A box of the image. What lies outside the image is 0."""
    return _cut(img, int(top), int(left), int(height), int(width), 0)


def center_crop(img: Any, output_size: Any) -> Any:
    """The middle of the image, which is first padded with 0 if it is too small."""
    size = as_size(output_size)
    spare = [old - new for old, new in zip(get_dimensions(img)[1:], size, strict=True)]
    return crop(img, *(round(each / 2) if each >= 0 else -(-each // 2) for each in spare), *size)


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """`crop`, and then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def five_crop(img: Any, size: Any) -> tuple[Any, ...]:
    """The four corners, row by row, and the middle."""
    (_, height, width), size = get_dimensions(img), as_size(size)
    if size[0] > height or size[1] > width:
        raise ArgumentError(f"five_crop: the size {size} is larger than the image, {(height, width)}")
    corners = [crop(img, top, left, *size) for top in (0, height - size[0]) for left in (0, width - size[1])]
    return *corners, center_crop(img, size)


def ten_crop(img: Any, size: Any, vertical_flip: bool = False) -> tuple[Any, ...]:
    """`five_crop` of the image, and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


@on_images
def hflip(img: Any) -> Any:
    """Swaps left and right."""
    return img.transpose(pillow().Transpose.FLIP_LEFT_RIGHT) if is_pil(img) else img.flip(-1)


@on_images
def vflip(img: Any) -> Any:
    """Swaps top and bottom."""
    return img.transpose(pillow().Transpose.FLIP_TOP_BOTTOM) if is_pil(img) else img.flip(-2)


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _inverse_affine(
    img: Any, angle: float, translate: Sequence[float], scale: float, shear: Sequence[float], center: Any
) -> np.ndarray:
    """From a place (x, y, 1) in the result to its place in the image. The first pixel spans 0 to 1."""
    _, height, width = get_dimensions(img)
    x, y = (width / 2, height / 2) if center is None else center
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    along_x, along_y = (math.tan(math.radians(each)) for each in shear)
    unshear = np.array([[1 + along_x * along_y, along_x, 0], [along_y, 1, 0], [0, 0, 1]])
    unturn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return _shift(x, y) @ unshear @ unturn @ _shift(-x - translate[0], -y - translate[1])


def _warped(img: Tensor, inverse: np.ndarray, size: Sequence[int], interpolation: Any, fill: Any) -> Tensor:
    mode, (_, height, width) = as_mode(interpolation).value, get_dimensions(img)
    expect_choice("warping", "a tensor's interpolation", mode, ("nearest", "bilinear"))
    y, x = np.indices(size) + 0.5
    places = np.stack([x, y, np.ones_like(x)], -1) @ inverse.T
    grid = places[..., :2] / places[..., 2:] / (width / 2, height / 2) - 1

    def sample(batch: Tensor) -> Tensor:
        grids = tensor(grid, dtype=batch.dtype, device=batch.device).expand(len(batch), *grid.shape)
        made = F.grid_sample(batch, grids, mode, align_corners=False)
        if fill is None:
            return made
        inside = F.grid_sample(batch.new_ones(1, 1, height, width), grids[:1], mode, align_corners=False)
        return made * inside + (1 - inside) * per_channel(fill, made)

    return in_floats(sample, img)


@on_images
def rotate(
    img: Any,
    angle: float,
    interpolation: Any = NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = None,
) -> Any:
    """Turns it by `angle` degrees against the clock. With `expand`, the result is large enough for all."""
    if is_pil(img):
        colour = _pillow_colour(fill, img)
        return img.rotate(angle, _pillow_filter(interpolation), expand, center, fillcolor=colour)
    _, height, width = get_dimensions(img)
    inverse, size = _inverse_affine(img, -angle, (0, 0), 1, (0, 0), center), (height, width)
    if expand:
        corners = (inverse @ [[0, 0, width, width], [0, height, 0, height], [1, 1, 1, 1]])[:2].round(4)
        size = as_size((np.ceil(corners.max(1)) - np.floor(corners.min(1)))[::-1])
        inverse = inverse @ _shift((width - size[1]) / 2, (height - size[0]) / 2)
    return _warped(img, inverse, size, interpolation, fill)


@on_images
def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: Any = NEAREST,
    fill: Any = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shears, scales and turns it with the clock about `center`, and then moves it. Angles are in degrees."""
    if scale <= 0 or len(translate) != 2 or np.size(shear) not in (1, 2):
        raise ArgumentError(
            "affine: expected a positive scale, two numbers to translate, one or two to shear"
        )
    shear = (shear, 0) if np.ndim(shear) == 0 else (shear[0], shear[-1])
    inverse = _inverse_affine(img, angle, translate, scale, shear, center)
    if not is_pil(img):
        return _warped(img, inverse, img.shape[-2:], interpolation, fill)
    return _transformed(img, "AFFINE", inverse.ravel()[:6], interpolation, fill)


def _transformed(img: Any, method: str, numbers: np.ndarray, interpolation: Any, fill: Any) -> Any:
    resample, colour = _pillow_filter(interpolation), _pillow_colour(fill, img)
    return img.transform(img.size, pillow().Transform[method], numbers.tolist(), resample, fillcolor=colour)


@on_images
def perspective(
    img: Any, startpoints: Any, endpoints: Any, interpolation: Any = BILINEAR, fill: Any = None
) -> Any:
    """Moves the four `startpoints` (x, y) to the `endpoints`, and keeps straight lines straight."""
    if np.shape(startpoints) != (4, 2) or np.shape(endpoints) != (4, 2):
        raise ArgumentError("perspective: expected four startpoints and four endpoints, each (x, y)")
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    numbers = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints), rcond=None)[0]
    if is_pil(img):
        return _transformed(img, "PERSPECTIVE", numbers.astype(np.float32), interpolation, fill)
    return _warped(img, np.append(numbers, 1).reshape(3, 3), img.shape[-2:], interpolation, fill)
