"""Runs on a text encoder: they learn, resume, predict and export, with the encoder's files gone."""

import asyncio
import json
import runpy
import shutil

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import export
from pytensor_wgpu.cli import main
from pytensor_wgpu.core.devices import inside, new_scope
from pytensor_wgpu.data import Upload
from pytensor_wgpu.models.pretrained.bert import BERTBlock
from pytensor_wgpu.training import Predictor, Run
from tests.export.running import assert_close, run_onnx, session_of
from tests.models.tiny_bert import mixed_csv, reviews_csv, write_bert

LONG = "the soup was good and " * 11  # longer than any in training
NEW = {
    "reviews": f"text,label\n{LONG}bad,pos\nRude waiter,neg\n,pos\n",
    "mixed": f"pros,stars,cons,city,score\n{LONG},3,,Rome,7\nkind,,cold soup,Oslo,3\n",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("text"), {}
    encoder = str(write_bert(folder / "encoder", width=32, layers=1))
    for name, table in {"reviews": reviews_csv(200), "mixed": mixed_csv(300)}.items():
        (path := folder / f"{name}.csv").write_text(table)
        (new := folder / f"new-{name}.csv").write_text(NEW[name])
        with inside(new_scope("cpu")):
            trainer = pw.Trainer(None, pw.data.load(path, encoder=encoder), out=folder / name)
            trainer.fit(progress=False)
        made[name] = folder / name, new
    shutil.rmtree(encoder)
    return made


def predictions(runs, name):
    run, new = runs[name]
    return Predictor(run).predict(new)["p(pos)" if name == "reviews" else "score"]


def test_texts_and_the_other_columns_all_count(runs):
    assert (
        Predictor(runs["reviews"][0]).evaluate(Upload("new.csv", reviews_csv(60, 1).encode()))["accuracy"]
        > 0.9
    )
    usual = {"pros": "The room was bad and the view was slow.", "stars": 2, "city": "Oslo"}
    usual["cons"] = good = "The food was great and the staff was kind."
    rows = [usual | x for x in ({}, {"stars": 4}, {"city": "Rome"}, {"pros": good}, {"cons": usual["pros"]})]
    predictor = Predictor(runs["mixed"][0])
    fitted = predictor.run.preprocessor
    first, *others = fitted.decode(predictor.model(pw.tensor(fitted.encode(rows))).detach().numpy())["score"]
    assert np.subtract(others, first) == pytest.approx([2, 2, 2, -2], abs=0.8)


@pytest.mark.parametrize("name", NEW)
def test_onnx_takes_ids_of_any_length(runs, name):
    exported, fitted = export.export(runs[name][0], "onnx"), Run.open(runs[name][0]).preprocessor
    assert "up to 64 token ids" in " ".join(exported.notes)
    session = session_of(exported.content)
    saved = json.loads(session.get_modelmeta().custom_metadata_map["pytensor-wgpu.preprocessing"])
    tokenizer = pw.data.Tokenizer.from_json(saved["wordpiece"])
    assert tokenizer == fitted.tokenizer
    if name == "reviews":
        found = run_onnx(session, tokenizer.encode_batch([f"{LONG}bad", "Rude waiter", ""]))[0][:, 1]
    else:
        ids = tokenizer.encode_batch([LONG, "", "kind", "cold soup"]).reshape(2, 2, -1)
        others = np.array([[3], [np.nan]], np.float32), np.array([["Rome"], ["Oslo"]], object)
        found = run_onnx(session, ids, *others)[0][:, 0]
    assert_close([found], [predictions(runs, name)])


@pytest.mark.parametrize("to", ["python", "pytorch"])
def test_a_script_predicts_the_same(runs, to, tmp_path):
    export.export(runs["mixed"][0], to).save(tmp_path / "model.py")
    script = runpy.run_path(str(tmp_path / "model.py"))
    found = script["predict"](script["load_model"](), runs["mixed"][1])["score"]
    assert_close([found], [predictions(runs, "mixed")])


def test_a_run_resumes_without_the_encoders_files(runs, tmp_path, capsys):
    shutil.copytree(runs["mixed"][0], tmp_path / "run")
    assert (
        main(
            [
                "train",
                "--resume",
                str(tmp_path / "run"),
                "--steps",
                str(steps := Run.open(runs["mixed"][0]).step + 10),
                "--device",
                "cpu",
            ]
        )
        == 0
    )
    before, after = Run.open(runs["mixed"][0]), Run.open(tmp_path / "run")
    assert after.step == steps and after.report["val_loss"] == pytest.approx(
        before.report["val_loss"], rel=0.2
    )


def test_the_command_line_suggests_the_flag(tmp_path, capsys):
    (path := tmp_path / "reviews.csv").write_text(reviews_csv())
    train = ["train", "--data", str(path), "--steps", "1", "--device", "cpu", "--out", str(tmp_path / "run")]
    for command in (["inspect", str(path)], train):
        assert main(command) == 0
        assert "--init hf:sentence-transformers/all-MiniLM-L6-v2" in "".join(capsys.readouterr())


@pytest.mark.parametrize("unfreeze", [0, 1, "all"])
def test_one_long_text_does_not_pad_the_others(unfreeze, tmp_path, monkeypatch):
    table = Upload("t.csv", (mixed_csv(60) + f"{LONG},3,{LONG},Rome,7\n").encode())
    data = pw.data.load(table, encoder=str(write_bert(tmp_path)))
    lengths, forward = set(), BERTBlock.forward
    trainer = pw.Trainer(None, data, steps=8, batch_size=4, unfreeze=unfreeze)
    monkeypatch.setattr(
        BERTBlock, "forward", lambda self, x, mask: lengths.add(x.shape[1]) or forward(self, x, mask)
    )
    report, predictor = trainer.fit(progress=False), Predictor(trainer.checkpoint)
    assert min(lengths) <= 32 < max(lengths) == 64
    padded = predictor.model(pw.tensor(data.validation.inputs)).detach().numpy()
    assert report["val_loss"] == pytest.approx(((padded - data.validation.targets) ** 2).mean(), rel=1e-4)

    inputs, found = data.preprocessor.read(table).inputs[::-1].copy(), []
    padded = predictor.model(pw.tensor(inputs)).detach().numpy()
    for use in (lambda: predictor.outputs_async(inputs), lambda: predictor.evaluate_async(table)):
        lengths.clear()
        found.append(asyncio.run(use()))
        assert min(lengths) <= 32
    assert_close([found[0]], [padded])
    errors = padded[::-1] - data.preprocessor.examples(table).targets
    assert found[1]["loss"] == pytest.approx((errors**2).mean(), rel=1e-4)
