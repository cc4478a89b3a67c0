"""What a table's rows and cells mean: headers, gaps, legends, labels and copies of the target."""

import csv
import io
import json

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data

RANDOM = np.random.default_rng(0)
NOISE, OTHER = RANDOM.normal(size=(2, 120)).round(2)
RATES = RANDOM.uniform(4, 20, 120).round(1)


def upload(rows, name="a.csv", separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return data.Upload(name, text.getvalue().encode())


def rows_of(**columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def table(name="a.csv", **columns):
    return upload(rows_of(**columns), name)


def cycled(labels):
    return np.resize(np.array(labels, object), 120)


def column(dataset, name):
    return next(each for each in dataset.report()["columns"] if each["name"] == name)


def saved(dataset):
    return data.Preprocessor.from_json(json.loads(json.dumps(dataset.preprocessor.to_json())))


WORDS = ["edible toxic", "flat bell cone", "red white", "wood grass"]
PLOTS = [[RANDOM.choice(each.split()) for each in WORDS] for _ in range(60)]


def test_words_without_a_header_are_all_data():
    plots = data.load(upload(PLOTS), target="column 1")
    assert (plots.report()["rows"], plots.classes) == (60, ["edible", "toxic"])
    assert data.load(upload([["kind", "cap", "colour", "place"], *PLOTS])).report()["header"] == 1


@pytest.mark.parametrize(
    "rows",
    [PLOTS[:2], [row[1:] for row in PLOTS[:2]], [["", *row[1:]] for row in PLOTS[:2]]],
    ids=["whole", "no target", "empty target"],
)
def test_new_rows_without_a_header_are_matched_by_place(rows):
    fitted = saved(data.load(upload(PLOTS), target="column 1"))
    assert fitted.read(upload(rows)).inputs.tolist() == fitted.read(upload(PLOTS)).inputs[:2].tolist()
    with pytest.raises(pw.Error, match="has 2 columns and no header"):
        fitted.read(upload([row[-2:] for row in rows]))


def test_a_name_that_is_also_a_label_is_still_a_header():
    notes = [f"this is note {n} of a great many" for n in range(120)]
    assert data.load(table(text=notes, spam=cycled(["spam", "ham"]))).report()["rows"] == 120
    assert data.load(upload(zip(cycled(["spam", "ham"]), notes, strict=True))).report()["rows"] == 120
    assert data.load(table(x=NOISE, kind=cycled(["x", "o"]))).report()["header"] == 1
    ticks = table(milk=cycled(["milk", ""]), eggs=cycled(["eggs", "", ""]), back=cycled(list("yyynn")))
    assert data.load(ticks).report()["header"] == 1


@pytest.mark.parametrize("mark", [":", ": c", "…", "...", "x", "/", "[x]", "[c]", "..", "F", "(D)", "n.p."])
def test_a_statistics_office_s_mark_is_a_gap(mark):
    cells = [mark] * 50 + [*RATES[50:]]
    rates = data.load(table(men=cells, age=cells, other=NOISE, women=[mark] * 9 + [*OTHER[9:]]))
    assert (rates.task, rates.report()["rows"], column(rates, "men")["missing"]) == ("regression", 120, 50)
    assert column(rates, "men")["mean"] == pytest.approx(RATES[50:].mean())
    assert not any("is not a number" in each for each in rates.warnings)


@pytest.mark.parametrize("form", ["{} p", "{} bep", "{} s", "{}E", "{} [p]", "{}*", "{} (r)", "<{}", "≥ {}"])
def test_a_flag_or_a_bound_keeps_its_number(form):
    rates = data.load(table(rate=[*map(form.format, RATES[:40]), *RATES[40:]], y=NOISE), target="y")
    assert column(rates, "rate")["mean"] == pytest.approx(RATES.mean())
    assert [form.format(RATES[0]) in each for each in rates.warnings] == [True]


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "0", "1", "3+"],
        [*map(str, range(1, 10)), "X"],
        ["1", "2", "2b", "3c"],
        ["1st", "2nd", "3rd"],
    ],
)
def test_a_few_numbers_beside_a_class_that_is_none_are_classes(labels):
    assert data.load(table(x=NOISE, y=cycled(labels))).classes == list(dict.fromkeys(labels))


