"""Reads many images into one `Stack` of the model's size, without holding any of them at full size."""

from __future__ import annotations

import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np

from ...backends.scheduler import active_job, yield_point
from ...errors import FileError
from .. import limits
from ..options import listing, quoted
from ..progress import Progress, stage
from ..sources import File
from .framing import Framing, conform
from .image_files import read_pixels
from .pixels import Stack, as_channels, as_objects, depth_of, white_of, without_gaps

SMALL_SIDE = 64  # up to this, a model's inputs are kept as floats
LONG = 2  # with one side more than this many times the other, a square crop loses more than half
_BLOCK_VALUES = 2**22  # of the images that are resized at once
_MAX_THREADS = 8


class _Image(NamedTuple):
    pixels: np.ndarray  # (C, H, W)
    depth: str
    extremes: tuple[float, float]
    has_gaps: bool
    is_long: bool


def is_large(shape: Sequence[int]) -> bool:
    return max(shape[-2:]) > SMALL_SIDE


def check_size(count: int, shape: Sequence[int], itemsize: int = 1) -> None:
    """Large images are kept in `itemsize` bytes a value, and small ones as floats."""
    values, advice = count * math.prod(shape), ("Lower the option image_size.", "image_size")
    if is_large(shape):
        limits.check("the set of images", values * itemsize, limits.IMAGE_BYTES, "bytes of pixels", *advice)
    else:
        limits.check("the set of images", values, limits.VALUES, "values", *advice)


def blocks_of(images: np.ndarray) -> Iterator[slice]:
    """Rows to work on at once, so that no temporary is as large as the set."""
    step = max(1, _BLOCK_VALUES // math.prod(images.shape[1:]))
    for start in range(0, len(images), step):
        yield_point()
        yield slice(start, start + step)


def read_stack(
    files: list[File],
    shape: Sequence[int],
    framing: Framing | None,
    deep: bool,
    warnings: list[str],
    progress: Progress | None,
) -> tuple[Stack, np.ndarray]:
    """The images that can be decoded, in this (C, H, W), and their places among the files."""
    check_size(len(files), shape)
    images = np.empty(len(files), object) if framing else np.empty((len(files), *shape), np.uint8)
    places, depths, extremes, gappy, long, failures = list[int](), [], [], [], [], defaultdict(list)
    results = _in_threads(partial(_read, tuple(shape), framing, deep), files, bool(framing))
    # The readers set the filter too, but one thread may reset it while another needs it.
    with stage("Reading images", len(files), " images", progress) as advance, catch_warnings(action="ignore"):
        for place, (file, image) in enumerate(zip(files, results, strict=True)):
            advance(1)
            if isinstance(image, str):
                failures[image].append(file.name)
                continue
            depths.append(image.depth)
            extremes.append(image.extremes)
            gappy += [file.name] * image.has_gaps
            long += [file.name] * image.is_long
            if image.pixels.dtype != np.uint8:
                check_size(len(files), image.pixels.shape, 4)
                images = images if framing else images.astype(np.float32, copy=False)
            images[len(places)] = image.pixels
            places.append(place)
    for cause, names in failures.items():
        if not places:
            raise FileError(f"cannot decode {listing(names, 3)}: {cause}")
        warnings.append(f"Cannot decode {len(names):,} of the images, {listing(names)}: {cause}.")
    if gappy:
        warnings.append(f"Pixels without a value take the mean of their image, in {listing(gappy, 3)}.")
    if long and framing and framing.fit == "crop":
        warnings.append(_crop_note(f"{len(long):,} of the images, {listing(long, 3)}"))
    return Stack(images[: len(places)], np.array(depths), np.array(extremes, float)), np.array(places)


def _read(shape: tuple[int, ...], framing: Framing | None, deep: bool, file: File) -> _Image | str:
    """One image, or why it cannot be decoded."""
    try:
        raw = read_pixels(file, max(shape[1:]), deep, framing)
    except FileError as error:
        return str(error).removeprefix(f"cannot decode {quoted(file.name)}: ")
    filled = without_gaps(raw)
    pixels = filled * np.uint8(255) if raw.dtype == bool else filled
    pixels = as_channels(pixels, file.name, white_of(filled), keep_bytes=bool(framing))
    extremes, is_long = (pixels.min(), pixels.max()), _is_long(pixels.shape)
    if framing:  # a grey photo keeps its one channel
        pixels = conform(framing.apply(pixels), (min(len(pixels), shape[0]), *shape[1:]))
    else:
        pixels = conform(pixels, shape)
    if raw.dtype in (np.uint8, bool) and pixels.dtype != np.uint8:
        pixels = pixels.round().clip(0, 255).astype(np.uint8)
    elif file.pixels is None:  # a view would keep what was cropped off
        pixels = pixels.copy()
    return _Image(pixels, depth_of(raw.dtype), extremes, filled is not raw, is_long)


def _in_threads(
    read: Callable[[File], _Image | str], files: list[File], are_photos: bool
) -> Iterator[_Image | str]:
    """Pillow decodes without the interpreter's lock. A server's visitor has one thread, and a browser too."""
    if not are_photos or active_job() is not None or sys.platform == "emscripten":
        yield from map(read, files)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS), "pytensor-wgpu-decode") as pool:
        for start in range(0, len(files), 8 * _MAX_THREADS):  # few at a time, so that Ctrl+C is prompt
            yield from pool.map(read, files[start : start + 8 * _MAX_THREADS])


def framed(stack: Stack, framing: Framing | None, warnings: list[str]) -> Stack:
    """The images of an array, brought to the size of `framing` if there is one."""
    if framing is None:
        return stack
    images = stack.pixels
    check_size(
        len(images), (images.shape[1], framing.size, framing.size), 1 if images.dtype == np.uint8 else 4
    )
    if framing.fit == "crop" and _is_long(images.shape):
        warnings.append(_crop_note("each image"))
    squares = [each for rows in blocks_of(images) for each in framing.apply(images[rows])]
    return replace(stack, pixels=as_objects(squares))


def _is_long(shape: Sequence[int]) -> bool:
    return max(shape[-2:]) > LONG * min(shape[-2:])


def _crop_note(which: str) -> str:
    return (
        f"The model sees only a square from the middle, which is less than half of {which}. For a model "
        "that sees the whole picture, train with the option image_fit set to pad or stretch."
    )
