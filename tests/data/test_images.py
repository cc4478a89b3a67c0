import asyncio
import gzip
import io
import shutil

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data


def encoded(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def split_down_the_middle(size=(40, 20)):
    image = Image.new("RGB", size, "red")
    image.paste("blue", (size[0] // 2, 0, *size))
    return image


@pytest.fixture
def folder(tmp_path):
    files = {
        **{f"flags/{n}.png": encoded(split_down_the_middle((20 + 2 * n, 30))) for n in range(4)},
        "flags/big.JPG": encoded(split_down_the_middle((400, 300)), "JPEG"),
        "plain/grey.png": encoded(Image.new("L", (9, 9), 80)),
        "plain/deep.png": encoded(Image.new("I;16", (9, 9), 80 * 257)),
        "plain/clear.png": encoded(Image.new("RGBA", (9, 9), (0, 0, 0, 0))),
        "plain/palette.png": encoded(Image.new("RGB", (9, 9), "green").convert("P")),
        "plain/more/print.jpeg": encoded(Image.new("CMYK", (9, 9)), "JPEG"),
        "plain/cut.png": encoded(split_down_the_middle())[:50],
        **dict.fromkeys(["plain/.DS_Store", "plain/Thumbs.db", "__MACOSX/flags/._0.png"], b"litter"),
    }
    for name, content in files.items():
        (tmp_path / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pictures" / name).write_bytes(content)
    return tmp_path / "pictures"


def pixels_of(dataset, content):
    inputs = dataset.preprocessor.read(data.Upload("new.png", content)).inputs
    return dataset.preprocessor.pixels(inputs)[0].astype(int)


def test_a_folder_and_its_zip_give_the_same_classes_without_litter(folder, tmp_path):
    pictures = data.load(folder)
    assert pictures.report()["class_counts"] == {"flags": 5, "plain": 5}
    assert pictures.input_shape == (3, 32, 32)
    assert ["plain/cut.png" in each for each in pictures.warnings] == [True]
    packed = data.load(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "pictures"))
    assert packed.classes == pictures.classes
    np.testing.assert_array_equal(packed.train.inputs, pictures.train.inputs)


@pytest.mark.parametrize(("name", "level"), [("grey.png", 80), ("deep.png", 80), ("clear.png", 255)])
def test_grey_deep_and_transparent_images(folder, name, level):
    assert (pixels_of(data.load(folder), (folder / "plain" / name).read_bytes()) == level).all()


def test_a_photo_is_turned_as_its_camera_says(folder):
    exif, pictures = Image.Exif(), data.load(folder, image_size=8)
    exif[0x0112] = 6  # a quarter turn clockwise
    turned = pixels_of(pictures, encoded(split_down_the_middle(), "JPEG", exif=exif))
    assert (turned[0].argmax(-1) == 0).all() and (turned[-1].argmax(-1) == 2).all()


def test_pixels_that_a_browser_decoded_need_no_pillow(monkeypatch):
    uploads = [data.Upload(f"{n % 2}/{n}.png", bytes([n * 20])) for n in range(10)]

    async def decode(name, content):
        return np.full((6, 6, 4), [content[0]] * 3 + [255], np.uint8)

    monkeypatch.setattr(Image, "open", None)
    pictures = data.load(asyncio.run(data.decode_images(uploads, decode)))
    assert (pictures.classes, pictures.input_shape) == (["0", "1"], (1, 6, 6))


IMAGES = np.random.default_rng(0).integers(0, 256, (20, 6, 5), np.uint8)
LABELS = (np.arange(20) % 2).astype(np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def npz(**arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return data.Upload("arrays.npz", content.getvalue())


def test_idx_and_npz_hold_the_same_images():
    files = {"t10k-images-idx3-ubyte.gz": gzip.compress(idx(IMAGES)), "t10k-labels-idx1-ubyte": idx(LABELS)}
    first = data.load([data.Upload(*each) for each in files.items()])
    assert (len(first.train), first.input_shape) == (16, (1, 6, 5))
    restored = first.preprocessor.pixels(first.train.inputs)[..., 0]
    for image, label in zip(restored, first.train.targets, strict=True):
        assert LABELS[(image == IMAGES).all((1, 2))].tolist() == [label]
    for other in (npz(x=IMAGES, y=LABELS), npz(images=IMAGES[..., None] / 255, labels=LABELS[:, None])):
        np.testing.assert_allclose(data.load(other).train.inputs, first.train.inputs, atol=1e-5)


def test_a_split_that_the_names_make_is_kept():
    given = data.load(npz(x_train=IMAGES[:14], y_train=LABELS[:14], x_test=IMAGES[14:], y_test=LABELS[14:]))
    assert (len(given.train), len(given.validation)) == (14, 6)
    names = [f"{part}/{n % 2}/{n}.png" for n, part in enumerate(["train"] * 4 + ["val"] * 6)]
    folders = data.load([data.Upload(name, encoded(Image.fromarray(IMAGES[0]))) for name in names])
    assert (len(folders.train), len(folders.validation)) == (4, 6)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda: npz(x=IMAGES, y=LABELS[:5]), "20 examples"),
        (lambda: npz(x=np.array([{"a": 1}]), y=LABELS), "only arrays of numbers"),
        (lambda: npz(a=IMAGES, b=IMAGES, c=LABELS), "cannot tell the inputs"),
        (lambda: data.Upload("images-idx3-ubyte", idx(IMAGES)), "give the labels too"),
        (lambda: data.Upload("images-idx3-ubyte", idx(IMAGES)[:-1]), "cut short"),
        (lambda: [data.Upload(f"{n}.png", encoded(Image.new("L", (4, 4)))) for n in range(3)], "each class"),
    ],
)
def test_mistakes_are_named(source, cause):
    with pytest.raises(pw.Error, match=cause):
        data.load(source())
