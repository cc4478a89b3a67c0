"""Every option against every kind of data: it changes the result, or is refused by name."""

import dataclasses
import datetime
import io

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data import Options, Upload
from pytensor_wgpu.data.request import PURPOSES

from .small_files import arrays, file, sentences, texts

RNG = np.random.default_rng(0)
DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in range(80)]


def picture():
    Image.fromarray(RNG.integers(0, 255, (6, 6), np.uint8)).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def number():
    return round(float(RNG.normal()), 2)


ROWS = [{"a": number(), "b": number(), "label": ["no", "yes"][n % 2]} for n in range(40)]
NOTES = [{"text": text, "label": label} for text, label in sentences(40)]
KINDS = {
    "csv": [file("a.csv", ROWS)],
    "xlsx": [file("a.xlsx", ROWS)],
    "records": [file("a.jsonl", ROWS)],
    "labelled text": [file("a.jsonl", NOTES)],
    "two parts": [file("train.csv", ROWS[:30]), file("val.csv", ROWS[30:])],
    "series": [file("a.csv", [{"day": str(day), "a": number(), "b": number()} for day in DAYS])],
    "corpus": [Upload("a.txt", "\n".join(text for text, _ in sentences(40)).encode())],
    "corpus in records": [file("a.jsonl", [{"id": n, "text": x["text"]} for n, x in enumerate(NOTES)])],
    "conversations": [file("a.csv", [{"prompt": x["text"], "completion": x["text"][::-1]} for x in NOTES])],
    "texts": texts(40),
    "images": [Upload(f"{n % 2}/{n}.png", picture()) for n in range(12)],
    "image arrays": [arrays("a.npz", x=RNG.integers(0, 255, (20, 6, 6), np.uint8), y=np.arange(20) % 2)],
    "arrays": [arrays("a.npz", x=RNG.normal(size=(20, 3)), y=np.arange(20) % 2)],
}
BUILT_IN = [entry.name for entry in data.catalog() if not entry.download]
# Each differs from what is decided without it, for all of the data above.
VALUES = {
    "task": "generation",
    "target": "a",
    "val_share": 0.45,
    "val_file": "nowhere.csv",
    "split": "random",
    "types": "a:ignore",
    "separator": "|",
    "decimal": ",",
    "missing": "",
    "date_order": "mdy",
    "encoding": "utf-32",
    "header": 3,
    "sheet": "absent",
    "time": "absent",
    "series": "absent",
    "window": 3,
    "horizon": 7,
    "image_size": 4,
    "image_fit": "pad",
    "channels": 3,
    "encoder": "no such model",
    "text": "absent",
    "context": 5,
    "tokenizer": "bpe",
    "vocab_size": 258,
    "size": 33,
    "noise": 0.7,
    "shortcut": 0.9,
    "length": 2,
    "features": "xy",
    "points": [[n, n * n, n % 2] for n in range(9)],
}
# These state what the data may hold. Where they hold none of it, there is nothing to change.
DECLARATIONS = {"decimal", "date_order", "missing", "split"}
WITH_CELLS = {"csv", "xlsx", "records", "labelled text", "two parts", "series", "wine", "waves"}
WITH_NAMES = {*WITH_CELLS, "conversations", "texts", "images", "image arrays", "arrays", "digits"}


def test_every_option_is_walked():
    assert set(VALUES) == set(PURPOSES) == {field.name for field in dataclasses.fields(Options)}


def outcome(dataset):
    return dataset.report(), dataset.preprocessor.to_json()


@pytest.mark.parametrize("kind", [*KINDS, *BUILT_IN])
def test_an_option_is_used_or_refused_by_name(kind):
    source, entry = KINDS.get(kind, kind), next((x for x in data.catalog() if x.name == kind), None)
    small = {"size": 60} if entry and "size" in entry.options else {}
    small |= {"points": VALUES["points"][:6]} if kind == "drawn" else {}
    usual, ignored = outcome(data.load(source, **small)), set()
    for name, value in (VALUES | {"channels": 1} if kind == "objects" else VALUES).items():  # it has colour
        try:
            if outcome(data.load(source, **small | {name: value})) == usual:
                ignored.add(name)
        except pw.Error as error:
            said = " ".join([str(error), *getattr(error, "__notes__", [])])
            assert name in said or str(value) in said or name in ("separator", "header"), (name, said)
    assert ignored <= (DECLARATIONS if kind in WITH_CELLS else {"split"} if kind in WITH_NAMES else set())


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_model_uses_an_option_or_refuses_it(kind):
    source = KINDS[kind]
    fitted = data.load(source).preprocessor

    def scored(**options):
        split = fitted.examples(source, on_warning=str, **options)
        return [each.tolist() for each in split.take(np.arange(len(split)))]

    def tuned(**options):
        return outcome(data.load(source, fitted=fitted, **options))

    for read in (scored, tuned):
        usual, ignored = read(), set()
        for name, value in VALUES.items():
            try:
                ignored |= {name} if read(**{name: value}) == usual else set()
            except pw.Error as error:
                said = " ".join([str(error), *getattr(error, "__notes__", [])])
                assert name in said or str(value) in said or name in ("separator", "header"), (name, said)
        assert ignored <= (DECLARATIONS if kind in WITH_CELLS else {"split"} if kind in WITH_NAMES else set())


def test_an_option_may_repeat_what_the_model_has_settled():
    fitted = data.load(KINDS["csv"]).preprocessor
    assert len(fitted.examples(KINDS["csv"], target="Label", task="classification", types="a:number")) == 40


def test_defaults_are_never_refused_and_are_kept_only_where_they_apply():
    trainer = pw.Trainer("gpt-tiny", data.load("copy", defaults={"context": 32}, size=20), device="cpu")
    assert trainer.data.origin["options"] == {"size": 20}
    assert pw.Trainer("gpt-tiny", KINDS["labelled text"], device="cpu").data.input_shape == (32,)
    with pytest.raises(pw.Error, match="the preset gpt-tiny is for text"):
        pw.Trainer("gpt-tiny", "wine")
