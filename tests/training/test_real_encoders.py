"""The default recipe on the real default encoder, which comes from the hub."""

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.training import Predictor
from tests.training.photos import write_photos

pytestmark = pytest.mark.long


def test_four_photos_a_class_are_enough_for_two_colours(tmp_path):
    trainer = pw.Trainer(None, write_photos(tmp_path / "few", 10))
    assert trainer.fit(progress=False)["encoder"] == "hf:timm/mobilenetv3_small_100.lamb_in1k"
    scores = Predictor(trainer.checkpoint).evaluate(write_photos(tmp_path / "new", 16, seed=1))
    assert scores["accuracy"] >= 0.9 and scores["loss"] < 0.3
