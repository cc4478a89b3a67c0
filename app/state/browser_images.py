"""Decodes images with the browser, in a static site, to the pixels that Pillow gives the command line."""

from __future__ import annotations

import hashlib
from weakref import WeakValueDictionary

import numpy as np

from pytensor_wgpu.data import Preprocessor
from pytensor_wgpu.data.images.framing import Framing, resized
from pytensor_wgpu.data.images.pixels import as_channels

# The default encoder's, so that its data set is only views of what was decoded.
USUAL = Framing("crop", 224, 256, "bicubic")

# While a data set holds an image, changing an option or adding a photo does not decode it again.
_in_use: WeakValueDictionary[tuple[bytes, Framing], np.ndarray] = WeakValueDictionary()


def framing_for(fitted: Preprocessor | None) -> Framing:
    """How far to shrink images for this model. Scaling twice would blur what an encoder gets."""
    framing: Framing | None = getattr(fitted, "framing", None)
    is_exact = framing and (getattr(fitted, "encoder", None) or framing.resize > USUAL.resize)
    return framing if framing and is_exact else USUAL


async def decode(framing: Framing, name: str, content: bytes) -> np.ndarray | None:
    """uint8 (H, W, 1 or 3), no larger than `framing` scales it; None if the browser cannot read it."""
    key = hashlib.sha256(content).digest(), framing
    if (pixels := _in_use.get(key)) is None and (
        pixels := await _decoded(framing, name, content)
    ) is not None:
        pixels.flags.writeable = False
        _in_use[key] = pixels
    return pixels


async def _decoded(framing: Framing, name: str, content: bytes) -> np.ndarray | None:
    import js  # type: ignore[import-not-found, unused-ignore]
    from pyodide.ffi import JsException, to_js  # type: ignore[import-not-found, unused-ignore]

    try:  # Pillow applies no colour profile, and encoders were trained without
        image = await js.createImageBitmap(js.Blob.new(to_js([content])), colorSpaceConversion="none")
    except JsException:
        return None
    size = framing.scaled(image.height, image.width)
    size = size if size[0] * size[1] < image.height * image.width else (image.height, image.width)
    # Each browser has a filter of its own, so it only halves, as a JPEG decoder does.
    step = 1 << max(0, min(image.height // size[0], image.width // size[1]).bit_length() - 2)
    height, width = -(-image.height // step), -(-image.width // step)
    context = js.OffscreenCanvas.new(width, height).getContext("2d", willReadFrequently=True)
    context.fillStyle, context.imageSmoothingQuality = "white", "medium"
    context.fillRect(0, 0, width, height)
    context.drawImage(image, 0, 0, width, height)
    image.close()
    rgba = np.frombuffer(context.getImageData(0, 0, width, height).data.to_bytes(), np.uint8)
    context.canvas.width = 0  # frees its pixels before the next garbage collection
    channels = as_channels(rgba.reshape(height, width, 4), name, keep_bytes=True)
    return resized(channels, size, framing.interpolation).transpose(1, 2, 0).copy()
