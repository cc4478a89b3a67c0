"""The built-in set of photos."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data.builtin.photos import held_out_scenes, training_scenes


def test_a_seed_always_gives_the_same_bytes():
    """Stored runs and lessons know their data by this hash."""
    assert data.load("objects", size=20).hash[:16] == "ad70f9d9729eb6a6"


def test_a_shortcut_changes_only_the_backgrounds_of_the_training_part():
    mixed, half, tied = (list(training_scenes(3, 32, shortcut)) for shortcut in (0, 0.5, 1))
    own = [sum(each.background == each.label for each in scenes) for scenes in (mixed, half, tied)]
    assert own[0] == 8 < own[1] < own[2] == 32
    for one, other in zip(mixed, tied, strict=True):
        assert 0.03 < one.cover.mean() < 0.25 and (one.pixels == other.pixels)[one.cover].all()
    assert len({(each.label, each.background) for each in held_out_scenes(3, 16)}) == 16
    few, more = data.load("objects", size=10, val_share=0.4), data.load("objects", size=20, shortcut=1)
    held = [each.preprocessor.pixels(each.validation.inputs).astype(int) for each in (few, more)]
    assert np.abs(held[0] - held[1]).max() <= 1  # each set has a scaling of its own


def test_they_are_photos_for_the_default_model(default_encoder):
    assert data.load("objects", size=10).input_shape == (3, 32, 32)
    trainer = pw.Trainer(None, data.load("objects", size=10))
    assert trainer.data.encoder and trainer.data.classes == ["ball", "cone", "cube", "ring"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 10, "val_share": 0.9}, "raise the option size"), ({"size": 10**6}, "of size 1,000,000")],
)
def test_too_few_or_too_many_are_refused(options, message):
    with pytest.raises(pw.Error, match=message):
        data.load("objects", **options)
