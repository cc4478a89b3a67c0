"""Layouts of public data sets that are easy to take for something else."""

import calendar
import io

import numpy as np
import pytest
from PIL import Image

from pytensor_wgpu import data

from .small_files import file

NOISE = np.random.default_rng(0).normal(size=(120, 4)).round(2)
DAYS = np.datetime64("2020-01-01") + np.arange(120)


def picture(name, shade, kind="PNG"):
    Image.new("L", (8, 8), shade).save(buffer := io.BytesIO(), kind)
    return data.Upload(name, buffer.getvalue())


def pictures(*patterns):
    return [picture(each.format(n), 9 * n + at) for at, each in enumerate(patterns) for n in range(10)]


def notes(dataset, words):
    return [note for note in dataset.warnings if words in note]


@pytest.mark.parametrize(
    "patterns",
    [
        ("image/{}.png", "label/{}.png"),
        ("images/a{}.png", "masks/a{}_mask.png"),
        ("scans/{}.png", "GT/{}.png"),
    ],
)
def test_pairs_of_images_are_no_classes(patterns):
    with pytest.raises(ValueError, match=r"come in pairs.*task to classification"):
        data.load(pictures(*patterns))
    assert len(data.load(pictures(*patterns), task="classification").classes) == 2


@pytest.mark.parametrize(
    "names", [("cat", "dog"), ("face", "mask"), ("label", "no_label"), ("image", "text")]
)
def test_classes_may_reuse_names(names):
    for above, test in [("", []), ("images/", []), ("train/", ["test/images/{}.png"])]:
        patterns = [above + name + "/{}.png" for name in names]
        assert data.load(pictures(*patterns, *test)).classes == list(names)


@pytest.mark.parametrize(
    ("kind", "suffix"), [("GIF", "gif"), ("PNG", "png"), ("JPEG", "jpg"), ("BMP", "bmp")]
)
def test_an_image_without_its_suffix_is_named_as_one(kind, suffix):
    with pytest.raises(ValueError, match=rf"image, not text.*add \.{suffix} to"):
        data.load([picture(f"subject{n}.happy", n, kind) for n in range(12)])


@pytest.mark.parametrize("blank", [{}, {"price": ""}])
def test_a_test_table_without_labels_points_to_predict(blank):
    train = file("train.csv", [{"a": a, "b": b, "price": c} for a, b, c, _ in NOISE])
    both = [train, file("test.csv", [{"a": a, "b": b} | blank for a, b, _, _ in NOISE])]
    with pytest.raises(ValueError, match=r"the test part, 'test.csv', has no labels.*`predict RUN FOLDER`"):
        data.load(both).preprocessor.examples(both)


def test_a_time_that_cannot_be_read_is_named():
    table = file(
        "a.csv", [{"Month": f"{n // 12 + 1}-{n % 12 + 1:02}", "Sales": NOISE[n, 0]} for n in range(36)]
    )
    assert "task to forecast" in notes(data.load(table), "'1-01' cannot be read")[0]
    assert data.load(table, task="forecast").task == "forecast"
    meals = [{"time": ["Lunch", "Dinner"][n % 2], "tip": x} for n, x in enumerate(NOISE[:, 0])]
    assert not notes(data.load(file("a.csv", meals)), "too good")


@pytest.mark.parametrize("options", [{}, {"target": "rain"}, {"task": "classification"}])
def test_classes_along_a_regular_time_get_a_note(options):
    def load(days):
        rows = [
            {"date": day, "wind": x[0], "rain": ["no", "yes"][int(x[1] > 0)]}
            for day, x in zip(days, NOISE, strict=True)
        ]
        return data.load(file("a.csv", rows), **options)

    assert "--val" in notes(load(DAYS), "along 'date'")[0]
    assert not notes(load(DAYS[0] + np.random.default_rng(0).integers(0, 9000, 120)), "too good")


@pytest.mark.parametrize("pattern", ["{0}", "{0} [YR{0}]"])
def test_the_latest_year_with_values_is_the_target(pattern):
    names = [pattern.format(year) for year in range(2020, 2015, -1)]
    rows = [{"geo": f"G{n % 7}", **dict(zip(names, ["", *row], strict=True))} for n, row in enumerate(NOISE)]
    for row in rows[:9]:  # a few have reported early
        row[names[0]] = row[names[2]] + 0.5
    dataset = data.load(file("a.csv", rows))
    assert dataset.report()["target"] == names[1]
    assert notes(dataset, "not read as a series")


@pytest.mark.parametrize("mark", ["-200", "-9.99", "999.9"])
def test_a_number_that_may_mark_a_gap_is_named(mark):
    table = file("a.csv", [{"a": a if n % 9 else mark, "y": y} for n, (a, y, _, _) in enumerate(NOISE)])
    assert notes(data.load(table), f"option missing to '{mark}'")
    cured = data.load(table, missing=mark)
    assert (cured.report()["columns"][0]["missing"], notes(cured, "may mark a gap")) == (14, [])


