"""`torchvision.io` and `torchvision.utils`: image files, and grids of images."""

from __future__ import annotations

import io
import os
import struct
import zlib
from enum import Enum
from typing import Any

import numpy as np

from ... import functional as F
from ...core import Tensor
from ...core.modes import no_grad
from ...core.ops.checks import as_int, expect_choice
from ...core.ops.creation import tensor
from ...core.ops.joining import cat, stack
from ...errors import ArgumentError, DTypeError, FileError, ShapeError
from ...files.atomic import StrPath, read_bytes, write_atomically
from ...ir.dtypes import uint8
from .images import channels_first, has_pillow, pillow

__all__ = ["ImageReadMode", "read_file", "read_image", "decode_image", "write_png", "make_grid", "save_image"]

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")
_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")


class ImageReadMode(Enum):
    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


def read_file(path: StrPath) -> Tensor:
    """A file's bytes. They stay on NumPy, where they are decoded."""
    return tensor(np.frombuffer(read_bytes(path), np.uint8), device="cpu")


def decode_image(
    input: Any, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """A JPEG, PNG, GIF or WebP image as a tensor (C, H, W). `input` is a path, or a tensor of its bytes."""
    if isinstance(mode, str):
        expect_choice("decode_image", "mode", mode.upper(), tuple(ImageReadMode.__members__))
        mode = ImageReadMode[mode.upper()]
    content = np.array(input).tobytes() if isinstance(input, Tensor) else read_bytes(input)
    try:
        image = pillow().open(io.BytesIO(content), formats=_FORMATS)
        image.load()
    except (OSError, SyntaxError, pillow().DecompressionBombError) as error:
        name = "these bytes" if isinstance(input, Tensor) else input
        raise FileError(f"cannot decode {name} as a JPEG, PNG, GIF or WebP image: {error}") from None
    usual = "RGB" if image.format == "GIF" else "L" if image.mode == "1" else image.mode
    if apply_exif_orientation:
        image = pillow("ImageOps").exif_transpose(image)
    return tensor(channels_first(image.convert(_PILLOW_MODES[ImageReadMode(mode).value] or usual)))


def read_image(
    path: StrPath, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` of a file."""
    return decode_image(path, mode, apply_exif_orientation)


def _as_png(pixels: np.ndarray, level: int = 6) -> bytes:
    """For bytes (H, W, C). It needs no Pillow, and so works in a browser."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter: none
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), level), b"IEND")
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def write_png(input: Tensor, filename: StrPath, compression_level: int = 6) -> None:
    """Writes bytes (C, H, W) of 1 or 3 channels."""
    if input.dtype is not uint8 or input.ndim != 3 or len(input) not in (1, 3):
        raise ArgumentError(f"write_png: expected uint8 (1 or 3, H, W), got {input.dtype} {input.shape}")
    write_atomically(filename, _as_png(np.array(input).transpose(1, 2, 0), compression_level))


@no_grad()
def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One image (C, H, W) of a batch or a list of images, with `nrow` in each row. Gray ones get 3 channels.

    With `normalize`, `value_range` is mapped to [0, 1]. By default that is the range of all the images, or
    with `scale_each` each one's own.
    """
    batch = stack(tensor) if isinstance(tensor, list) else tensor
    if not isinstance(batch, Tensor):
        raise DTypeError(f"make_grid: expected a tensor or a list of tensors, got {type(batch).__name__}")
    if not 2 <= batch.ndim <= 4 or not batch.numel():
        raise ShapeError(f"make_grid: expected one image or a batch (N, C, H, W), got shape {batch.shape}")
    batch = batch[(None,) * (4 - batch.ndim)]
    batch = cat([batch] * 3, 1) if batch.shape[1] == 1 else batch
    if normalize and value_range is not None:
        low, high = value_range
        batch = (batch.clamp(low, high) - low) / max(high - low, 1e-5)
    elif normalize:
        dims = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        batch = batch - batch.amin(dims, keepdim=True)
        batch = batch / batch.amax(dims, keepdim=True).clamp(min=1e-5)
    count, channels = batch.shape[:2]
    if count == 1:
        return batch[0]
    columns = min(as_int("make_grid", "nrow", nrow, minimum=1), count)
    rows, value = -(-count // columns), pad_value if batch.is_floating_point() else int(pad_value)
    cells = F.pad(batch, (padding, 0, padding, 0, 0, 0, 0, rows * columns - count), value=value)
    grid = (
        cells.unflatten(0, (rows, columns))
        .permute(2, 0, 3, 1, 4)
        .reshape(channels, rows * cells.shape[2], -1)
    )
    return F.pad(grid, (0, padding, 0, padding), value=value)


def save_image(tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Writes `make_grid(tensor, **kwargs)`, of values from 0 to 1, to a path or an open file."""
    grid = np.nan_to_num(np.array(make_grid(tensor, **kwargs).float()))
    pixels = (grid.clip(0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)
    if pixels.shape[2] > 4:
        raise ShapeError(f"save_image: an image has at most 4 channels, got {pixels.shape[2]}")
    is_path = isinstance(fp, str | os.PathLike)
    ending = format or str(fp if is_path else getattr(fp, "name", "")).rpartition(".")[2]
    if has_pillow() or ending.lower() != "png":
        pillow().fromarray(pixels).save(fp, format)
    elif is_path:
        write_atomically(fp, _as_png(pixels))
    else:
        fp.write(_as_png(pixels))
