"""What is made of a table once it is read."""

import json

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data

RANDOM = np.random.default_rng(0)
SIZE, KIND = RANDOM.normal(10, 2, 100).round(2), RANDOM.choice(["oak", "elm"], 100)


def table(name="a.csv", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return data.Upload(name, "".join(",".join(map(str, row)) + "\n" for row in rows).encode())


def column(dataset, name):
    return next(each for each in dataset.report()["columns"] if each["name"] == name)


def test_scaling_gaps_and_categories_are_fitted_on_the_training_rows_alone():
    train = table("train.csv", size=[1, 2, 3, 6, ""], soil=["clay", "sand", "clay", "", "sand"], kind="ababa")
    held = table("val.csv", size=[1000, ""], soil=["peat", "clay"], kind="ab")
    trees = data.load([train, held], target="kind")
    deviation = np.std([1, 2, 3, 6])
    # size, whether it is missing, clay, sand, any other soil
    expected = [[997 / deviation, 0, 0, 0, 1], [0, 1, 1, 0, 0]]
    np.testing.assert_allclose(trees.validation.inputs, expected, rtol=1e-6)
    assert any("'peat', unseen in training" in each for each in trees.warnings)


def test_a_random_split_keeps_each_class_in_both_parts_and_follows_the_seed():
    upload = table(size=SIZE, kind=["rare"] * 10 + ["usual"] * 90)
    first, again, other = (data.load(upload, target="kind", seed=seed) for seed in (0, 0, 1))
    assert np.bincount(first.validation.targets).tolist() == [2, 18]
    assert abs(first.train.inputs.mean()) < 1e-6 < abs(first.validation.inputs.mean())
    assert first.train.inputs.tolist() == again.train.inputs.tolist() != other.train.inputs.tolist()
    assert first.baseline.name == "majority class"
    assert first.baseline.scores["accuracy"] == 0.9


def test_an_id_is_left_out_with_a_warning_and_comes_back_with_predictions():
    upload = table(TreeID=np.arange(100) * 7 + 1000, size=SIZE, kind=KIND)
    trees = data.load(upload, target="kind")
    assert trees.input_shape == (1,)
    assert ["'TreeID' looks like an id" in each for each in trees.warnings] == [True]
    assert trees.preprocessor.read(upload).keys["TreeID"][:2] == ["1000", "1007"]
    assert data.load(upload, target="kind", types="TreeID:number").input_shape == (2,)


@pytest.mark.parametrize(
    ("leak", "target"),
    [(np.where(KIND == "oak", "yes", "no"), KIND), (SIZE + 50 * (KIND == "oak"), KIND), (SIZE * 2.54, SIZE)],
    ids=["category", "threshold", "other unit"],
)
def test_a_column_that_gives_the_target_away_is_named(leak, target):
    upload = table(noise=RANDOM.normal(size=100).round(4), leak=np.array(leak), y=target)
    kept = data.load(upload, target="y", types={"leak": "number" if leak.dtype == float else "category"})
    assert [each.split(" away")[0] for each in kept.warnings] == ["'leak' gives the target 'y'"]
    assert not data.load(upload, target="y", types="leak:ignore").warnings


def test_types_and_tasks_are_inferred_and_can_be_overridden():
    upload = table(zip=RANDOM.choice([10115, 20095], 100), size=SIZE, stars=RANDOM.integers(1, 6, 100))
    guessed = data.load(upload)
    assert (guessed.task, guessed.classes, guessed.input_shape) == ("classification", list("12345"), (2,))
    assert any("No target was given, so it is 'stars'" in each for each in guessed.warnings)
    told = data.load(upload, target="stars", task="regression", types={"zip": "category"})
    assert (told.task, told.input_shape, told.baseline.name) == ("regression", (3,), "mean")
    assert data.load(upload, target="size,stars").output_shape == (2,)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("OrderDate", "date"), ("created_at", "date"), ("candidate_salary", "number"), ("updates", "number")],
)
def test_only_a_name_makes_numbers_dates(name, kind):
    upload = table(**{name: RANDOM.integers(40_000, 46_000, 100)}, kind=KIND)
    assert column(data.load(upload, target="kind"), name)["type"] == kind


def test_a_numeric_target_is_never_taken_for_dates():
    upload = table(size=SIZE, time=RANDOM.integers(40_000, 46_000, 100))
    assert data.load(upload, target="time").task == "regression"


