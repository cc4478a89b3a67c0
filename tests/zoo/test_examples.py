"""Each family's ready example."""

import json

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.cli import main
from pytensor_wgpu.training import EXAMPLES
from pytensor_wgpu.zoo.entries import FAMILIES
from tests.zoo.probes import CATALOG


def trainer_for(family, **settings):
    example = EXAMPLES[family]
    return pw.Trainer(example, pw.data.load(example.source, **example.data), **settings)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_model_holds_a_layer_of_its_family(family):
    modules = list(trainer_for(family).model.modules())
    assert any(
        type(module) is entry.layer and all(getattr(module, key) == x for key, x in entry.options.items())
        for entry in CATALOG
        if entry.family == family
        for module in modules
    )


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_it_halves_the_baselines_loss(family, tmp_path, capsys):
    assert main(["train", "--example", family, "--out", str(tmp_path / "run"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["model"] == family and report["val_loss"] < report["baseline"]["loss"] / 2


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if EXAMPLES[name].source in ("reverse", "sort")]
)
def test_a_model_of_text_cannot_read_ahead(family):
    trainer = trainer_for(family)
    ids = pw.tensor(trainer.data.train.inputs[:4])
    later = pw.cat([ids[:, :5], (ids[:, 5:] + 1) % 10], 1)
    assert pw.allclose(trainer.model(ids)[:, :5], trainer.model(later)[:, :5], atol=1e-5)


def test_an_auxiliary_loss_reaches_the_trainer():
    def first_loss(weight):
        trainer = trainer_for("pooling", steps=1)
        trainer.model.learnedquerypooling1.diversity_weight = weight
        trainer.fit(progress=False)
        return trainer.losses[0]

    without, once, twice = map(first_loss, (0, 1, 2))
    assert once - without > 0.01 and twice - without == pytest.approx(2 * (once - without), rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--example", "grap"], "Did you mean 'graph'"),
        (["--example", "ode", "--preset", "gpt-tiny"], "own model"),
    ],
)
def test_mistakes_are_named(arguments, words, capsys):
    assert main(["train", *arguments]) == 2
    assert words in capsys.readouterr().err
