"""Photos as data: their framing, their encoder, and the memory that they take."""

import io
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data import Upload, limits
from pytensor_wgpu.data.images.framing import resized
from pytensor_wgpu.files import hub

from ..models.tiny_encoder import write_mobilenet
from .photos import photo, published, saved, turned, uploads

PHOTOS = uploads()


@pytest.fixture(scope="module")
def fitted():
    return data.load(PHOTOS, encoder="auto").preprocessor


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_mobilenet(tmp_path_factory.mktemp("encoder"))


def seen(fitted, content, name="new.png"):
    return fitted.pixels(fitted.read(Upload(name, content)).inputs)[0].astype(int)


def npz(images):
    np.savez(content := io.BytesIO(), x=images, y=np.arange(len(images)) % 2)
    return Upload("arrays.npz", content.getvalue())


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_gives_pillows_pixels(interpolation):
    random = np.random.default_rng(0)
    for height, width, *size in random.integers(1, 90, (30, 4)).tolist():
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        expected = Image.fromarray(pixels)
        for step in ((size[1], height), size[::-1]):  # versions of Pillow differ in which side goes first
            expected = expected.resize(step, Image.Resampling[interpolation.upper()])
        errors = resized(pixels.transpose(2, 0, 1), tuple(size), interpolation).transpose(1, 2, 0) - np.array(
            expected, int
        )
        assert np.abs(errors).max() <= 1 and np.abs(errors).mean() < 0.1


@pytest.mark.parametrize(
    ("size", "orientation"), [((501, 333), 1), ((90, 140), 1), ((640, 480), 6), ((1601, 1103), 7)]
)
def test_an_encoder_gets_its_published_preprocessing(fitted, size, orientation):
    image = photo(*size)
    for content in (
        saved(image, exif=turned(orientation)),
        saved(image, "PNG", exif=turned(orientation), compress_level=0),
    ):
        assert np.abs(seen(fitted, content) - published(content)).mean() < 0.6
    expected = (published(saved(image, "BMP")) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert np.abs(fitted.encode(np.asarray(image))[0] - expected.transpose(2, 0, 1)).mean() < 1e-3


def test_grey_deep_and_transparent_photos_suit_an_encoder(fitted):
    grey = photo(300, 280).convert("L")
    expected = published(saved(grey, "PNG"))
    ink = Image.merge("LA", [Image.new("L", grey.size), Image.eval(grey, lambda x: 255 - x)])
    for image in (grey, Image.fromarray(np.asarray(grey) * np.uint16(257)), ink):
        assert np.abs(seen(fitted, saved(image, "PNG")) - expected).mean() < 0.5
    deep = [
        Upload(f"{n % 2}/{n}.png", saved(Image.fromarray(np.asarray(grey) * np.uint16(n + 9)), "PNG"))
        for n in range(4)
    ]
    found = data.load(deep, encoder="auto")
    assert (
        found.input_shape == (3, 224, 224) and 0 < found.preprocessor.pixels(found.train.inputs).std() < 128
    )


@pytest.mark.parametrize(("fit", "extent"), [(None, (16, 16)), ("pad", (4, 4)), ("stretch", (16, 4))])
def test_a_square_stays_square_unless_it_is_stretched(fit, extent):
    wide = Image.new("L", (512, 128), 255)
    wide.paste(0, (224, 32, 288, 96))
    found = data.load([Upload(f"{n % 2}/{n}.png", saved(wide, "PNG")) for n in range(4)], image_fit=fit)
    is_dark = seen(found.preprocessor, saved(wide, "PNG"))[..., 0] < 128
    assert (is_dark.any(1).sum(), is_dark.any(0).sum()) == extent
    assert found.input_shape == (1, 32, 32) and found.report()["image_fit"] == (fit or "crop")
    assert any("less than half of 4 of the images" in each for each in found.warnings) == (fit is None)


def test_a_thin_line_is_not_enlarged_whole(fitted):
    assert (seen(fitted, saved(Image.new("L", (1, 60_000), 90), "PNG")) == 90).all()


def test_stored_preprocessing_without_framing_still_stretches():
    stored = data.load(PHOTOS).preprocessor.to_json()
    earlier = data.Preprocessor.from_json(
        {k: x for k, x in stored.items() if k not in ("framing", "encoder")}
    )
    image = photo(120, 60)
    assert np.abs(seen(earlier, saved(image, "PNG")) - image.resize((32, 32), Image.BILINEAR)).max() <= 1
    assert data.load(PHOTOS, fitted=earlier).report()["image_fit"] == "stretch"
    with pytest.raises(pw.Error, match=r"damaged.*framing"):
        data.Preprocessor.from_json(stored | {"shape": [3, 8, 8]})


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(64, 64)] * 4, (3, 64, 64)),
        ([(20, 28), (31, 28), (12, 28), (25, 28), (400, 300)], (3, 32, 32)),
        ([(128, 32)] * 4, (3, 32, 32)),
        ([(65, 65)] * 4, (3, 224, 224)),
        ([(100, 80), (80, 100), (90, 90), (16, 16)], (3, 224, 224)),
    ],
)
def test_which_images_are_photos(sizes, shape):
    files = [Upload(f"{n % 2}/{n}.png", saved(photo(*size, n), "PNG")) for n, size in enumerate(sizes)]
    found = data.load(files, encoder="auto")
    assert found.input_shape == shape and (found.encoder is None) == (shape[1] < 224)