@pytest.mark.parametrize(
    "legend",
    [
        [
            [],
            ["Special value", "", ""],
            [":", "not available", ""],
            ["Available flags:"],
            ["p", "provisional"],
        ],
        [[":", "not available", ""]],
        [
            ["Symbol legend:"],
            ["F", "too unreliable"],
            ["Footnotes:"],
            *([n, "See the guide."] for n in range(40)),
        ],
        [["__________"], ["Note", "Rates are rounded.", ""], ["© The office, 2024"]],
        [["", "", ""], ["Source:", "Our survey", ""], ["Last updated: 01/02/2024", "", ""]],
    ],
    ids=range(5),
)
def test_a_legend_is_not_data(legend):
    rows = rows_of(area=[f"area {n}" for n in range(21)], men=NOISE[:21], women=RATES[:21])
    rates = data.load(upload(rows + legend), target="women")
    assert (rates.report()["rows"], column(rates, "women")["missing"]) == (21, 0)
    assert len(rates.preprocessor.read(upload([*rows, [], *legend[1:]])).inputs) >= 21


@pytest.mark.parametrize(
    ("above", "below", "zeros"),
    [
        ([], [[], ["- = nichts vorhanden"]], 30),
        ([], [["-", "nil or rounded to zero"]], 30),
        ([["In this table, – = zero and [x] = not available"], []], [], 30),
        ([["Table 1 - zero emission cars"], []], [], 0),
        ([], [["-", "not available"]], 0),
    ],
)
def test_a_dash_is_zero_where_a_legend_says_so(above, below, zeros):
    rows = rows_of(cars=["-"] * 30 + [*RATES[30:]], x=NOISE, y=OTHER)
    cars = data.load(upload(above + rows + below))
    assert (cars.report()["rows"], column(cars, "cars")["missing"]) == (120, 30 - zeros)
    dash, zero = saved(cars).read(table(cars=["-", 0], x=[1, 1])).inputs.tolist()
    assert (dash == zero) == bool(zeros)


@pytest.mark.parametrize(
    "labels",
    [
        ["None", "attached", "detached"],
        ["NA", "EU", "AS"],
        ["NA", "EMEA"],
        ["Na", "K", "Ca"],
        ["-", "+", "++"],
        ["?", "!", ","],
        ["-", "A", "B", "C+"],
        ["nil", "mild", "severe"],
        ["missing", "found", "dead"],
    ],
)
def test_a_cell_with_a_meaning_is_a_label(labels):
    cells = ["", *cycled(labels)[1:]]
    as_input = data.load(table(kind=cells, x=NOISE, y=OTHER))
    assert (column(as_input, "kind")["missing"], column(as_input, "kind")["distinct"]) == (1, len(labels))
    meant, empty = saved(as_input).read(table(kind=[labels[0], ""], x=[0, 0])).inputs.tolist()
    assert meant != empty
    as_target = data.load(table(x=NOISE, kind=cycled(labels)), target="kind")
    assert sorted(as_target.classes) == sorted(labels)
    assert len(saved(as_target).examples(table(x=[1.5], kind=labels[:1]))) == 1


@pytest.mark.parametrize("mark", ["None", "NA", ":"])
def test_the_mark_of_gaps_among_numbers_is_one_among_labels_too(mark):
    people = data.load(table(state=cycled([mark, "CA", "NY"]), x=[*NOISE[1:], mark], y=OTHER))
    assert column(people, "state")["missing"] == 40


def test_flags_may_be_grades_or_have_a_column_of_their_own():
    graded = [f"{rate}{flag}" for rate, flag in zip(RATES, cycled(["A", "B", "C", "E"]), strict=True)]
    rates = data.load(table(men=graded, women=OTHER, **{"": cycled(["", "b", "p"])}))
    assert (rates.report()["target"], rates.input_shape) == ("women", (1,))
    assert column(rates, "men")["mean"] == pytest.approx(RATES.mean())


def test_the_option_missing_settles_what_is_a_gap():
    cells = table(x=[-999, *NOISE[1:]], y=cycled(["NA", "yes", "no", "unsure"]))
    answers = data.load(cells, missing="-999,unsure")
    assert (answers.classes, column(answers, "x")["missing"]) == (["NA", "no", "yes"], 1)
    assert len(saved(answers).examples(cells, on_warning=[].append)) == 90


