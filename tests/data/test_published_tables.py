"""Habits of tables as statistics offices and contests publish them."""

import numpy as np
import pytest

from pytensor_wgpu import data

from .small_files import file

NOISE = np.random.default_rng(0).normal(size=(120, 9)).round(2)


def column(dataset, name):
    return next(each for each in dataset.report()["columns"] if each["name"] == name)


def dated(dates):
    return file("a.csv", [{"date": each, "rate": x} for each, x in zip(dates, NOISE[:, 0], strict=False)])


@pytest.mark.parametrize(("first", "last"), [(1948, 2020), (1960, 1990), (1975, 2040), (2020, 2060)])
def test_two_digit_years_keep_their_order(first, last):
    dates = dated(f"1/15/{year % 100:02}" for year in range(first, last + 1))
    found = column(data.load(dates), "date")
    assert (found["min"], found["max"]) == (f"{first}-01-15", f"{last}-01-15")


def test_a_new_two_digit_year_takes_the_century_of_training():
    fitted = data.load(dated(f"1/15/{year}" for year in range(40, 99)), task="regression").preprocessor
    short, full, late = (fitted.read(dated([f"1/15/{year}"])).inputs for year in (55, 1955, 2055))
    assert np.array_equal(short, full)
    assert not np.array_equal(short, late)


@pytest.mark.parametrize("pattern", ["{month}/1/{year}", "01/{month:02}/{year}"])
@pytest.mark.parametrize("step", [1, 3])
def test_first_days_of_months_settle_the_order(pattern, step):
    dates = [pattern.format(month=m, year=y) for y in range(1990, 1999) for m in range(1, 13, step)]
    dataset = data.load(dated(dates))
    assert (dataset.task, column(dataset, "date")["max"]) == ("forecast", f"1998-{13 - step}-01")
    with pytest.raises(ValueError, match="option date_order"):  # one year may as well be days of January
        data.load(dated(dates[: 12 // step]))


@pytest.mark.parametrize("names", [range(2018, 2009, -1), [1960, 1970, 1990, 1995], range(1, 10)])
def test_a_header_of_years_or_counts_is_no_row(names):
    rows = [{"geo": f"G{n % 7}", **dict(zip(names, row, strict=False))} for n, row in enumerate(NOISE)]
    report = data.load(file("a.csv", rows)).report()
    assert (report["header"], report["rows"], report["target"]) == (1, 120, str(max(names)))


def test_rows_of_years_or_ranks_are_no_header():
    rng = np.random.default_rng(0)
    lives = np.sort(rng.integers(1900, 2000, (60, 3)))
    ranks = [range(1, 10), *(rng.permutation(9) + 1 for _ in range(59))]
    for rows in (lives, ranks):
        text = "\n".join(",".join(map(str, row)) for row in rows)
        assert data.load(data.Upload("a.csv", text.encode())).report()["rows"] == 60


@pytest.mark.parametrize(
    "labels", [["1Fam"] * 18 + ["2fmCon", "Duplex"], ["1Story", "2Story"] * 9 + ["1.5Fin", "SLvl"]]
)
def test_labels_that_start_with_a_digit_are_no_amounts(labels):
    rows = [{"kind": labels[n % 20], "price": x} for n, x in enumerate(NOISE[:, 0])]
    found = column(data.load(file("a.csv", rows)), "kind")
    assert (found["type"], found["missing"], set(found["categories"])) == ("category", 0, set(labels))


@pytest.mark.parametrize("name", ["Metadata_Country_gdp.csv", "gdp_MetaData.csv", "Data Dictionary.xlsx"])
def test_a_table_that_describes_the_data_is_left_out(name):
    rows = [{"x": x, "y": y} for x, y in NOISE.reshape(-1, 2)] * 3
    files = [file("gdp.csv", rows), file(name, [{"name": "x", "meaning": "an input"}])]
    dataset = data.load(files)
    assert dataset.report()["rows"] == len(dataset.preprocessor.read(files).inputs) == len(rows)
    assert any(name in each for each in dataset.warnings)


def test_an_image_that_git_has_not_fetched_is_named_with_the_cure():
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    with pytest.raises(OSError, match="git lfs pull"):
        data.load([data.Upload(f"{'ab'[n % 2]}/{n}.tif", pointer) for n in range(12)])


def test_a_header_of_counts_above_such_counts():
    rows = np.random.default_rng(0).integers(0, 10, (120, 9))
    named = [{"letter": "AB"[n % 2], **dict(enumerate(row, 1))} for n, row in enumerate(rows)]
    assert data.load(file("a.csv", named), target="letter").classes == ["A", "B"]


def test_a_part_that_is_named_as_metadata_is_data():
    rows = [{"x": x, "y": y} for x, y in NOISE.reshape(-1, 2)]
    dataset = data.load([file("train.csv", rows[:500]), file("test_metadata.csv", rows[500:])])
    assert len(dataset.validation.inputs) == 40
