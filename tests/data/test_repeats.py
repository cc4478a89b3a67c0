"""Validation data that repeat the training data are counted, unless chance explains them."""

import numpy as np
import pytest

from pytensor_wgpu import data
from pytensor_wgpu.data import Upload

from .small_files import arrays, file, sentences, written


def rows(count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 3)).round(2).tolist()
    return [{"a": a, "b": b, "c": c, "label": n % 2} for n, (a, b, c) in enumerate(values)]


def repeats(source, **options):
    dataset = data.load(source, **options)
    count = dataset.details.get("val_repeats", 0)
    assert [f"{count:,} of the" in each for each in dataset.warnings if "repeat" in each] == [True] * bool(
        count
    )
    return count


def parts(train, val, suffix="csv"):
    return [file(f"train.{suffix}", train), file(f"val.{suffix}", val)]


def test_rows_of_a_separate_file():
    assert repeats(parts(rows(200), rows(50, 1))) == 0
    assert repeats(parts(rows(200), rows(50, 1) + rows(200)[:7])) == 7


def test_copies_within_a_file():
    twice = data.load(source := file("a.csv", rows(100) * 2))
    seen = set(map(bytes, twice.train.inputs))
    assert repeats(source) == sum(bytes(row) in seen for row in twice.validation.inputs) > 20


@pytest.mark.parametrize("rule", ["exact", "noisy"])
def test_few_distinct_inputs_repeat_by_nature(rule, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 4 if rule == "exact" else 40, (1000, 3)).tolist()
    if rule == "exact":
        table = [{"a": a, "b": b, "c": c, "label": int(a + b > c)} for a, b, c in values]
    else:  # columns that go together
        table = [{"a": a, "b": a * a, "c": 9 - a, "d": a % 37, "label": b % 2} for a, b, _ in values]
    assert repeats(file("a.csv", table)) == repeats(parts(table[:800], table[800:])) == 0
    path = written(tmp_path, [file("a.csv", table)]) / "a.csv"
    assert repeats(path, val_file=str(path)) == 1000


def test_validation_data_inside_the_training_folder_are_not_trained_on(tmp_path):
    written(tmp_path, [file("first.csv", rows(60)), file("second.csv", rows(20, 1))])
    dataset = data.load(tmp_path, val_file=str(tmp_path / "second.csv"))
    assert (len(dataset.train), len(dataset.validation)) == (60, 20)


@pytest.mark.parametrize("shape", [(5,), (6, 6)], ids=["arrays", "images"])
def test_arrays_and_images(shape):
    x, y = np.random.default_rng(0).integers(0, 255, (60, *shape), np.uint8), np.arange(60) % 2
    assert repeats(arrays("a.npz", x_train=x[:44], y_train=y[:44], x_val=x[40:], y_val=y[40:])) == 4
    assert data.from_arrays(x[:44], y[:44], validation=(x[40:], y[40:])).details["val_repeats"] == 4


def test_conversations():
    talks = [{"prompt": text, "completion": label} for text, label in sentences(60)]
    assert repeats(parts(talks[:45], talks[40:], "jsonl")) == 5


def test_passages_of_a_text():
    first, second = ("\n".join(text for text, _ in sentences(200, seed)).encode() for seed in (0, 1))
    assert repeats(Upload("a.txt", first + second)) == 0
    assert repeats(Upload("a.txt", first + first)) == pytest.approx(len(first) / 5, rel=0.02)
    half = [Upload("train.txt", first), Upload("val.txt", second[:2000] + first[1001:3001])]
    assert repeats(half) == pytest.approx(2000, rel=0.1)


def test_steps_of_a_series():
    steps = [{"level": each["a"]} for each in rows(400)]
    assert repeats(parts(steps[:300], steps[300:]), task="forecast", window=10) == 0
    assert repeats(parts(steps[:300], steps[200:300]), task="forecast", window=10) == 100
