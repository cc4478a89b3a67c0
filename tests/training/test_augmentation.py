"""Augmentation on the device, and training on photos."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data import Upload
from pytensor_wgpu.training import Predictor, Settings, default_preset
from pytensor_wgpu.training.augmentation import Augmentation
from pytensor_wgpu.training.batches import Batches

from ..data.photos import saved, uploads
from ..models.tiny_encoder import write_mobilenet

PHOTOS = uploads()
SMALL = [
    {"type": "Conv2d", "out_channels": 2, "kernel_size": 3},
    "Flatten",
    {"type": "Linear", "out_features": 2},
]


def changed(changes, image, count=64):
    """So many draws for one image (C, H, W)."""
    images = np.repeat(image[None].astype(np.float32), count, 0)
    pw.manual_seed(0)
    augment = Augmentation(changes, data.from_arrays(images, np.arange(count) % 2))
    return augment(pw.tensor(images)).numpy()


def test_each_change_does_only_what_it_says():
    ramps = np.indices((17, 33)) + 1.0  # each pixel holds its own row and column
    middle, steps = (
        np.s_[:, :, 8, 16],
        lambda x: np.stack([x[:, 0, 9, 16], x[:, 1, 8, 17]], 1) - x[:, :, 8, 16],
    )

    shifted = changed("shift", ramps)
    moves = (shifted[middle] - [9, 17]) / [17, 33]
    assert moves.max(0).min() > 0.1 and -moves.min(0).max() > 0.1 and np.abs(moves).max() <= 0.125
    np.testing.assert_allclose(steps(shifted), 1, atol=1e-4)

    scaled = changed("scale", ramps)
    assert np.abs(scaled[middle] - [9, 17]).max() < 1e-4 and 1 / 1.2 <= steps(scaled).min() < 0.9
    np.testing.assert_allclose(*steps(scaled).T, atol=1e-4)  # the proportions stay

    flipped = changed("flip", ramps)
    is_same, is_mirrored = ((flipped == x).all((1, 2, 3)) for x in (ramps, ramps[..., ::-1]))
    assert (is_same ^ is_mirrored).all() and 16 < is_same.sum() < 48

    lit = changed("light", ramps)
    brightness = lit[middle] / [9, 17]
    assert 0.8 <= brightness.min() < 0.85 and 1.15 < brightness.max() <= 1.2
    assert 0.15 < np.abs(steps(lit) / brightness - 1).max() <= 0.2001


@pytest.mark.long
def test_every_device_makes_the_same_batch(device):
    found = data.load(PHOTOS, image_size=65)
    rows, results = np.array([3, 0, 1]), []
    for place in ("cpu", device):
        with pw.core.devices.inside(pw.core.devices.new_scope(place)):
            batches, augment = Batches(found.train), Augmentation("shift,scale,flip,light", found)
            arguments = batches.arguments(rows)
            assert arguments[0].dtype is pw.uint8
            np.testing.assert_allclose(
                batches.batch(arguments)[0].numpy(), found.train.inputs[rows], atol=1e-5
            )
            pw.manual_seed(1)
            results.append(pw.compile(lambda x, f=augment, b=batches: f(b.batch(x)[0]))(arguments).numpy())
    np.testing.assert_allclose(*results, atol=1e-3)


def test_a_run_resumes_exactly_and_validates_on_unchanged_photos(tmp_path, bits_of):
    found, settings = data.load(PHOTOS, image_size=8), {"steps": 4, "device": "cpu"}
    unbroken, plain = (pw.Trainer(SMALL, found, augment=each, **settings) for each in ("all", None))
    report = unbroken.fit()
    plain.fit()
    inputs, targets = (
        pw.tensor(x, device="cpu") for x in found.validation.take(np.arange(len(found.validation)))
    )
    loss = pw.nn.functional.cross_entropy(unbroken.model(inputs), targets).item()
    assert report["val_loss"] == pytest.approx(loss, rel=1e-5)
    pw.Trainer(SMALL, found, augment="all", out=tmp_path / "run", **settings).fit(2)
    resumed = pw.Trainer.resume(tmp_path / "run", data=PHOTOS, device="cpu")
    resumed.fit()
    assert bits_of(resumed.model) == bits_of(unbroken.model) != bits_of(plain.model)


def test_a_run_that_stretched_photos_goes_on_stretching(tmp_path):
    loaded = data.load(PHOTOS, image_size=8)
    earlier = data.load(PHOTOS, fitted=replace(loaded.preprocessor, framing=None))
    pw.Trainer(SMALL, earlier, steps=2, out=tmp_path / "run", device="cpu").fit(1)
    resumed = pw.Trainer.resume(tmp_path / "run", data=loaded, device="cpu")
    np.testing.assert_array_equal(resumed.data.train.inputs, earlier.train.inputs)


@pytest.mark.long
def test_a_run_resumes_without_its_encoders_folder(tmp_path):
    folder = write_mobilenet(tmp_path / "encoder", 32)
    pw.Trainer(None, data.load(PHOTOS, encoder=str(folder)), steps=2, out=tmp_path / "run", device="cpu").fit(
        1
    )
    shutil.rmtree(folder)
    assert pw.Trainer.resume(tmp_path / "run", data=PHOTOS, device="cpu").fit()["steps"] == 2


def test_it_is_the_default_only_for_classes_of_photos_with_the_default_network():
    photos = data.load(PHOTOS, encoder="none")
    table = Upload(
        "labels.csv", "\n".join(["file,x", *(f"{x.name},{n}.5" for n, x in enumerate(PHOTOS))]).encode()
    )
    assert default_preset(photos).settings.augment == "shift,scale,light"
    others = [data.load("digits"), data.load([*PHOTOS, table], target="x"), photos.read_again(encoder="auto")]
    for preset in [*map(default_preset, others), default_preset(photos, for_own_model=True)]:
        assert preset.settings.augment is None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("Light, flip", "flip,light"),
        (["shift"], "shift"),
        (True, "shift,scale,light"),
        (False, None),
        ("none", None),
    ],
)
def test_the_setting_has_one_spelling(given, kept):
    assert Settings(augment=given).augment == kept


def test_mistakes_are_named(rows, make_model):
    with pytest.raises(pw.Error, match="Did you mean 'flip'"):
        Settings(augment="flips")
    with pytest.raises(pw.Error, match="augment is for images"):
        pw.Trainer(make_model(), rows, augment="flip")


def sides(count, seed, is_pointing):
    """A triangle that points to the left or the right, or one that lies there."""
    random, (y, x), files = np.random.default_rng(seed), np.indices((72, 72)), []
    for n in range(count):
        sign = 1 if n % 2 else -1
        across, down = 36 + random.uniform(-6, 6, 2) + (0 if is_pointing else sign * 16, 0)
        along = (x - across) * (sign if is_pointing else 1)
        pixels = 150 * ((along > -14) & (2 * abs(y - down) < 14 - along)) + random.integers(0, 80, x.shape)
        files.append(
            Upload(
                f"{['left', 'right'][n % 2]}/{n}.png", saved(Image.fromarray(pixels.astype(np.uint8)), "PNG")
            )
        )
    return files


@pytest.mark.long
@pytest.mark.parametrize("is_pointing", [True, False])
def test_the_default_keeps_left_and_right_apart(is_pointing, tmp_path):
    found = data.load(sides(20, 0, is_pointing), encoder="none")
    pw.Trainer(None, found, out=tmp_path / "run", device="cpu").fit()
    assert Predictor(tmp_path / "run", device="cpu").evaluate(sides(40, 1, is_pointing))["accuracy"] >= 0.95