def test_rows_without_a_target_and_unreadable_cells_are_reported():
    trees = data.load(table(size=["about 3", *SIZE[1:]], kind=[*KIND[:-2], "", "NA"]), target="kind")
    assert len(trees.train) + len(trees.validation) == 98
    assert column(trees, "size")["missing"] == 1
    assert "'about 3' on line 2" in trees.warnings[0] and "2 rows" in trees.warnings[1]


def test_a_column_of_prose_is_an_input_or_a_corpus():
    reviews = [f"number {n} was a {'fine' if n % 2 else 'poor'} tree to climb" for n in range(100)]
    upload = table(review=reviews, stars=["many" if n % 2 else "few" for n in range(100)])
    rated = data.load(upload, target="stars")
    fine = rated.preprocessor.inputs[0].labels.index("fine")
    assert (rated.train.inputs[:, fine] == rated.train.targets).all()
    assert data.load(upload, text="review").report()["documents"] == 100


def test_saved_preprocessing_encodes_and_decodes_like_the_original():
    trees = data.load(table(kind=KIND, size=SIZE), target="size")
    again = data.Preprocessor.from_json(json.loads(json.dumps(trees.preprocessor.to_json())))
    assert again == trees.preprocessor
    assert again.encode({"kind": " OAK"}).tolist() == [[0, 1]]
    assert set(np.round(again.decode(trees.train.targets)["size"], 2)) <= set(SIZE)
    with pytest.raises(pw.Error, match="newer version"):
        data.Preprocessor.from_json(again.to_json() | {"format": 3})
    with pytest.raises(pw.Error, match="lacks the column 'kind'"):
        again.read(table(height=SIZE))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "knid"}, "Did you mean 'kind'"),
        ({"target": "same"}, "only the class 'x'"),
        ({"target": "kind", "task": "regression"}, "is not a number"),
        ({"target": "kind", "types": "size:ignore"}, "no column to predict"),
        ({"types": "size:float"}, "'zip:category,id:ignore'"),
        ({"val_share": 1}, "val_share must be from"),
        ({"seperator": ";"}, "Did you mean 'separator'"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(pw.Error, match=cause):
        data.load(table(size=SIZE, same="x" * 100, kind=KIND), **options)


def test_a_table_that_cannot_be_trained_on_can_still_be_inspected():
    report = data.inspect(table(size=[2.5], kind=["oak"]))
    assert (report["rows"], report["columns"][0]["mean"]) == (1, 2.5)
    assert report["problem"]


HOURS = (np.datetime64("2024-01-01T00:00") + 60 * np.arange(100)).astype(str)


def test_a_series_is_put_in_order_and_its_future_is_held_out():
    shuffled = RANDOM.permutation(100)
    upload = table(time=HOURS[shuffled], wind=SIZE[shuffled], load=(np.arange(100) / 2)[shuffled])
    series = data.load(upload, target="load", window=5, horizon=2)
    assert (series.task, series.input_shape, series.output_shape) == ("forecast", (5, 2), (2, 1))

    def targets(split):
        return np.round(series.preprocessor.decode(split.take(np.arange(len(split)))[1])["load"], 3)

    assert targets(series.train)[[0, -1]].tolist() == [2.5, 39.5]
    assert targets(series.validation)[[0, -1]].tolist() == [40, 49.5]
    deviation = np.std(np.arange(80) / 2)
    assert series.baseline.name == "last value"
    assert series.baseline.scores["loss"] == pytest.approx((0.5**2 + 1**2) / 2 / deviation**2, rel=1e-4)
    assert series.preprocessor.read(upload).keys["time"] == ["2024-01-05 04:00:00", "2024-01-05 05:00:00"]


def test_a_gap_in_a_series_takes_the_value_before_it():
    series = data.load(table(time=HOURS, load=[1.5, 2.5, "", *SIZE[3:]]), target="load")
    assert series.kind == "series"
    assert series.train.values[2] == series.train.values[1] != series.train.values[0]


def test_monthly_forecasts_keep_to_the_ends_of_months():
    ends = (np.datetime64("2015-12") + np.arange(1, 99) + 1).astype("datetime64[D]") - 1
    upload = table(month=ends, sales=SIZE[:98])
    assert data.load(upload, horizon=2).preprocessor.read(upload).keys["month"] == [
        "2024-03-31",
        "2024-04-30",
    ]


def test_series_that_are_short_or_mixed_are_refused():
    with pytest.raises(pw.Error, match="too few for a window of 96"):
        data.load(table(time=HOURS, load=SIZE), window=96, horizon=24)
    with pytest.raises(pw.Error, match="several series"):
        data.load(table(time=np.repeat(HOURS[:50], 2), load=SIZE), task="forecast")
