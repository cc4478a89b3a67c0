"""Applies a pretrained model's own preprocessing to single pictures, for a loop of the user's."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ...errors import ArgumentError, FileError
from ...models.pretrained import Encoder, ImageInput
from ..options import quoted
from ..sources import Upload, name_of, open_source
from .framing import Framing, conform
from .pixels import as_channels, to_255
from .stacks import read_stack


def prepare_images(pictures: Any, model: Encoder | ImageInput) -> np.ndarray:
    """float32 `(N, C, size, size)`: resized, cropped and scaled as `model` was published to take them.

    Args:
        pictures: one, or a list. Each is a file's path, an `Upload`, a Pillow image, or uint8 pixels of
            shape (H, W) or (H, W, 1 to 4).
        model: an image encoder from `models.load_pretrained`, or its `image_input`.
    """
    image = model.image_input if isinstance(model, Encoder) else model
    if not isinstance(image, ImageInput):
        raise ArgumentError(
            f"prepare_images needs an image encoder from models.load_pretrained, not {type(model).__name__}"
        )
    pictures = pictures if isinstance(pictures, list | tuple) else [pictures]
    framing = Framing("crop", image.size, image.resize, image.interpolation)
    shape = (len(image.mean), image.size, image.size)
    batch = np.empty((len(pictures), *shape), np.float32)
    for row, picture in enumerate(pictures):
        batch[row] = conform(_framed(picture, shape, framing), shape)
    mean, std = (255 * np.array(each, np.float32)[:, None, None] for each in (image.mean, image.std))
    return (batch - mean) / std


def _framed(picture: Any, shape: tuple[int, ...], framing: Framing) -> np.ndarray:
    if isinstance(picture, str | os.PathLike | Upload):
        files, warnings = open_source(picture, allow_paths=True), list[str]()
        if len(files) != 1:
            raise FileError(f"{quoted(name_of(picture))} holds {len(files)} files; give a list of pictures")
        stack, _ = read_stack(files, shape, framing, False, warnings, lambda *_: None)
        return to_255(stack, None, warnings)[0]
    # A Pillow image may hold a palette's numbers, or inks.
    pixels = np.asarray(picture.convert("RGBA") if hasattr(picture, "getbands") else picture)
    if pixels.dtype != np.uint8:
        raise ArgumentError(f"prepare_images: pixels must be uint8, from 0 to 255, not {pixels.dtype}")
    return framing.apply(as_channels(pixels, "the picture", keep_bytes=True))
