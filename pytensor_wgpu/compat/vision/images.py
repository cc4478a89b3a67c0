"""The two forms of an image, Pillow's and a tensor (..., C, H, W), and the conversions between them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...backends.select import CPU
from ...core import Tensor
from ...core.host_examples import host_array
from ...core.ops.creation import from_array, tensor
from ...errors import ArgumentError, DTypeError, Error, ShapeError
from ...ir.dtypes import DType, float32, uint8

__all__ = [
    "to_tensor", "pil_to_tensor", "to_pil_image", "convert_image_dtype", "normalize", "get_dimensions",
    "get_image_size", "get_image_num_channels",
]  # fmt: skip

_MODES = {2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}  # by the number of channels
_GRAY_MODES = {"uint8": "L", "int16": "I;16", "int32": "I", "float32": "F"}


class ArrayImage(np.ndarray):
    """Bytes (H, W) or (H, W, C) that stand in for Pillow's image where it is missing, as in a browser."""


@functools.cache
def has_pillow() -> bool:
    return find_spec("PIL") is not None


def pillow(module: str = "Image") -> Any:
    if not has_pillow():
        raise Error("this needs Pillow, which is not installed here")
    return import_module(f"PIL.{module}")


def is_pil(thing: object) -> bool:
    return (module := sys.modules.get("PIL.Image")) is not None and isinstance(thing, module.Image)


def as_picture(pixels: np.ndarray) -> Any:
    """What a data set hands to its transform."""
    return pillow().fromarray(pixels) if has_pillow() else pixels.view(ArrayImage)


