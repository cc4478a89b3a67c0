"""What files are taken to be for: the same in every format, and for folders of texts."""

import dataclasses
import json

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data import Upload, limits
from pytensor_wgpu.data.loading import load_again
from pytensor_wgpu.training import Predictor, data_for

from .small_files import file, sentences, texts, written

FORMATS = pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "xlsx", "parquet"])
LABELLED = [{"text": text, "label": label} for text, label in sentences(60)]
ASKED = [(f"Which shelf holds crate {n}?", f"Zone {n + 1}.") for n in range(30)]


def pairs(ask, reply, **others):
    return [{ask: question, reply: answer, **others} for question, answer in ASKED]


def turns(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@FORMATS
def test_labelled_text_classifies_and_numbers_are_a_table(suffix):
    notes = data.load(file(f"a.{suffix}", LABELLED))
    assert (notes.task, notes.classes) == ("classification", ["no", "yes"])
    assert np.array_equal(notes.train.inputs, data.load(file("a.csv", LABELLED)).train.inputs)
    rows = [{"a": n * 7 % 11 + 0.5, "b": n * 5 % 13 + 0.25} for n in range(40)]
    assert data.inspect(file(f"a.{suffix}", rows))["task"] == "regression"


@FORMATS
@pytest.mark.parametrize(
    ("rows", "start"),
    [
        (pairs("prompt", "completion"), ""),
        (pairs("Question", "Answer", id=1), ""),
        (pairs("input", "output", system="Be brief."), "System: Be brief.\n"),
        (pairs("instruction", "response", context=""), ""),
        ([{"messages": turns(*each)} for each in ASKED], ""),
    ],
    ids=["prompt", "question", "system", "instruction", "messages"],
)
def test_prompts_with_replies_are_conversations(suffix, rows, start):
    talks = data.load(file(f"a.{suffix}", rows))
    assert talks.details["preview"] == f"{start}User: Which shelf holds crate 0?\nAssistant: Zone 1."
    assert (talks.details["conversations"], talks.warnings) == (30, [])
    assert len(talks.preprocessor.examples(file("new.csv", rows[:5]))) == 5


def test_an_instruction_takes_its_input_and_other_columns_are_named():
    talks = data.load(file("a.csv", pairs("instruction", "output", input="Aisle B", topic="stock")))
    assert talks.details["preview"] == "User: Which shelf holds crate 0?\nAisle B\nAssistant: Zone 1."
    assert "left out 'topic'" in talks.warnings[0]


def test_messages_as_python_prints_them():
    rows = [{"id": n, "messages": repr(turns(*each))} for n, each in enumerate(ASKED)]
    assert data.load(file("a.csv", rows)).details["replies"] == 30


@FORMATS
def test_a_few_short_answers_are_classes_unless_asked(suffix):
    rows = sorted(({"input": x, "output": y} for x, y in sentences(500)), key=lambda row: row["output"])
    source = file(f"a.{suffix}", rows)
    notes = data.load(source)
    assert notes.classes == ["no", "yes"] and "task to language" in notes.warnings[0]
    assert data.load(source, task="language").preprocessor.chat


def test_a_target_that_is_free_text_is_a_reply():
    rows = [{"first": a, "second": b} for (a, _), (b, _) in zip(sentences(30), sentences(30, 1), strict=True)]
    talks = data.load(file("a.csv", rows), target="first")
    assert talks.details["preview"] == f"User: {rows[0]['second']}\nAssistant: {rows[0]['first']}"
    kept = data.Preprocessor.from_json(json.loads(json.dumps(talks.preprocessor.to_json())))
    assert (
        kept.tokenizer.decode(kept.examples(file("b.jsonl", rows[:1])).inputs[0]) == talks.details["preview"]
    )


@FORMATS
def test_text_with_only_metadata_is_a_corpus(suffix):
    rows = [
        {"id": n, "url": f"https://example.org/{n}", "language": "en", "token_count": n * 7 % 9, "text": text}
        for n, (text, _) in enumerate(sentences(40))
    ]
    corpus = data.load(file(f"a.{suffix}", rows))
    assert (corpus.task, corpus.details["documents"], corpus.warnings) == ("language", 40, [])
    assert corpus.details["preview"].startswith(rows[0]["text"] + rows[1]["text"])


def test_a_corpus_in_json_lines_is_not_read_as_a_table(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 1000)
    rows = [{"text": text, "meta": {"set": label}} for text, label in sentences(300)]
    assert data.load(file("a.jsonl", rows)).details["documents"] == 300


def test_a_chosen_column_is_also_the_one_that_is_scored():
    corpus = data.load(file("a.csv", pairs("prompt", "completion")), text="completion", context=4)
    scored = corpus.preprocessor.examples(file("b.csv", pairs("prompt", "completion")[:2]), on_warning=str)
    assert corpus.tokenizer.decode(scored.tokens) == "Zone 1.Zone 2."


def test_with_a_target_the_option_text_names_the_input():
    rows = [row | {"stars": n % 5} for n, row in enumerate(LABELLED)]
    notes = data.load(file("a.csv", rows), text="text", target="label")
    assert [each["name"] for each in notes.preprocessor.fields()] == ["text"]


def test_a_language_model_refuses_a_class_as_its_target_and_takes_conversations():
    source = file("a.csv", LABELLED)
    base = pw.Trainer("gpt-tiny", data.load(source, tokenizer="bpe", vocab_size=260), steps=1, device="cpu")
    assert "left out 'label'" in base.data.warnings[0]
    base.fit(progress=False)
    with pytest.raises(pw.Error, match="cannot predict the target 'label'"):
        data_for(base.checkpoint, source, target="label")
    as_reply = data_for(base.checkpoint, source, target="label", task="language")
    assert as_reply.details["preview"].endswith("Assistant: no")
    assert data_for(base.checkpoint, file("b.csv", pairs("prompt", "completion"))).preprocessor.chat


def test_a_language_model_of_format_1_reads_its_data_as_it_did():
    source = file("a.csv", pairs("prompt", "completion"))
    corpus = data.load(source, text="prompt")
    old = dataclasses.replace(corpus.preprocessor, layout=None)
    origin = {"source": None, "options": {"target": "completion", "tokenizer": "char", "size": 50}, "seed": 0}
    assert np.array_equal(load_again({"origin": origin}, old, source).train.tokens, corpus.train.tokens)


def test_a_run_of_format_1_keeps_a_split_that_it_made_at_random(tmp_path):
    written(tmp_path, [file("a_train.csv", LABELLED[:40]), file("holdout.csv", LABELLED[40:])])
    whole = data.load(tmp_path, split="random")
    origin = whole.origin | {"options": {}}
    assert np.array_equal(load_again({"origin": origin}, whole.preprocessor).train.inputs, whole.train.inputs)
    assert len(load_again({"origin": origin, "warnings": []}, whole.preprocessor).train) == 40


def test_a_run_of_format_1_passes_over_the_files_that_it_could_not_read(tmp_path):
    written(tmp_path, [file("a.csv", LABELLED[:40])])
    alone = data.load(tmp_path)
    written(tmp_path, [file("b.parquet", LABELLED[40:])])
    again = load_again({"origin": alone.origin}, alone.preprocessor)
    assert (again.hash, again.name, again.origin["source"]) == (alone.hash, alone.name, str(tmp_path))
    assert load_again({"origin": alone.origin, "warnings": []}, alone.preprocessor).hash != alone.hash


def test_folders_of_texts_are_classes_or_a_corpus_and_say_which():
    notes = data.load(texts(40))
    assert notes.classes == ["no", "yes"] and "task to language" in notes.warnings[0]
    assert data.load(texts(40), task="language").warnings == []
    few = data.load(texts(12))
    assert few.task == "language" and "task to classification" in few.warnings[0]
    regions = [Upload(each.name.replace("no/", "NA/"), each.content) for each in texts(40)]
    assert data.load(regions).details["class_counts"] == {"NA": 20, "yes": 20}
    assert data.load(regions).classes == ["NA", "yes"]
    assert data.load(texts(12), target="mood").preprocessor.targets.names == ["mood"]
    with pytest.raises(pw.Error, match="a folder for each class"):
        data.load(texts(40)[::2], task="classification")


def test_a_download_with_parts_lists_and_texts_without_labels():
    files = [*texts(40, "set/train/"), *texts(20, "set/test/", 1), Upload("set/README", b"About")]
    files += [Upload(f"set/train/unsup/{n}.txt", b"the soup") for n in range(40)]
    files += [Upload(f"set/{part}/urls.txt", b"a list") for part in ("train", "test")]
    notes = data.load(files)
    assert (notes.classes, len(notes.train), len(notes.validation)) == (["no", "yes"], 40, 20)
    posts = data.load([*texts(40, "news-train/", suffix=""), *texts(20, "news-test/", 1, suffix="")])
    assert np.array_equal(posts.validation.inputs, notes.validation.inputs)
    new = [Upload(f"test/{n}.txt", b"warm tea") for n in range(3)]
    assert data.load([*texts(40, "train/"), *new]).details["to_predict"] == [each.name for each in new]


def test_a_classifier_of_texts_predicts_scores_and_resumes(tmp_path):
    trainer = pw.Trainer(None, written(tmp_path / "notes", texts(120)), steps=80, device="cpu")
    trainer.fit(progress=False)
    predictor, new = Predictor(trainer.checkpoint, device="cpu"), written(tmp_path / "new", texts(20, seed=1))
    assert predictor.evaluate(new)["accuracy"] >= 0.9
    assert predictor.evaluate(new / "yes")["examples"] == 10
    loose = [
        Upload("a.txt", b"the tea was warm,\nfresh and fine"),
        Upload("b.txt", b""),
        Upload("c", b"rude, cold"),
    ]
    predicted = predictor.predict(loose, on_warning=str)
    assert predicted["file"] == ["a.txt", "b.txt", "c"] and predicted["label"][::2] == ["yes", "no"]
    assert predictor.predict(loose[0])["label"] == ["yes"]
    assert predictor.predict(Upload("rows.txt", b"text\nwarm fine tea\nrude cold tea\n"))["label"] == [
        "yes",
        "no",
    ]
    assert pw.Trainer.resume(trainer.checkpoint, device="cpu").data.hash == trainer.data.hash


def test_own_data_go_before_a_built_in_set_but_runs_do_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = pw.Trainer(None, "wine", steps=1, out="wine", device="cpu")
    trainer.fit(progress=False)
    assert data.load("wine").hash == trainer.data.hash
    run = pw.training.Run.open("wine")
    (tmp_path / "wine").rename("run")
    written(tmp_path / "wine", [file("mine.csv", LABELLED)])
    mine = data.load("wine")
    assert mine.classes == ["no", "yes"] and "builtin:wine" in mine.warnings[0]
    for built_in in (
        data.load("builtin:wine"),
        data.load("wine", allow_paths=False),
        pw.Trainer.resume(run).data,
    ):
        assert built_in.hash == trainer.data.hash


def test_papers_and_descriptions_beside_a_table_are_left_out():
    table = file("iris.data", [{"a": n % 7 + 0.5, "b": n % 5, "label": n % 2} for n in range(60)])
    papers = [Upload(name, b"%PDF-1.4") for name in ("codebook.pdf", "paper.pdf")]
    for files in (
        [file("a.csv", LABELLED), *papers],
        [table, Upload("iris.names", b"Three columns."), *papers],
    ):
        dataset = data.load(files)
        assert dataset.task == "classification" and "'codebook.pdf'" in dataset.warnings[-1]


def test_strays_and_twins_beside_the_data():
    rows = [{"a": n % 7 + 0.5, "b": n % 5, "label": n % 2} for n in range(46)]
    adult = data.load([file("adult.data", rows[:40]), file("adult.test", rows[40:])])
    assert (len(adult.train), len(adult.validation)) == (40, 6)
    assert data.inspect([file("a.csv", rows), file("a.parquet", rows)])["rows"] == 46
    encoded = adult.preprocessor.read([file("a.csv", rows), Upload("a.png", b""), Upload("README.md", b"Hi")])
    assert len(encoded.inputs) == 46 and "'README.md', 'a.png'" in encoded.warnings[-1]
    corpus = data.load([Upload("a.txt", b"the tea was warm. " * 9), Upload("b.pdf", b"%PDF-1.4")], context=4)
    assert corpus.details["documents"] == 1 and "'b.pdf'" in corpus.warnings[0]