def test_a_data_set_is_read_again_for_the_encoder_and_without(monkeypatch):
    monkeypatch.setattr(hub.ModelFiles, "read", None)  # the default is known without its files
    plain = data.load(PHOTOS, seed=3, val_share=0.5)
    again = plain.read_again(encoder="auto")
    assert plain.input_shape == (3, 32, 32) and again.encoder == plain.auto_encoder is not None
    assert again.auto_encoder is data.load(PHOTOS, image_size=32).auto_encoder is None
    assert again.validation.names == plain.validation.names and len(again.validation) == 3
    np.testing.assert_array_equal(again.read_again(encoder="none").train.inputs, plain.train.inputs)
    report = json.loads(json.dumps(again.report()))
    assert [report[key] for key in ("encoder", "image_size", "resize")] == [again.encoder.name, 224, 256]
    with pytest.raises(pw.Error, match="cannot be read again"):
        data.from_arrays(np.eye(4), np.arange(4) % 2).read_again()


def test_a_named_encoder_takes_another_size_and_is_settled(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    found = data.load(PHOTOS, encoder=folder.name, image_size=128)
    assert (found.input_shape, found.report()["resize"]) == ((3, 128, 128), 146)
    assert found.pretrained == found.encoder.name == found.origin["options"]["encoder"] == str(folder)
    fitted = data.Preprocessor.from_json(json.loads(json.dumps(found.preprocessor.to_json())))
    for same in (folder.name, "auto"):
        assert data.load(PHOTOS, fitted=fitted, encoder=same).encoder == found.encoder
    for change in ({"encoder": "none"}, {"image_fit": "pad"}):
        with pytest.raises(pw.Error, match="settled by the model"):
            data.load(PHOTOS, fitted=fitted, **change)
    for change, cause in (({"image_size": 16}, "at least 32"), ({"channels": 1}, "3 channels")):
        with pytest.raises(pw.Error, match=cause):
            data.load(PHOTOS, encoder=folder.name, **change)


def test_an_encoder_of_another_kind_is_refused(tmp_path):
    config = {"model_type": "gpt2", "vocab_size": 9, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(pw.Error, match=r"is a language model, .* needs an encoder of images"):
        data.load(PHOTOS, encoder=str(tmp_path))


def test_paths_and_downloads_can_be_forbidden(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with pytest.raises(pw.Error, match="name on the hub"):
        data.load(PHOTOS, encoder=str(folder), allow_paths=False)
    fitted = data.load(PHOTOS, encoder=str(folder)).preprocessor
    assert data.load(PHOTOS, fitted=fitted, allow_paths=False).pretrained is None
    with pytest.raises(pw.Error, match="downloads are not allowed"):
        data.load(PHOTOS, encoder="some/model", allow_downloads=False)
    for found in (
        data.load(PHOTOS, encoder="auto", allow_downloads=False),
        data.load(PHOTOS, allow_downloads=False),
    ):
        assert found.encoder is found.auto_encoder is None

    snapshot = write_mobilenet(tmp_path / "models--some--model" / "snapshots" / ("0" * 40))
    found = data.load(PHOTOS, encoder=f"some/model@{snapshot.name}", allow_downloads=False)
    assert found.pretrained == snapshot and found.encoder.name.startswith("hf:some/model")


def test_too_many_photos_for_the_encoder_are_still_trained_on(monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_BYTES", 5 * 3 * 224 * 224)
    found = data.load(PHOTOS, encoder="auto")
    assert found.encoder is found.auto_encoder is None and "learns from nothing" in found.warnings[0]
    with pytest.raises(pw.Error, match="Lower the option image_size"):
        data.load(PHOTOS, image_size=224)


def test_large_images_read_like_an_array_of_floats():
    images = np.random.default_rng(0).integers(0, 256, (6, 70, 70, 3), np.uint8)
    found = data.load(npz(images), image_size=70, val_share=0.5)
    inputs, scaling = found.train.inputs, found.preprocessor.scaling
    whole = np.asarray(inputs)
    assert whole.dtype == inputs.dtype == np.float32 and whole.shape == inputs.shape == (3, 3, 70, 70)
    every = scaling.apply(images).transpose(0, 3, 1, 2)
    assert all(np.abs(every - each).max((1, 2, 3)).min() < 1e-5 for each in inputs)
    for key in (
        -1,
        np.s_[::2],
        [2, 0],
        whole[:, 0, 0, 0] > 0,
        np.s_[1, :, [3, 4]],
        np.s_[:, 0],
        np.s_[..., 5],
        ...,
        None,
    ):
        np.testing.assert_array_equal(inputs[key], whole[key], strict=True)
    assert (inputs * 2).max() == 2 * inputs.max() and inputs.reshape(3, -1).mean() == whole.mean()
    np.testing.assert_array_equal(pw.tensor(inputs, device="cpu").numpy(), found.train.take(np.arange(3))[0])
    assert data.load(npz(images), encoder="auto").input_shape == (3, 224, 224)


def test_a_damaged_photo_keeps_its_row(fitted):
    encoded = fitted.read([PHOTOS[0], Upload("a/1.jpg", b"no"), PHOTOS[2]])
    assert encoded.unread == [1]
    np.testing.assert_array_equal(encoded.inputs[2], fitted.read(PHOTOS[2]).inputs[0])


def test_photos_take_a_byte_a_value_at_the_peak(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    contents = [saved(photo(256, 256, n)) for n in range(2)]
    files = [Upload(f"{'ab'[n % 2]}/{n}.jpg", contents[n % 2]) for n in range(120)]
    fitted = data.load(PHOTOS, encoder="auto").preprocessor
    for read in (
        lambda: data.load(files, encoder="auto").report(),
        lambda: fitted.read(files),
        lambda: fitted.examples(files),
    ):
        tracemalloc.start()
        read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 1 < peak / (len(files) * 3 * 224 * 224) < 1.4
