"""Decodes image files, with Pillow or with what a browser supplies."""

from __future__ import annotations

import io
import math
import sys
import warnings
from collections.abc import Awaitable, Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...errors import ArgumentError, Error, FileError
from .. import limits
from ..array_files import parse_array
from ..options import quoted
from ..sources import HEIC_SUFFIXES, IMAGE_SUFFIXES, File, Upload, open_source
from .framing import Framing

# Pillow has others, which start outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
_OTHER_ORDER = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA")
    for order, other in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
}
_TOO_MANY = "Use fewer images, or the installed program."


async def decode_images(
    uploads: Upload | list[Upload], decode: Callable[[str, bytes], Awaitable[np.ndarray | None]]
) -> list[Upload]:
    """Where there is no Pillow, as in a browser: unpacks `uploads`, and has `decode` supply each image.

    `decode(name, content)` gives upright uint8 pixels, (H, W) or (H, W, 1 to 4), or None if it cannot. It may
    shrink a large image. Pass the result to `load`, or to a preprocessor, in place of the uploads.
    """
    decoded, held = [], 0
    for file in open_source(uploads, allow_paths=False):
        content, pixels = file.read(), file.pixels
        if file.suffix in IMAGE_SUFFIXES and pixels is None:
            pixels = await decode(file.name, content)
        held += 0 if pixels is None else np.asarray(pixels).nbytes
        limits.check("the set of images", held, limits.DECODED_BYTES, "bytes or more when decoded", _TOO_MANY)
        decoded.append(Upload(file.name, content, pixels))
    return decoded


def read_pixels(file: File, side: int, deep: bool = True, framing: Framing | None = None) -> np.ndarray:
    """(H, W) or (H, W, 1 to 4), upright, and in the file's own depth unless `deep` is off.

    A large photo is decoded small, though no smaller than twice `side`; or else as `framing` scales it.
    """
    if file.pixels is not None:
        pixels, header = np.asarray(file.pixels), file.head(25)
        # A browser gives 16 bits as 8. Back in the file's units, they suit a model from the command line.
        was_deep = deep and pixels.dtype == np.uint8 and header[1:4] == b"PNG" and header[24:] == b"\x10"
        return pixels * np.uint16(257) if was_deep else pixels
    if file.suffix == ".npy":
        array = parse_array(file)
        return np.moveaxis(array, 0, -1) if array.ndim == 3 and array.shape[2] > 4 else array
    if deep and file.suffix in (".tif", ".tiff") and (page := _with_tifffile(file)) is not None:
        return page
    try:
        return _with_pillow(file, side, deep, framing)
    except Error:
        raise
    except ImportError:  # of Pillow, which only a browser lacks
        cause = "this browser cannot read it. Save it as PNG or JPEG, or use the installed program"
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError):
        cause = _missing_decoder(file) or "it is damaged, or not an image"
    raise FileError(f"cannot decode {quoted(file.name)}: {cause}")


def _with_pillow(file: File, side: int, deep: bool, framing: Framing | None) -> np.ndarray:
    from PIL import Image, ImageOps

    content = file.read()
    with warnings.catch_warnings(action="ignore"):  # of sizes, checked here, and of odd EXIF data
        try:
            image: Any = Image.open(io.BytesIO(content), formats=_formats())
        except Image.DecompressionBombError:
            raise ArgumentError(
                f"{quoted(file.name)} has more pixels than the limit of {limits.PIXELS:,}"
            ) from None
        limits.check(quoted(file.name), image.width * image.height, limits.PIXELS, "pixels")
        low_bytes = _low_bytes(image, content) if deep else None
        if framing and low_bytes is None and image.mode[0] not in "IF":
            return _scaled(image, framing)
        image.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(image)
        if low_bytes is not None:
            return np.asarray(image).astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(low_bytes))
        if deep and image.mode[0] in "IF":
            return np.asarray(image)
        if image.mode.startswith("I"):
            return (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        image = image.convert(_mode_for(image))
        return np.asarray(image.reduce(max(1, min(image.size) // (4 * side))))


def _mode_for(image: Any) -> str:
    return "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"


def _scaled(image: Any, framing: Framing) -> np.ndarray:
    """Shrinks the image as `framing` would, and turns it afterwards, when that costs little."""
    from PIL import Image, ImageOps

    if image.format not in ("JPEG", "MPO"):  # some formats turn the image as they load it
        ImageOps.exif_transpose(image, in_place=True)
    (height, width), box = framing.scaled(image.height, image.width), None
    if drafted := image.draft(None, (2 * width, 2 * height)):
        box = drafted[1]  # the last row and column may stand for less than the others
    if image.mode != (mode := _mode_for(image)):
        image = image.convert(mode)
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new(mode, image.size, "white"), image).convert("RGB")
    if width * height < image.width * image.height:
        image = image.resize((width, height), Image.Resampling[framing.interpolation.upper()], box, 4)
    return np.asarray(ImageOps.exif_transpose(image))


def _low_bytes(image: Any, content: bytes) -> Any:
    """Of 16-bit colour, Pillow keeps the high bytes. Told the opposite byte order, it keeps the low ones."""
    from PIL import Image

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, tuple) and arguments:
            return swapped(arguments[0]), *arguments[1:]
        return _OTHER_ORDER.get(arguments, arguments) if isinstance(arguments, str) else arguments

    is_planar = getattr(image, "tag_v2", {}).get(284) == 2  # its bytes are not unpacked as `args` say
    if is_planar or all(swapped(tile.args) == tile.args for tile in image.tile):
        return None
    other: Any = Image.open(io.BytesIO(content), formats=[image.format])
    other.tile = [tile._replace(args=swapped(tile.args)) for tile in other.tile]
    return other


def _with_tifffile(file: File) -> np.ndarray | None:
    """For deep TIFFs, many of which Pillow misreads or cannot open. Pillow knows more compressions."""
    try:
        import tifffile

        with tifffile.TiffFile(io.BytesIO(file.read())) as tiff:
            page: Any = tiff.pages[0]
            limits.check(quoted(file.name), math.prod(page.shape) // 4, limits.PIXELS, "pixels or more")
            is_plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
            if not is_plain or (page.dtype in (np.uint8, bool) and find_spec("PIL")):
                return None
            return np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
    except Error:
        raise
    except Exception:  # it lets through whatever a damaged file provokes
        return None


@cache
def _formats() -> tuple[str, ...]:
    from PIL import Image

    for name in filter(find_spec, ("pi_heif", "pillow_heif")):
        import_module(name).register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _missing_decoder(file: File) -> str | None:
    from PIL import features

    if file.head(32).startswith(b"version https://git-lfs"):
        return "it is only a pointer to the image; fetch the file itself with `git lfs pull`"
    brand = file.head(12)[4:]  # a phone may name its HEIC photos .jpg
    if (file.suffix in HEIC_SUFFIXES or brand.startswith(b"ftyphei")) and "HEIF" not in _formats():
        return "HEIC needs a library. Run `pip install pillow-heif`, or save the photos as JPEG"
    if file.suffix == ".avif" and "avif" not in features.get_supported_modules():
        return "this Pillow cannot read AVIF. Run `pip install --upgrade pillow`, or save the photos as JPEG"
    return None
