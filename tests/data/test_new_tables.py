"""New tables for a trained model: their units, ranges and rows; and test tables without labels."""

import csv
import io
import re

import numpy as np
import openpyxl
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data

RANDOM = np.random.default_rng(0)
NOISE, OTHER = RANDOM.normal(size=(2, 60)).round(2)
MASS, KIND = RANDOM.integers(3000, 6000, 60), RANDOM.choice(["oak", "elm"], 60)


def table(name="a.csv", **columns):
    csv.writer(text := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return data.Upload(name, text.getvalue().encode())


def fitted_on(name, form, values=MASS):
    return data.load(
        table(**{name: [form.format(each) for each in values]}, kind=KIND), target="kind"
    ).preprocessor


def text(content, name="new.csv"):
    return data.Upload(name, content.encode())


@pytest.mark.parametrize(
    ("name", "form", "new", "value"),
    [
        ("mass", "{} g", "mass\n5.5 kg\n", 5500),
        ("mass", "{} g", "mass\n10 lbs\n4000 g\n4000 g\n", 4535.9237),
        ("mass", "{} g", "mass\n4500\n", 4500),
        ("mass", "{} g", "Mass [kg]\n5.5\n", 5500),
        ("mass (g)", "{}", "mass (kg)\n5.5\n", 5500),
        ("mass (g)", "{}", "mass\n5.5 kg\n", 5500),
        ("body_mass_g", "{}", "body_mass_g\n5.5kg\n", 5500),
        ("body_mass_g", "{}", "body_mass_kg\n5.5\n", 5500),
        ("mass", "{} g", "mass,id\n[kg],\n5.5,a\n4.5,b\n", 5500),
        ("heat (°C)", "{}", "heat (°F)\n7232\n", 4000),
        ("price", "${}", "price\n4500 USD\n", 4500),
        ("price", "${}", "price\n$4.5k\n", 4500),
    ],
)
def test_another_unit_is_converted(name, form, new, value):
    fitted = fitted_on(name, form)
    np.testing.assert_allclose(fitted.read(text(new)).inputs[:1], fitted.encode({name: value}), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "form", "new", "cause"),
    [
        ("price", "${}", "price\n€4500\n", "'€4500' on line 2, but the model was trained with '\\$'"),
        ("price (USD)", "{}", "price (EUR)\n4500\n", "is in '€'"),
        ("mass", "{} g", "mass\n4500 ml\n", "is in 'ml'"),
        ("mass", "{} g", "mass\n4500 g\n4500 g\n3 m\n", "'3 m' on line 4 cannot be converted"),
        ("mass", "{}", "mass\n4.5 kg\n", "numbers with no unit"),
        ("rise", "{}%", "rise\n0.45\n", "shares of 1"),
    ],
)
def test_a_unit_that_cannot_be_converted_is_refused(name, form, new, cause):
    with pytest.raises(pw.Error, match=cause):
        fitted_on(name, form).read(text(new))


def test_percentages_become_the_shares_of_training():
    fitted = fitted_on("share", "{:.2f}", MASS / 10_000)
    np.testing.assert_allclose(fitted.read(text("share\n45%\n")).inputs, fitted.encode({"share": 0.45}))


@pytest.mark.parametrize(
    ("usual", "other"), [("{} g", "{:.4f} kg"), ("{}", "{:.4f}K"), ("€{}", "€{:.4f}k")], ids=range(3)
)
def test_units_within_a_training_column_are_brought_together(usual, other):
    cells = [*map(other.format, MASS[:25] / 1000), *map(usual.format, MASS[25:])]
    assert data.inspect(table(mass=cells, kind=KIND))["columns"][0]["mean"] == pytest.approx(MASS.mean())


def test_currencies_within_a_training_column_are_refused():
    with pytest.raises(pw.Error, match=r"'£\d+' on line 2 cannot be converted to '\$'"):
        data.load(table(price=[f"{'$£'[n % 3 == 0]}{each}" for n, each in enumerate(MASS)], kind=KIND))


def test_a_target_in_another_unit_is_converted():
    fitted, notes = data.load(table(x=NOISE, mass_g=MASS)).preprocessor, []
    scored = fitted.examples(table(x=NOISE, mass_kg=MASS / 1000), on_warning=notes.append, decimal=".")
    np.testing.assert_allclose(fitted.decode(scored.targets)["mass_g"], MASS, rtol=1e-6)
    assert (fitted.targets.units, notes) == (["g"], ["Converted 'mass_kg' from 'kg' to 'g', as in training."])


@pytest.mark.parametrize(
    ("mass", "note"),
    [
        (4.5, "'4.5'.* far outside"),
        (45_000, "'45000'.* far outside"),
        ("", "'mass' is wholly empty"),
        (6500, None),
    ],
)
def test_far_values_and_empty_columns_are_named(mass, note):
    fitted, scored, typed = data.load(table(mass=MASS, x=NOISE, kind=KIND)).preprocessor, [], []
    new = table(mass=[mass], x=[0.5], kind=["oak"])
    fitted.examples(new, on_warning=scored.append)
    fitted.encode({"mass": mass, "x": 0.5}, on_warning=typed.append)
    for notes in (fitted.read(new).warnings, scored, typed):
        assert [bool(re.search(note, each)) for each in notes] == [True] * bool(note)


