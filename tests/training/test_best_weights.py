"""A run keeps its best weights beside its last, and stops once it no longer improves."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import pytensor_wgpu as pw
from pytensor_wgpu import export, nn
from pytensor_wgpu.training import Run, Settings

FIXTURES = Path(__file__).parent / "fixtures"
LAYERS = [{"type": "Linear", "out_features": 32}, "ReLU", {"type": "Linear", "out_features": 2}]


@pytest.fixture
def noisy():
    """Few examples with many useless features: a network is at its best within tens of steps."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 20)).astype(np.float32)
    return pw.data.from_arrays(inputs, (inputs[:, 0] + random.normal(size=200) > 0).astype(np.int32))


def trainer_on(data, **settings):
    return pw.Trainer(LAYERS, data, **{"lr": 0.01, "device": "cpu", **settings})


def bits(weights):
    return {name: np.asarray(x).tobytes() for name, x in weights.items()}


def loss_on(model, split):
    return pw.functional.cross_entropy(model(pw.tensor(split.inputs)), pw.tensor(split.targets)).item()


@pytest.mark.parametrize("checkpoint_every", [None, 7, 1000])
def test_the_best_weights_are_those_of_the_lowest_validation_loss(noisy, tmp_path, checkpoint_every):
    trainer = trainer_on(noisy, steps=100, checkpoint_every=checkpoint_every, out=tmp_path)
    report, run = trainer.fit(), Run.open(tmp_path, state=False)
    lowest = min(trainer.validations, key=lambda each: each["loss"])
    assert run.best_step == report["val_step"] == lowest["step"] <= 40 and run.step == 100
    assert report["val_loss"] < report["baseline"]["loss"] < report["last_val_loss"]
    assert loss_on(run.build(), noisy.validation) == pytest.approx(report["val_loss"], rel=1e-5)
    assert bits(run.build(weights="last").state_dict()) == bits(trainer.model.state_dict())
    assert [each["step"] for each in run.validations if "by_class" in each] == [run.best_step, 100]

    best, last = (export.export(run, "safetensors", weights=name) for name in ("best", "last"))
    assert bits(safetensors.numpy.load(best.content)) == bits(run.best_weights)
    assert bits(safetensors.numpy.load(last.content)) == bits(run.weights)
    assert f"step {run.best_step}," in best.notes[0]
    assert bits(pw.Trainer(None, noisy, init=run).model.state_dict()) == bits(run.best_weights)


def test_the_larger_last_validation_scores_the_best_weights_too(noisy):
    trainer = trainer_on(noisy, steps=200, batch_size=8, val_batches=2)
    unscored = trainer_on(noisy, steps=200, batch_size=8, validate_every=1000)
    report, _ = trainer.fit(), unscored.fit()
    assert report["best_step"] < 200 and report["val_examples"] == report["last_val_examples"] == 32
    assert trainer.validations[-2]["examples"] == 16
    assert bits(trainer.model.state_dict()) == bits(unscored.model.state_dict())


@pytest.mark.parametrize("settings", [{"steps": 200, "val_batches": 1, "batch_size": 8}, {}])
def test_pauses_change_neither_the_best_nor_the_last_nor_the_early_stop(noisy, tmp_path, settings):
    unbroken = trainer_on(noisy, **settings)
    expected, place = unbroken.fit(), tmp_path / "run.zip"
    best = expected["best_step"]
    trainer_on(noisy, out=place, **settings).fit(best - 3)
    for step in (best, best + 1, best + 4, None):
        pw.Trainer.resume(place, noisy).fit(step)
    run = Run.open(place)
    assert (run.step, run.best_step, run.report["val_loss"]) == (
        expected["steps"],
        best,
        expected["val_loss"],
    )
    assert bits(run.best_weights) == bits(unbroken.checkpoint.best_weights)
    assert bits(run.weights) == bits(unbroken.model.state_dict())
    assert os.listdir(tmp_path) == ["run.zip"]


def test_the_best_has_a_file_only_while_it_is_not_the_last(noisy, tmp_path):
    trainer_on(noisy, steps=60, out=tmp_path).fit()
    assert "model.best.safetensors" in os.listdir(tmp_path)
    assert trainer_on(noisy, steps=30, lr=0, out=tmp_path, overwrite=True).fit()["best_step"] == 30  # a tie
    assert len(os.listdir(tmp_path)) == 4 and not Run.open(tmp_path).state["best"]["changes"]


