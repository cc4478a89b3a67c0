"""A run on an image encoder, whose files have gone: each export gives what `predict` gives."""

import runpy
import shutil
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import load_file

import pytensor_wgpu as pw
from pytensor_wgpu.data.images.framing import Framing
from pytensor_wgpu.export import export
from pytensor_wgpu.export.onnx.builder import Builder
from pytensor_wgpu.export.onnx.framing import framed
from pytensor_wgpu.training import Predictor
from tests.models.tiny_encoder import write_mobilenet
from tests.training.photos import write_photos


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The run, a folder of new photos, and its predictions for them."""
    folder = tmp_path_factory.mktemp("encoder")
    encoder, new = write_mobilenet(folder / "mobilenet", size=32), write_photos(folder / "new", 8, seed=1)
    trainer = pw.Trainer(
        None, write_photos(folder / "photos"), init=encoder, unfreeze=1, steps=4, device="cpu"
    )
    trainer.fit(progress=False)
    shutil.rmtree(encoder)
    run = pw.training.Run.open(trainer.checkpoint.to_zip())
    return run, new, Predictor(run, device="cpu").predict(new)


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_onnx_frames_a_photo_as_the_reader_does(fit, interpolation):
    b, framing = Builder(), Framing(fit, 24, 27 if fit == "crop" else 24, interpolation)
    pixels = b.input("pixels", "float32", ["batch", 3, "height", "width"])
    b.output("framed", framed(b, pixels, framing, are_bytes=True), "float32", ["batch", 3, 24, 24])
    session = onnxruntime.InferenceSession(b.finish("framing", {}))
    for size in [(24, 24), (27, 32), (200, 75), (61, 130), (9, 14), (3, 40)]:
        images = np.random.default_rng(0).integers(0, 256, (2, 3, *size), np.uint8)
        errors = np.abs(session.run(None, {"pixels": images.astype(np.float32)})[0] - framing.apply(images))
        assert errors.max() <= 1 and errors.mean() < 0.1, size  # a half may round either way


@pytest.mark.long
def test_onnx_takes_photos_of_any_size(made):
    run, new, expected = made
    session = onnxruntime.InferenceSession(export(run, "onnx").content)
    for file, red in zip(expected["file"], expected["p(red)"], strict=True):
        pixels = np.asarray(Image.open(new / file), np.float32).transpose(2, 0, 1)[None]
        assert session.run(["probabilities"], {"pixels": pixels})[0][0, 1] == pytest.approx(red, abs=2e-3)


@pytest.mark.long
@pytest.mark.parametrize("to", ["python", "pytorch"])
def test_a_script_predicts_the_same_and_trains_on_the_pretrained_encoder(made, to, tmp_path, monkeypatch):
    run, new, expected = made
    export(run, to).save(tmp_path / "model.py")
    script = runpy.run_path(str(tmp_path / "model.py"))
    found = script["predict"](script["load_model"](), new)
    assert found["label"] == expected["label"] and found["p(red)"] == pytest.approx(
        expected["p(red)"], abs=1e-4
    )
    monkeypatch.setattr(sys, "argv", ["model.py"])
    script["main"]()
    trained = load_file(tmp_path / "model-trained.safetensors")
    for name in ("conv_stem.weight", "blocks.4.2.bn1.running_mean"):
        assert np.array_equal(trained[f"encoder.{name}"], run.weights[f"encoder.{name}"])
    last = "encoder.blocks.4.2.conv_pw.weight"
    assert 0 < np.abs(trained[last] - run.weights[last]).max() < 1e-4 < np.abs(trained["output.weight"]).max()