def test_nil_is_zero_only_where_zero_is_likely():
    rain = data.load(table(rain=["nil", *RATES[1:] - 4], height=["nil", *RATES[1:] + 160], y=NOISE))
    assert (column(rain, "rain")["missing"], column(rain, "height")["missing"]) == (0, 1)


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10", "1.2"], ["01", "1", "1.0"], ["AA", "Aa", "aa"], ["1000", "1e3"]]
)
def test_declared_labels_count_as_written(labels):
    codes = data.load(table(x=NOISE, y=cycled(labels)), types="y:category")
    assert sorted(codes.classes) == sorted(labels)
    again = saved(codes).examples(table(x=NOISE[: len(labels)], y=labels))
    assert [codes.classes[code] for code in again.targets] == labels


def test_a_new_code_is_not_taken_for_a_known_one():
    fitted = saved(data.load(table(code=cycled(["1.1", "2", "b"]), y=NOISE), types="code:category"))
    new = fitted.read(table(code=["1.1", "1.10", "2.0", "B"]))
    assert new.inputs.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert "'1.10', unseen in training" in new.warnings[0]


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("class_id", np.arange(520) % 26, "classification"),
        ("ProductCode", 100 + 7 * (np.arange(520) % 60), "classification"),
        ("target", RANDOM.integers(0, 26, 520), "classification"),
        ("target", RANDOM.geometric(0.1, 520), "regression"),
        ("y", RANDOM.integers(18, 60, 520), "regression"),
        ("age", np.arange(520) % 40, "regression"),
        ("class size", np.arange(520) % 26, "regression"),
        ("number of species", np.arange(520) % 26, "regression"),
    ],
)
def test_numbered_classes_may_be_many(name, values, task):
    assert data.load(table(x=np.resize(NOISE, 520), **{name: values}), target=name).task == task


KINDS = RANDOM.integers(0, 3, 120)


@pytest.mark.parametrize(
    ("other", "target", "is_left_out"),
    [
        (np.array(["oak", "elm", "ash"])[KINDS], KINDS, True),
        (KINDS * 10, np.array(["oak", "elm", "ash"])[KINDS], True),
        ((RATES * 2.20462).round(1), RATES, True),
        ((RATES * 1.8 + 32).round(1), RATES, True),
        ((235.215 / RATES).round(2), RATES, True),
        (KINDS * 10 + RANDOM.integers(0, 3, 120), KINDS, False),
        (RATES, RATES > 10, False),
        (RATES, (3 * RATES + 0.05 * NOISE).round(3), False),
        (RATES, (2 * RATES + 5).round(1), False),
        (RATES, (2 * RATES).round(1), False),
        (RATES.round(), (3.7 * RATES.round() + 0.3 * NOISE).round(1), False),
    ],
    ids=[
        "name",
        "code",
        "pounds",
        "degrees",
        "inverse",
        "finer",
        "threshold",
        "strong",
        "line",
        "double",
        "coarse",
    ],
)
def test_only_a_copy_of_the_target_is_left_out(other, target, is_left_out):
    read = data.load(table(x=NOISE, other=other, y=target), target="y")
    assert (column(read, "other")["role"] == "unused") == is_left_out
    assert any("'other' is only the target" in each for each in read.warnings) == is_left_out
    assert column(data.load(table(other=other, y=target), target="y"), "other")["role"] == "input"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"types": "empty:number"}, "'empty' a number, but it cannot be used: it is empty"),
        ({"types": "y:category", "task": "regression"}, "'y' a category, but the task regression"),
    ],
)
def test_a_named_column_is_used_or_refused(options, cause):
    with pytest.raises(pw.Error, match=cause):
        data.load(table(x=NOISE, empty=[""] * 120, y=KINDS), target="y", **options)


def test_a_run_of_format_1_reads_as_it_did():
    cells = table(garage=cycled(["None", "one", "two"]), mass=[f"{each} g" for each in RATES], y=NOISE)
    older = data.load(cells, target="y").preprocessor.to_json()
    del older["profile"]
    new = table(garage=["None", ""], mass=["5 kg", "5 kg"])
    first, second = data.Preprocessor.from_json(older).read(new).inputs
    assert first.tolist() == second.tolist()
    assert first[-1] == data.Preprocessor.from_json(older).encode({"garage": "one", "mass": 5})[0, -1]


def test_a_nameless_column_of_shuffled_row_numbers_is_an_id():
    numbers = np.random.default_rng(1).permutation(200)[:120]
    assert data.load(table(**{"": numbers}, x=NOISE, y=OTHER)).input_shape == (1,)
    assert data.load(upload(zip(numbers, NOISE, OTHER, strict=True))).input_shape == (2,)
