"""The data panel offers the options that apply, and shows the reader's notes."""

import json
from dataclasses import replace

from app.state import DataChoice, Recipe

WORDS = {"no": "dull slow cold", "yes": "fine quick warm"}
TEXTS = [(f"the tea at table {n} was {WORDS[label]}", label) for n in range(20) for label in WORDS]
RECORDS = "\n".join(json.dumps({"text": text, "label": label}) for text, label in TEXTS).encode()


def test_folders_of_texts_are_classes_until_the_visitor_says_otherwise(tab):
    tab.upload({f"notes/{label}/{n}.txt": text.encode() for n, (text, label) in enumerate(TEXTS)})
    assert "taken for classes" in tab.text("data-notes")
    tab.train(40)
    tab.click("Try a row")
    tab.fill("text", "warm and fine")
    assert tab.text("verdict") == "labelyes"
    tab.click("How it was read")
    assert not tab.all("Separator")
    tab.choose("Task", "language")
    tab.fill("Context", 8)
    assert (tab.work.data.task, tab.work.data.input_shape) == ("language", (8,))
    tab.choose("Task", "classification")
    assert tab.work.choice.options == {"task": "classification"} and tab.work.data.classes == ["no", "yes"]


def test_only_options_that_apply_are_offered(tab):
    tab.upload({"train.jsonl": RECORDS, "val.jsonl": RECORDS})
    tab.click("How it was read")
    assert "40 of the 40 validation examples repeat" in tab.text("reading-sheet")
    assert not any(map(tab.all, ["Held out", "Window", "Header line"]))
    tab.choose("Split", "random")
    tab.fill("Held out", "0.5")
    assert tab.work.data.details["split"].startswith("at random")


def test_a_link_with_options_left_over_opens(tab):
    choice = DataChoice("moons", {"context": 32, "length": 3, "size": 100})
    tab.open_link(replace(tab.work.recipe, data=choice).to_link())
    assert (tab.notices, tab.work.data.name, tab.work.data.details["size"]) == ([], "moons", 100)


def test_a_saved_language_model_keeps_labelled_records_as_its_text(tab):
    tab.choose("Data set", "stories")
    saved = replace(
        tab.work.recipe, data=DataChoice("notes.jsonl", {"tokenizer": "char", "target": "label"}, 0, "x")
    )
    assert Recipe.from_link(saved.to_link()).data.options == {"task": "language", "tokenizer": "char"}