def test_with_lora_the_frozen_weights_are_stored_once(noisy, tmp_path):
    trainer = trainer_on(noisy, steps=150, lr=0.03, lora_rank=4, out=tmp_path)
    trainer.fit(70)
    report, run = pw.Trainer.resume(tmp_path, noisy).fit(), Run.open(tmp_path)
    stored = safetensors.numpy.load_file(tmp_path / "model.best.safetensors")
    assert stored and all("lora_" in name for name in stored)
    assert loss_on(run.build(), noisy.validation) == pytest.approx(report["val_loss"], rel=1e-4)


def test_a_run_of_no_named_length_stops_early_and_goes_on_when_given_one(noisy, tmp_path):
    report = trainer_on(noisy, out=tmp_path).fit()
    stop, planned = report["steps"], report["planned_steps"]
    assert report["stopped_early"] and report["best_step"] + 100 <= stop < planned
    assert pw.Trainer.resume(tmp_path, noisy).fit()["steps"] == stop
    again = pw.Trainer.resume(tmp_path, noisy, steps=planned).fit()
    assert (again["steps"], again["stopped_early"]) == (planned, False)
    assert again["best_step"] == report["best_step"]


def test_naming_a_length_or_a_preset_turns_automatic_patience_off(noisy):
    assert trainer_on(noisy).settings.patience == "auto"
    for settings in ({"steps": 400}, {"minutes": 1}, {"patience": "none"}):
        assert trainer_on(noisy, **settings).settings.patience is None
    assert pw.Trainer("gpt-tiny", pw.data.load("add", size=20)).settings.patience is None
    with pytest.raises(pw.Error, match="patience must be"):
        Settings(patience="soon")


def test_patience_counts_steps_and_not_how_far_the_device_is_ahead(device, rows):
    trainer = pw.Trainer(nn.Linear(3, 2), rows, lr=0, steps=500, validate_every=5, patience=12)
    assert trainer.fit()["steps"] == trainer.checkpoint.step == 20
    trainer.adjust(steps=500)
    assert trainer.fit()["steps"] == 35


def test_the_readers_notes_are_shown_once_and_kept(tmp_path, capsys):
    table = tmp_path / "rows.csv"
    table.write_text("a,b\n" + "".join(f"{n % 7 / 2},{'xy'[n % 2]}\n" for n in range(40)))
    report = pw.Trainer(None, table, steps=1, out=tmp_path / "run").fit(progress=False)
    note = pw.data.load(table).warnings[0]
    assert capsys.readouterr().err.count(note) == report["warnings"].count(note) == 1
    assert note in json.loads((tmp_path / "run" / "run.json").read_text())["data"]["warnings"]


def test_a_zip_is_locked_until_its_writer_dies(tmp_path):
    place = tmp_path / "run.zip"
    pw.Trainer(None, "xor", steps=4, out=place).fit(2)
    with pytest.raises(pw.Error, match="being trained already"):
        pw.Trainer.resume(place).fit(on_update=lambda trainer: pw.Trainer.resume(place).fit())
    dying = "import filelock, os, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); os._exit(0)"
    subprocess.run([sys.executable, "-c", dying, tmp_path / ".run.zip.lock"], check=True)
    assert pw.Trainer.resume(place).fit()["steps"] == 4
    assert os.listdir(tmp_path) == ["run.zip"]


@pytest.mark.parametrize("name", ["overfit", "paused"])
def test_a_run_of_format_2_opens_with_its_best_weights_and_goes_on(name):
    """These fixtures are never made again either. In the paused one, the last is best only for now."""
    expected = json.loads((FIXTURES / "format-2" / "expected.json").read_text())[name]
    run = Run.open(FIXTURES / "format-2" / f"{name}.zip")
    trainer = pw.Trainer.resume(run)
    assert (run.step, run.best_step) == (expected["step"], expected["best_step"])
    outputs = run.build()(pw.tensor(trainer.data.validation.inputs[:1]))
    assert outputs[0].tolist() == pytest.approx(expected["outputs"], abs=1e-4)
    report = trainer.fit()
    assert {key: report[key] for key in expected["end"]} == pytest.approx(expected["end"], rel=1e-3)


def test_a_run_of_format_1_has_its_last_weights_as_its_best():
    run = Run.open(FIXTURES / "format-1" / "xor.zip")
    assert (run.best_step, run.report["last_val_loss"]) == (run.step, run.report["val_loss"])
    assert bits(run.best_weights) == bits(run.weights) and run.settings.patience is None
