"""The same file must reach the model as nearly the same pixels in the page and on the command line."""

import base64
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageCms, PngImagePlugin

import pytensor_wgpu as pw
from app.state import browser_images

from ..data.photos import photo, saved, turned, uploads
from .driving import open_page, run_python

pytestmark = pytest.mark.long

IN_PAGE = """
import base64, functools, js, pathlib, numpy as np, pytensor_wgpu as pw
import browser_images

async def decoded():
    paths = sorted(pathlib.Path("photos").iterdir())
    files = [pw.data.Upload(f"{2 * n // len(paths)}/{x.name}", x.read_bytes()) for n, x in enumerate(paths)]
    return await pw.data.decode_images(files, functools.partial(browser_images.decode, browser_images.USUAL))

files = await decoded()
data = pw.data.load(files, encoder="auto", allow_downloads=False)
kept = {id(each.pixels) for each in files}
copies = [x for x in data.train.inputs.images + data.validation.inputs.images if id(x.base) not in kept]
assert len(copies) == sum(min(each.pixels.shape[:2]) < 256 for each in files), "only enlarging may copy"
assert {id(each.pixels) for each in await decoded()} == kept, "they were decoded again"
pixels = np.stack([data.preprocessor.pixels(data.preprocessor.read(each).inputs)[0] for each in files])
js.BroadcastChannel.new("pixels").postMessage(base64.b64encode(pixels.tobytes()).decode())
"""


def swapped_profile():
    """sRGB with red and blue exchanged, so that it is plain to see whether the profile was applied."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def samples():
    medium, gamma = photo(640, 480), PngImagePlugin.PngInfo()
    gamma.add(b"gAMA", struct.pack(">I", 100_000))
    clear = medium.copy()
    clear.putalpha(photo(640, 480, 1).convert("L"))
    return {
        "camera.jpg": saved(medium),
        "clear.png": saved(clear, "PNG"),
        "gamma.png": saved(medium, "PNG", pnginfo=gamma),
        "grey.jpg": saved(medium.convert("L")),
        "large-odd.jpg": saved(photo(1501, 2999)),
        "large-turned.jpg": saved(photo(4032, 3024), exif=turned(6), icc_profile=swapped_profile()),
        "large.png": saved(photo(1920, 1080), "PNG", compress_level=1),
        "mirrored.jpg": saved(medium, exif=turned(5)),
        "profile.png": saved(medium, "PNG", icc_profile=swapped_profile()),
        "small.jpg": saved(photo(150, 100)),
    }


def in_the_page(page, site, paths):
    open_page(page, site.url_for("plain", "demos/spiral.html"))
    modules = {f"photos/{each.name}": each for each in paths} | {
        "browser_images.py": Path(browser_images.__file__)
    }
    page.evaluate("() => { new BroadcastChannel('pixels').onmessage = (x) => (window.got = x.data) }")
    run_python(page, IN_PAGE, modules)
    sent = base64.b64decode(page.wait_for_function("window.got", polling=100).json_value())
    return np.frombuffer(sent, np.uint8).reshape(len(paths), 224, 224, 3)


def test_the_pages_pixels_give_the_command_lines_predictions(site, page, tmp_path):
    for name, content in samples().items():
        (tmp_path / name).write_bytes(content)
    paths = sorted(tmp_path.iterdir())
    fitted = pw.data.load(uploads(), encoder="auto").preprocessor
    in_page = fitted.batch(in_the_page(page, site, paths).transpose(0, 3, 1, 2))[:]
    native = np.concatenate([fitted.read(each).inputs[:] for each in paths])
    levels = np.abs(fitted.pixels(in_page).astype(int) - fitted.pixels(native)).mean((1, 2, 3))

    with pw.no_grad():
        model = pw.models.load_pretrained(fitted.encoder.name).to("cpu")
        ours, theirs = (model(pw.tensor(x, device="cpu")).softmax(1).numpy() for x in (in_page, native))
    moved = np.abs(ours - theirs).max(1)
    figures = {
        x.name: (round(a, 3), round(b, 5))
        for x, a, b in zip(paths, levels.tolist(), moved.tolist(), strict=True)
    }
    print(figures)
    for name, (level, probability) in figures.items():
        assert level < (1 if "large" in name else 0.3) and probability < 0.02, figures
