import importlib.util
import io
import json

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data, export
from pytensor_wgpu.cli import main
from pytensor_wgpu.training import Predictor

SHADES = np.random.default_rng(0).integers(0, 256, (8, 6, 6))
SHADES[0, 0, :2] = 0, 255
SHADES[1] //= 20  # a dark one, which its own range would brighten


def saved(name, pixels):
    content = io.BytesIO()
    if name.endswith(".npy"):
        np.save(content, pixels)
    elif name.endswith(".tif"):
        tifffile.imwrite(content, pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack")
    else:
        Image.fromarray(pixels).save(content, name.rpartition(".")[2])
    return data.Upload(name, content.getvalue())


def seen(preprocessor, file):
    return preprocessor.pixels(preprocessor.read(file).inputs)[0, ..., 0]


def as_set(images, suffix="tif"):
    return [saved(f"{'ab'[n % 2]}/{n}.{suffix}", image) for n, image in enumerate(images)]


@pytest.mark.parametrize(
    ("suffix", "dtype", "black", "step", "colour"),
    [
        ("png", "uint16", 0, 16, False),
        ("png", "uint16", 30_000, 1, False),
        ("tif", ">u2", 0, 257, False),
        ("tif", "uint16", 100, 1, True),
        ("tif", "int16", -1000, 8, False),
        ("tif", "uint32", 0, 2**24, False),
        ("tif", "int8", -128, 1, False),
        ("tif", "int32", 0, 100_000, False),
        ("tif", "float32", 0, 1 / 255, False),
        ("tif", "float32", -3e-9, 1e-10, False),
        ("tif", "float64", -40, 0.3, False),
        ("tif", "float32", 0, 1 / 255, True),
        ("npy", "float64", -1, 2 / 255, False),
    ],
)
def test_any_depth_is_scaled_by_the_range_of_the_set(suffix, dtype, black, step, colour):
    images = (black + step * (SHADES[..., None].repeat(3, -1) if colour else SHADES)).astype(dtype)
    files = as_set(images, suffix)
    dataset = data.load(files)
    preprocessor = data.Preprocessor.from_json(json.loads(json.dumps(dataset.preprocessor.to_json())))
    assert not dataset.warnings
    np.testing.assert_array_equal([seen(preprocessor, file) for file in files], SHADES)
    np.testing.assert_allclose(preprocessor.encode(images[1]), preprocessor.read(files[1]).inputs, atol=1e-5)


def test_deep_colour_keeps_its_low_bytes_with_pillow_alone(monkeypatch):
    files = as_set(SHADES[..., None].repeat(3, -1).astype(np.uint16))
    monkeypatch.setattr(tifffile, "TiffFile", None)
    np.testing.assert_array_equal(seen(data.load(files).preprocessor, files[2]), SHADES[2])


def test_16_bits_that_a_browser_decoded_keep_their_scale():
    files = as_set((SHADES * 64).astype(np.uint16), "png")
    decoded = data.Upload("1.png", files[2].content, (SHADES[2] // 4).astype(np.uint8))
    np.testing.assert_allclose(seen(data.load(files).preprocessor, decoded), SHADES[2], atol=3)


def test_mixed_depths_agree():
    forms = [("uint8", 1), ("uint16", 4095 / 255), ("float32", 1 / 255)]
    files = as_set((image * forms[n % 3][1]).astype(forms[n % 3][0]) for n, image in enumerate(SHADES))
    preprocessor = data.load(files).preprocessor
    np.testing.assert_array_equal([seen(preprocessor, file) for file in files], SHADES)


def test_gaps_other_depths_and_other_ranges_are_named():
    images = SHADES.astype(np.float32)
    images[2, 0, :2] = np.nan, np.finfo(np.float32).min
    dataset = data.load(as_set(images))
    assert dataset.details["pixel_range"] == {"float": [0, 255]} and "a/2.tif" in dataset.warnings[0]
    assert np.isfinite(dataset.train.inputs).all()
    assert "far outside" in dataset.preprocessor.read(saved("1.tif", images[3] * 50)).warnings[0]
    assert "8-bit" in dataset.preprocessor.read(saved("1.png", SHADES[3].astype(np.uint8))).warnings[0]


def test_an_array_of_dark_images_is_scaled_as_in_training():
    np.savez(content := io.BytesIO(), x=SHADES.astype(float), y=np.arange(8) % 2)
    preprocessor = data.load(data.Upload("a.npz", content.getvalue())).preprocessor
    assert (seen(preprocessor, saved("x.npy", np.ones((1, 6, 6)))) == 1).all()


def test_format_1_keeps_the_high_byte():
    files = as_set((SHADES * 16).astype(np.uint16), "png")
    fields = data.load(files).preprocessor.to_json() | {"format": 1}
    del fields["levels"], fields["labels"]
    np.testing.assert_array_equal(seen(data.Preprocessor.from_json(fields), files[0]), SHADES[0] // 16)


def test_onnx_takes_deep_pixels_as_the_files_hold_them(tmp_path):
    images, (folder, run) = (SHADES * 8 - 1000).astype(np.int16), (tmp_path / "set", tmp_path / "run")
    folder.mkdir()
    for n, image in enumerate(images):
        tifffile.imwrite(folder / f"{n}.tif", image)
    (folder / "ages.csv").write_text("id,age\n" + "".join(f"{n},{n * 7.5}\n" for n in range(8)))
    main(["train", "--data", str(folder), "--steps", "3", "--out", str(run), "--device", "cpu"])
    session = onnxruntime.InferenceSession(export.export(run, "onnx").content)
    (found,) = session.run(None, {"pixels": images[:, None].astype(np.float32)})
    np.testing.assert_allclose(found[:, 0], Predictor(run, device="cpu").predict(folder)["age"], atol=1e-3)


def test_avif_is_read():
    files = as_set((np.full((8, 8), 30 * n, np.uint8) for n in range(4)), "avif")
    np.testing.assert_allclose(seen(data.load(files).preprocessor, files[3]), 90, atol=2)


def test_heic_that_cannot_be_read_is_named_with_the_cure():
    has_library = any(map(importlib.util.find_spec, ("pillow_heif", "pi_heif")))
    cause = "damaged" if has_library else "pip install pillow-heif"
    photos = [data.Upload(f"{kind}/IMG_1.HEIC", b"\0\0\0\x18ftypheic") for kind in "ab"]
    (note,) = data.load(as_set(SHADES.astype(np.uint8), "png") + photos).warnings
    assert "a/IMG_1.HEIC" in note and cause in note
    with pytest.raises(pw.Error, match=cause):
        data.load(photos)