@pytest.fixture(scope="module")
def trees():
    return data.load(table(a=NOISE, b=OTHER, kind=KIND)).preprocessor


@pytest.mark.parametrize(
    ("content", "cells", "unread"),
    [
        ("a,b\n1,2\n,\n0.50,1\n1,\n", ["1", "", "0.50", "1"], [1]),
        ("a,b\n,\n1,2\n,\n\n", ["", "1", ""], [0, 2]),
        ("a,b\n-,-\n1,2\n\n2,1\n", ["-", "1", "2"], []),
        ("name,a,b\nx,1,2\ny,2,1\nz,0,1\nTotal,3,4\nlast,,\n", ["1", "2", "0", "3", ""], []),
        ("Trees\n\na,b\n1,2\n2,1\n0,1\n\nSource: our wood\n", ["1", "2", "0"], []),
    ],
    ids=range(5),
)
def test_each_row_of_a_file_is_a_row_of_the_predictions(trees, content, cells, unread):
    new = trees.read(text(content))
    assert (new.keys["a"], new.unread, len(new.inputs)) == (cells, unread, len(cells))
    assert new.keys["row"] == list(range(1, len(cells) + 1))


def test_a_blank_line_is_a_row_in_one_column_or_in_a_sheet(trees):
    assert fitted_on("mass", "{}").read(text("mass\n4000\n\n5000\n\n")).keys["mass"] == ["4000", "", "5000"]
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [], [2, 1], [None, None]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    assert trees.read(data.Upload("new.xlsx", content.getvalue())).keys["a"] == ["1", "", "2"]


def test_several_files_are_numbered_each_by_itself(trees):
    files = [text("row,a,b,kind\n7,1,2,\n8,2,1,\n", "may.csv"), text("row,a,b,kind\n9,0,1,\n", "nov.csv")]
    assert trees.read(files).keys == {
        "file": ["may.csv", "may.csv", "nov.csv"],
        "row": [1, 2, 1],
        "row_in_file": ["7", "8", "9"],
        "a": ["1", "2", "0"],
        "b": ["2", "1", "1"],
    }


TRAIN = table("train.csv", id=range(60), kind=KIND, a=NOISE, b=OTHER)


@pytest.mark.parametrize(
    "labels", [{}, {"kind": [""] * 9}, {"kind": "?" * 9}], ids=["none", "empty", "marks"]
)
def test_a_test_table_without_labels_names_the_target_and_is_set_aside(labels):
    test = table("test.csv", id=range(60, 69), a=NOISE[:9], b=OTHER[:9], **labels)
    read = data.load([TRAIN, test, table("sample_submission.csv", id=range(60, 69), kind=KIND[:9])])
    assert (read.classes, read.details["to_predict"]) == (["elm", "oak"], ["test.csv"])
    assert (len(read.train), len(read.validation)) == (48, 12)


def test_other_columns_that_a_test_table_lacks_are_left_out():
    test = table("test.csv", id=range(60, 69), a=NOISE[:9])
    read = data.load([TRAIN, test], target="kind")
    assert read.preprocessor.read(test).keys["id"][0] == "60"
    assert any("Left out 'b', which 'test.csv' lacks too" in each for each in read.warnings)


def test_a_series_sets_such_a_table_aside_too():
    days = np.datetime64("2024-01-01") + np.arange(70)
    read = data.load([table("train.csv", day=days[:60], load=NOISE), table("test.csv", day=days[60:])])
    assert (read.task, read.details["to_predict"]) == ("forecast", ["test.csv"])


def test_validation_data_that_were_named_must_have_labels():
    with pytest.raises(pw.Error, match=r"'new\.csv', have no values for the target 'kind'"):
        data.load([TRAIN, table("new.csv", a=NOISE, b=OTHER)], target="kind", val_file="new.csv")


def test_a_column_may_say_which_rows_are_held_out():
    parts = ["train"] * 40 + ["valid"] * 12 + ["test"] * 8
    upload, notes = table(a=NOISE, kind=KIND, split=parts), []
    read = data.load(upload)
    assert (read.classes, read.input_shape, len(read.train)) == (["elm", "oak"], (1,), 40)
    assert [read.classes[code] for code in read.validation.targets] == list(KIND[40:52])
    assert len(read.preprocessor.examples(upload, on_warning=notes.append)) == 8
    assert "only the test rows" in notes[0]
    assert len(data.load(upload, target="kind", split="random").train) == 48


@pytest.mark.parametrize("header", ["kind\n", ""])
def test_inputs_and_labels_in_two_files_are_joined(header):
    inputs, labels = table("X.csv", a=NOISE, price=OTHER), text(header + "\n".join(KIND), "y.csv")
    joined, whole = data.load([inputs, labels]), data.load(table(a=NOISE, price=OTHER, kind=KIND))
    assert joined.train.inputs.tolist() == whole.train.inputs.tolist()
    assert joined.train.targets.tolist() == whole.train.targets.tolist()
    with pytest.raises(pw.Error, match="60 and 50 rows"):
        data.load([inputs, text(header + "\n".join(KIND[:50]), "y.csv")])
