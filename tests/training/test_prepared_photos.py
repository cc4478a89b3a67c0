"""Data that were not prepared for a model's encoder never give wrong answers in silence."""

from dataclasses import replace

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.cli import main
from pytensor_wgpu.errors import ArgumentError, ShapeError
from tests.models.tiny_bert import reviews_csv, write_bert
from tests.models.tiny_encoder import write_mobilenet
from tests.training.photos import write_photos


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    write_photos(folder / "photos", count=6), write_mobilenet(folder / "mobilenet", size=64)
    return folder


def test_a_trained_model_refuses_the_small_inputs_of_the_data_that_it_was_given(folder, capsys):
    data = pw.data.load(folder / "photos")
    trainer = pw.Trainer(None, data, init=folder / "mobilenet", steps=1, device="cpu")
    assert "was read again" in capsys.readouterr().err
    trainer.fit(progress=False)
    for model in (trainer.model, trainer.checkpoint.build().to("cpu")):
        with pytest.raises(ShapeError, match=r"\(3, 64, 64\).*trainer\.data"):
            model(pw.tensor(data.train.inputs[:2], device="cpu"))
        assert model(pw.tensor(trainer.data.train.inputs[:2], device="cpu")).shape == (2, 2)
    further = pw.Trainer(None, data, init=trainer.checkpoint, device="cpu")
    assert (further.data.train.inputs[:] == trainer.data.train.inputs[:]).all()


@pytest.mark.parametrize("edit", ["labels", "pixels", "rows"])
def test_changes_to_the_examples_are_not_undone_by_reading_them_again(folder, edit):
    data = pw.data.load(folder / "photos")
    if edit == "rows":
        data = replace(data, train=pw.data.Examples(data.train.inputs[:4], data.train.targets[:4]))
    else:
        (data.train.targets if edit == "labels" else data.train.inputs)[:] = 0
    trainer = pw.Trainer(None, data, device="cpu")
    assert trainer.data.train is data.train and "were changed" in trainer.report()["warnings"][-1]
    with pytest.raises(ArgumentError, match="were changed"):
        pw.Trainer(None, data, init=folder / "mobilenet")
    unchanged = pw.Trainer(None, folder / "photos", init=folder / "mobilenet", steps=1, device="cpu")
    unchanged.fit(progress=False)
    with pytest.raises(ArgumentError, match="were changed"):
        pw.Trainer.resume(unchanged.checkpoint, data)


@pytest.mark.parametrize("kind", ["sized photos", "texts"])
def test_an_encoder_that_is_named_undoes_no_change_to_other_data(folder, kind, tmp_path):
    if kind == "texts":
        write_bert(encoder := tmp_path / "bert")
        data = pw.data.load(pw.data.Upload("reviews.csv", reviews_csv(40).encode()))
    else:
        encoder, data = folder / "mobilenet", pw.data.load(folder / "photos", image_size=48)
    assert pw.Trainer(None, data, init=encoder, device="cpu").data.encoder
    data.train.targets[:] = 0
    with pytest.raises(ArgumentError, match="were changed"):
        pw.Trainer(None, data, init=encoder, device="cpu")


def test_a_published_encoder_in_a_module_warns_of_photos_that_were_not_read_for_it(folder):
    encoder = pw.models.load_pretrained(folder / "mobilenet", classifier=False).requires_grad_(False)
    model = nn.Sequential(encoder, nn.Linear(encoder.width, 2))
    prepared = pw.data.load(folder / "photos", encoder=encoder.description.name)
    for data, count in [(folder / "photos", 1), (prepared, 0)]:
        assert sum("size and scaling" in x for x in pw.Trainer(model, data).report()["warnings"]) == count


def test_a_run_that_was_stopped_before_its_first_step_says_so(tmp_path, capsys):
    trainer = pw.Trainer(None, "xor", device="cpu")
    trainer.fit(1, progress=False)
    replace(run := trainer.checkpoint, report=run.report | {"steps": 0, "best_step": 0}).save(
        tmp_path / "run"
    )
    (tmp_path / "points.csv").write_text("x,y\n0.5,0.5\n")
    assert main(["predict", str(tmp_path / "run"), str(tmp_path / "points.csv"), "--device", "cpu"]) == 0
    assert "has learned nothing" in capsys.readouterr().err


def test_a_folder_that_is_no_start_is_told_what_init_takes(tmp_path, capsys):
    assert main(["train", "--data", "xor", "--init", str(tmp_path), "--out", str(tmp_path / "run")]) == 2
    assert "config.json" in capsys.readouterr().err


def test_unfreeze_without_an_encoder_says_how_to_get_one(folder):
    with pytest.raises(ArgumentError, match="--init hf:NAME"):
        pw.Trainer(None, pw.data.load(folder / "photos", image_size=32), unfreeze=1)


def test_the_advice_on_a_tiny_run_suits_it(folder, tmp_path, capsys):
    photos, run = str(write_photos(tmp_path / "photos", count=2)), str(tmp_path / "run")
    command = ["train", "--data", photos, "--init", str(folder / "mobilenet"), "--steps", "100"]
    assert main([*command, "--out", run, "--device", "cpu"]) == 0
    assert "So few validation examples" in capsys.readouterr().err
    assert main(["train", "--resume", run, "--unfreeze", "1"]) == 2
    assert "--init RUN" in capsys.readouterr().err
