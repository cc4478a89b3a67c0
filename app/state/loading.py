"""Loads a visitor's data, off the event loop and never from a path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytensor_wgpu import data as datasets
from pytensor_wgpu.data import Dataset, Preprocessor, Upload
from pytensor_wgpu.data.images.pixels import IMAGE_SUFFIXES
from pytensor_wgpu.data.sources import list_source, open_source
from pytensor_wgpu.site import hosted
from pytensor_wgpu.training.waiting import IN_BROWSER, off_loop

from .recipe import DataChoice

LARGEST_SIDE = 256  # of an image as a browser decodes it


@dataclass(frozen=True)
class Unusable:
    """A table that was read but cannot be trained on yet. Its `report` lets the visitor mend that."""

    choice: DataChoice
    uploads: list[Upload]
    report: dict[str, Any]


async def load(choice: DataChoice, uploads: list[Upload], fitted: Preprocessor | None = None) -> Dataset:
    source = await decoded(uploads) if choice.is_upload else choice.name

    def read() -> Dataset:
        data = datasets.load(
            source,
            defaults=choice.options,
            seed=choice.seed,
            fitted=fitted,
            allow_paths=False,
            allow_downloads=not IN_BROWSER,
            progress=lambda stage, done, total: None,
        )
        assert data.baseline  # which is cached, and too slow for a render
        return data

    return await off_loop(read)


async def decoded(uploads: list[Upload]) -> list[Upload]:
    """With the pixels of their images, where there is no Pillow to find them.

    A static site also gets the libraries that read files here, since it starts without them.
    """
    if not IN_BROWSER:
        return uploads
    await hosted.install("readers")
    files = list_source(uploads, allow_paths=False)
    if any(file.head(4) == b"PAR1" for file in files):
        await hosted.install("parquet")
        files = open_source(uploads, allow_paths=False)  # with the pictures in it
    if any(file.suffix in IMAGE_SUFFIXES for file in files):
        return await datasets.decode_images(uploads, _decode_in_browser)
    return uploads


async def _decode_in_browser(name: str, content: bytes) -> np.ndarray | None:
    import js  # type: ignore[import-not-found, unused-ignore]
    from pyodide.ffi import JsException, to_js  # type: ignore[import-not-found, unused-ignore]

    try:
        image = await js.createImageBitmap(js.Blob.new(to_js([content])))
    except JsException:
        return None
    scale = min(1, LARGEST_SIDE / max(image.width, image.height))
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    context = js.OffscreenCanvas.new(width, height).getContext("2d", willReadFrequently=True)
    context.imageSmoothingQuality = "high"
    context.drawImage(image, 0, 0, width, height)
    image.close()
    pixels = context.getImageData(0, 0, width, height).data.to_bytes()
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 4)