@pytest.mark.parametrize("with_images", [False, True])
@pytest.mark.parametrize("is_told", [False, True])
def test_a_subject_on_both_sides_is_named(with_images, is_told):
    signs = NOISE[np.arange(120) // 3 if is_told else np.arange(120), 0] > 0
    rows = [
        {"lesion_id": f"L{n // 3}", "file": f"{n}.png", "size": NOISE[n, 1], "label": "ab"[int(sign)]}
        for n, sign in enumerate(signs)
    ]
    images = [picture(f"{n}.png", n) for n in range(120)] * with_images
    assert bool(notes(data.load([file("a.csv", rows), *images]), "share their 'lesion_id'")) == is_told


@pytest.mark.parametrize("months", [range(1, 13), calendar.month_name[1:]])
def test_years_and_months_need_no_names(months):
    text = ";;index\n" + "".join(
        f"{1991 + n // 12};{months[n % 12]};{x}\n" for n, x in enumerate(NOISE[:, 0])
    )
    fitted = data.load(table := data.Upload("a.csv", text.encode())).preprocessor
    assert fitted.time == "column 1,column 2"
    assert fitted.read(table).keys["column 1"][0] == "2001"


def test_names_of_weekdays_are_no_target_of_a_series():
    rows = [
        {"date": day, "close": x, "name": day.item().strftime("%a")}
        for day, x in zip(DAYS, NOISE[:, 0], strict=True)
    ]
    dataset = data.load(file("a.csv", rows))
    assert (dataset.task, dataset.report()["target"]) == ("forecast", "close")


def test_a_column_of_stray_separators_is_no_target():
    lines = "".join(
        f"{day};{x[0]};{x[1]};{',' * (n % 4)}\n" for n, (day, x) in enumerate(zip(DAYS, NOISE, strict=True))
    )
    dataset = data.load(data.Upload("a.csv", f"date;a;b;,,,\n{lines}".encode()))
    assert (dataset.task, dataset.report()["target"]) == ("forecast", "b")


@pytest.mark.parametrize(
    ("name", "top", "separator"),
    [
        ("a.txt", "# Use these data freely, with credit.\n" * 50 + "# year mean unc\n", " "),
        ("a.csv", "# Use these data freely, with credit, please.\n" * 50 + "year,mean,unc\n", ","),
        (
            "a.txt",
            "The station at the airport\nIt lies 25 m above the sea, in a field.\nyear mean unc\n  mm\n",
            "  ",
        ),
    ],
)
def test_comments_and_prose_do_not_hide_a_table(name, top, separator):
    lines = "".join(f"{1900 + n}{separator}{x[0]}{separator}{x[1]}\n" for n, x in enumerate(NOISE))
    report = data.load(data.Upload(name, (top + lines).encode()), target="mean").report()
    assert (report["task"], report["rows"], report["time"]) == ("forecast", 120, "year")
    assert data.load(data.Upload(name, (top + lines).encode())).task == "forecast"


def test_a_class_before_pixels_is_the_target():
    rng = np.random.default_rng(0)
    pixels = rng.integers(1, 256, (100, 64)) * (rng.random((100, 64)) < 0.1)
    text = "\n".join(",".join(map(str, [n % 10, *row])) for n, row in enumerate(pixels))
    dataset = data.load(data.Upload("a.csv", text.encode()))
    assert (dataset.report()["target"], len(dataset.classes)) == ("column 1", 10)


def test_a_remark_after_spaced_numbers_is_left_out():
    lines = "".join(f"{1600 + n} {n % 7}.5 {n % 9}.5\n" for n in range(400))
    dataset = data.load(data.Upload("a.txt", f"year sun rain\n{lines}2000 9.5# 1.5 Provisional\n".encode()))
    assert dataset.report()["columns"][1]["max"] == 9.5
    assert notes(dataset, "follow the last column")


def test_a_named_gap_may_have_decimals():
    table = file("a.csv", [{"a": a if n % 9 else "-200.0", "y": y} for n, (a, y, _, _) in enumerate(NOISE)])
    dataset = data.load(table, missing="-200")
    assert (dataset.report()["columns"][0]["missing"], notes(dataset, "not a number")) == (14, [])


def test_two_spaced_columns_are_a_table_though_one_row_looks_like_a_date():
    lines = [f"{1900 + n} {n * 7 % 40 + 0.5}" for n in range(60)] + ["1960 3.25"]
    dataset = data.load(data.Upload("level.txt", "\n".join(lines).encode()))
    assert (dataset.task, dataset.report()["rows"]) == ("forecast", 61)