def on_images(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `function` take for granted that its first argument is Pillow's image or a tensor."""

    @functools.wraps(function)
    def checked(img: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(img, ArrayImage):
            made = function(tensor(channels_first(img), device="cpu"), *args, **kwargs)
            return channels_last(np.array(made)).view(ArrayImage)
        get_dimensions(img)
        return function(img, *args, **kwargs)

    return checked


def get_dimensions(img: Any) -> list[int]:
    """The channels, height and width of `img`."""
    if is_pil(img):
        return [len(img.getbands()), img.height, img.width]
    if isinstance(img, ArrayImage):
        return list(channels_first(img).shape)
    if not isinstance(img, Tensor) or img.ndim < 2:
        found = f"a tensor of shape {img.shape}" if isinstance(img, Tensor) else type(img).__name__
        raise DTypeError(f"expected a PIL image or a tensor (..., C, H, W), got {found}; see ToTensor")
    return [1, *img.shape][-3:]


def get_image_size(img: Any) -> list[int]:
    """The width and height of `img`."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Any) -> int:
    return get_dimensions(img)[0]


def channels_first(picture: Any) -> np.ndarray:
    pixels = np.asarray(picture)
    if pixels.ndim not in (2, 3):
        raise ShapeError(f"expected an image of shape (H, W) or (H, W, C), got shape {pixels.shape}")
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def channels_last(pixels: np.ndarray) -> np.ndarray:
    return pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)


def to_tensor(pic: Any) -> Tensor:
    """A PIL image or an array (H, W, C) as a tensor (C, H, W). Bytes become floats from 0 to 1."""
    if not (is_pil(pic) or isinstance(pic, np.ndarray)):
        raise DTypeError(f"to_tensor: expected a PIL image or an array, got {type(pic).__name__}")
    pixels = channels_first(pic.convert("L") if is_pil(pic) and pic.mode == "1" else pic)
    return tensor(pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels)


def pil_to_tensor(pic: Any) -> Tensor:
    """A PIL image as a tensor (C, H, W) of the same values."""
    if not (is_pil(pic) or isinstance(pic, ArrayImage)):
        raise DTypeError(f"pil_to_tensor: expected a PIL image, got {type(pic).__name__}")
    return tensor(channels_first(pic))


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """A tensor (C, H, W) or an array (H, W, C) as a PIL image. Floats from 0 to 1 become bytes."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise DTypeError(f"to_pil_image: expected a tensor or an array, got {type(pic).__name__}")
    pixels = np.array(pic)
    if isinstance(pic, np.ndarray) or pixels.ndim == 2:
        pixels = channels_first(pixels)
    if pixels.ndim != 3 or not 1 <= len(pixels) <= 4:
        raise ShapeError(f"to_pil_image: expected one image of 1 to 4 channels, got shape {pic.shape}")
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels * 255).astype(np.int64).astype(np.uint8)
    if pixels.dtype.name not in (_GRAY_MODES if len(pixels) == 1 else ["uint8"]):
        raise DTypeError(f"to_pil_image: there is no image of {len(pixels)} channels of {pixels.dtype}")
    modes = _MODES.get(len(pixels)) or (_GRAY_MODES[pixels.dtype.name],)
    if mode not in (None, *modes):
        raise ArgumentError(f"to_pil_image: the mode {mode!r} does not fit these pixels; {modes[0]!r} does")
    if not has_pillow():
        return as_picture(channels_last(pixels))
    return pillow().frombytes(mode or modes[0], pixels.shape[:0:-1], channels_last(pixels).tobytes())


def white_of(dtype: DType) -> int:
    return int(np.iinfo(dtype.numpy).max) if dtype.is_integer else 1


def convert_image_dtype(image: Tensor, dtype: DType = float32) -> Tensor:
    """`image` in another dtype, scaled so that white stays white: 1 for floats, or the largest integer."""
    if not isinstance(image, Tensor):
        raise DTypeError(f"convert_image_dtype: expected a tensor, got {type(image).__name__}")
    old, new = white_of(image.dtype), white_of(dtype)
    if old == new:
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / old
    if old == 1:
        if new > 2**24:
            raise DTypeError(f"convert_image_dtype: {image.dtype} has too few digits to scale to {dtype}")
        return (image.float() * (new + 0.999)).to(dtype)
    if old > new:
        return (image // ((old + 1) // (new + 1))).to(dtype)
    return image.to(dtype) * ((new + 1) // (old + 1))


def in_floats(function: Callable[[Tensor], Tensor], img: Tensor) -> Tensor:
    """Applies `function`, which takes floats (N, C, H, W), to an image of any dtype and batch shape."""
    batch = img.reshape(-1, *get_dimensions(img))
    made = function(batch if img.is_floating_point() else batch.float())
    if not img.is_floating_point():
        made = (made.clamp(0, 255) if img.dtype is uint8 else made).round()
    return made.to(img.dtype).reshape(*img.shape[:-2], *made.shape[-2:])


def per_channel(values: Any, like: Tensor) -> Any:
    """A number, or a tensor (C, 1, 1)."""
    if isinstance(values, Tensor):
        values = values.to(like.dtype)
    elif np.size(values) == 1:
        return np.asarray(values).item()
    else:
        values = like.new_tensor(values)
    return values.view(-1, 1, 1) if values.ndim == 1 else values


def _is_plain(numbers: Any) -> bool:
    return all(
        isinstance(each, int | float) for each in (numbers if type(numbers) in (tuple, list) else [numbers])
    )


def normalize(tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, with a number for each channel or one for all."""
    if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise DTypeError(f"normalize: expected a tensor of floats, got {found}; put ToTensor() first")
    if not isinstance(std, Tensor) and not np.asarray(std).all():
        raise ArgumentError(f"normalize: std must not be 0, got {std}")
    counts = {len(each) for each in (mean, std) if isinstance(each, tuple | list)}
    if tensor.ndim < 3 or not counts <= {1, tensor.shape[-3]}:
        raise ShapeError(
            f"normalize: expected (..., C, H, W) with a channel for each mean, got shape {tensor.shape}"
        )
    pixels = host_array(tensor)
    if pixels is None or tensor.dtype is not float32 or not (_is_plain(mean) and _is_plain(std)):
        made = (tensor - per_channel(mean, tensor)) / per_channel(std, tensor)
    else:
        shift, scale = (np.array(each, np.float32).reshape(-1, 1, 1) for each in (mean, std))
        made = from_array((pixels - shift) / scale, float32, CPU)
    if made.shape != tensor.shape:
        raise ShapeError(f"normalize: mean and std do not fit an image of shape {tensor.shape}")
    return tensor.copy_(made) if inplace else made
