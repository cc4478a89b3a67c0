"""Which tables are series, how they are split, and the times that a forecast is for."""

import datetime as dt
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data, export
from pytensor_wgpu.training import Predictor, Run
from pytensor_wgpu.training.batches import Batches


def table(header, rows, name="a.csv"):
    return data.Upload(name, "\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode())


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count).round(3)


def day(number):
    return dt.date(2024, 1, 1) + dt.timedelta(number)


def amounts(dataset, split):
    """Every example's inputs and targets, end to end, in the data's own units."""
    inputs, targets = split.take(np.arange(len(split)))
    both = np.concatenate([inputs[..., list(split.target_channels)], targets], 1)
    return dataset.preprocessor.targets.scaling.undo(both)[..., 0].round()


def shops(spans, order=lambda row: row[0]):
    """The sales of shop k on day i are 1000 k + i."""
    rows = [(day(i), shop, 1000 * k + i) for k, (shop, days) in enumerate(spans.items()) for i in days]
    return table("date,shop,sales", sorted(rows, key=order))


ORDERS = {
    "interleaved": lambda row: row[0],
    "one by one": lambda row: row[1],
    "newest first": lambda row: -row[2],
}


@pytest.mark.parametrize("order", ORDERS)
def test_several_series_are_cut_at_one_time_and_no_window_spans_two(order):
    upload = shops({"x": range(100), "y": range(50, 100), "z": range(50)}, ORDERS[order])
    sales = data.load(upload, window=5, horizon=2)
    train, held = amounts(sales, sales.train), amounts(sales, sales.validation)
    assert (np.diff(train) == 1).all() and (np.diff(held) == 1).all()
    assert (len(train), len(held)) == (74 + 24 + 44, 2 * 19)
    assert (train % 1000).max() == 79 and (held[:, 5:] % 1000).min() == 80
    deviation = sales.preprocessor.targets.scaling.deviation[0]
    assert sales.baseline.scores["loss"] == pytest.approx((1 + 4) / 2 / deviation**2, rel=1e-3)
    assert sales.preprocessor.read(upload).keys == {
        "shop": list("xxyyzz"),
        "step": [1, 2] * 3,
        "date": ["2024-04-10", "2024-04-11"] * 2 + ["2024-02-20", "2024-02-21"],
    }
    assert sales.warnings == ["No target was given, so it is 'sales': it is the last column that can be one."]


def test_the_device_draws_the_same_windows():
    split = data.load(shops({"x": range(30), "y": range(30)}), window=5, horizon=2).train
    batches, indices = Batches(split), np.arange(len(split))
    assert batches.is_resident
    for drawn, taken in zip(batches.batch(batches.arguments(indices)), split.take(indices), strict=True):
        np.testing.assert_array_equal(drawn.numpy(), taken)


def test_two_numbered_keys_after_the_target():
    values = iter(noise(240))
    rows = [
        (day(i), next(values), store, item, 50 * store)
        for i in range(40)
        for store in (1, 2)
        for item in (7, 8, 9)
    ]
    upload = table("date,sales,store,item,area", rows)
    report = data.inspect(upload, horizon=1)
    assert (report["series"], report["target"], report["channels"]) == ("store,item", "sales", ["sales"])
    assert data.inspect(upload)["series_count"] == 6
    keys = data.load(upload, series="item,store", horizon=1).preprocessor.read(upload).keys
    assert (keys["item"], keys["store"]) == (list("778899"), list("121212"))
    with pytest.raises(pw.Error, match=r"several series.*option series"):
        data.load(upload, series="store")
    with pytest.raises(pw.Error, match="both the series and the target"):
        data.load(upload, series="store", target="store")


def test_series_too_short_to_use_are_named():
    upload = shops({"NA": range(100), "new": range(97, 100), "late": range(85, 100), "y": range(100)})
    sales = data.load(upload, target="sales", window=5, horizon=2)
    assert [each.partition(":")[0] for each in sales.warnings] == [
        "Left out the series 'new'",
        "Scored, but not trained on, the series 'late'",
    ]
    encoded = sales.preprocessor.read(upload)
    assert set(encoded.keys["shop"]) == {"NA", "late", "y"} and "'new'" in encoded.warnings[0]


def test_no_gap_is_filled_from_another_series_and_empty_ends_are_left_out():
    rows = [
        (day(i), shop, base + i if 3 <= i < 37 else "")
        for shop, base in (("x", 0), ("y", 1000))
        for i in range(40)
    ]
    sales = data.load(table("date,shop,sales", rows), target="sales", window=4, horizon=1)
    assert (np.diff(amounts(sales, sales.train)) == 1).all()
    assert amounts(sales, sales.validation).max() == 1036
    assert sales.warnings == ["Left out 12 rows before the first or after the last value of 'sales'."]
    assert sales.preprocessor.read(table("date,shop,sales", rows)).keys["date"] == [str(day(37))] * 2


def test_a_validation_file_that_follows_on_looks_back_into_training():
    parts = {"train.csv": range(100), "val.csv": range(100, 106)}
    uploads = [data.Upload(name, shops({"x": days, "y": days}).content) for name, days in parts.items()]
    sales = data.load(uploads, target="sales")
    held = amounts(sales, sales.validation)
    assert (np.diff(held) == 1).all()
    assert set(held[:, sales.preprocessor.window :].ravel() % 1000) == set(range(100, 106))


def test_a_run_of_several_series_predicts_evaluates_and_resumes(tmp_path):
    path, run = tmp_path / "shops.csv", tmp_path / "run"
    path.write_bytes(shops({"x": range(60), "y": range(60)}).content)
    trainer = pw.Trainer(None, data.load(path, horizon=2), steps=300, out=run)
    trainer.fit()
    predictor = Predictor(run)
    assert predictor.predict(path)["sales"] == pytest.approx([60, 61, 1060, 1061], abs=0.7)
    scores = predictor.evaluate(path)
    assert scores["examples"] == 2 * (60 - trainer.data.preprocessor.window - 1) and scores["mae"] < 0.7
    again = data.load(path, fitted=Run.open(run).preprocessor)
    for one, other in ((again.train, trainer.data.train), (again.validation, trainer.data.validation)):
        np.testing.assert_array_equal(one.values[one.starts], other.values[other.starts])


def test_tables_of_events_and_tables_with_a_year_stay_plain():
    random = np.random.default_rng(0)
    moments = np.datetime64("2024-01-01T00:00:00") + np.sort(random.integers(10**7, size=300))
    kinds, sizes = random.choice(["a", "b", "c"], 300), random.integers(170, 230, 300)
    years = np.sort(random.integers(2007, 2010, 300)), random.integers(1970, 2020, 300)
    for name, times in (
        ("at", moments),
        ("date", moments.astype("M8[D]")),
        *(("year", each) for each in years),
    ):
        plain = data.load(
            table(f"{name},kind,size,fare", zip(times, kinds, sizes, noise(300), strict=True)), target="fare"
        )
        assert (plain.task, plain.warnings) == ("regression", [])


MONTHS = [dt.date(2020 + i // 12, i % 12 + 1, 1) for i in range(36)]
HOURS = [dt.datetime(2024, 2, 26) + dt.timedelta(hours=i) for i in range(95)]
PARTS = {
    "year": ([(year,) for year in range(2023, 2011, -1)], [["2024", "2025"]]),
    "Jahr": ([(year,) for year in range(1952, 2010, 5)], [["2012", "2017"]]),
    "season": ([(year,) for year in range(1990, 2020)], [["2020", "2021"]]),
    "time": ([(round(2020 + i / 12, 3),) for i in range(36)], [["2023.000", "2023.083"]]),
    "financial year": (
        [(f"{year}/{(year + 1) % 100:02}",) for year in range(1999, 2014)],
        [["2014/15", "2015/16"]],
    ),
    "month": ([(f"{each:%B}",) for each in MONTHS[:12]], [["January", "February"]]),
    "clock": ([(f"9:{minute:02}",) for minute in range(60)], [["10:00:00", "10:01:00"]]),
    "week": ([(week,) for week in range(1, 81)], [["81", "82"]]),
    "period": ([(f"{each:%Y%m}",) for each in MONTHS], [["202301", "202302"]]),
    "year,month": ([(each.year, f"{each:%b}") for each in MONTHS], [["2023", "2023"], ["Jan", "Feb"]]),
    "month,year": ([(each.month, each.year) for each in MONTHS[:-1]], [["12", "1"], ["2022", "2023"]]),
    "year,quarter": ([(2019 + i // 4, f"Q{i % 4 + 1}") for i in range(19)], [["2023", "2024"], ["Q4", "Q1"]]),
    "year,week": ([day(7 * i).isocalendar()[:2] for i in range(-60, 51)], [["2024", "2025"], ["52", "1"]]),
    "year,month,day,hour": (
        [each.timetuple()[:4] for each in HOURS],
        [["2024", "2024"], ["2", "3"], ["29", "1"], ["23", "0"]],
    ),
    "date,hour": (
        [(each.date(), each.hour + 1) for each in HOURS],
        [["2024-02-29", "2024-03-01"], ["24", "1"]],
    ),
    "Date,Time": (
        [(each.date(), f"{each:%H.%M.%S}") for each in HOURS],
        [["2024-02-29", "2024-03-01"], ["23:00:00", "00:00:00"]],
    ),
}


@pytest.mark.parametrize("names", PARTS)
def test_a_time_in_numbers_or_in_parts(names):
    times, expected = PARTS[names]
    upload = table(f"{names},level", [(*time, x) for time, x in zip(times, noise(len(times)), strict=True)])
    assert data.load(upload).task == "forecast"
    for options in ({}, {"time": names}):
        series = data.load(upload, horizon=2, **options)
        assert series.preprocessor.channels == ["level"] and "gap" not in str(series.warnings)
        saved = data.Preprocessor.from_json(json.loads(json.dumps(series.preprocessor.to_json())))
        keys = saved.read(upload).keys
        assert [keys[name] for name in names.split(",")] == expected


def test_the_default_target_is_not_the_year_and_counts_are_forecast():
    counts = np.random.default_rng(0).poisson(2, 60)
    report = data.inspect(table("storms,year", zip(counts, range(1960, 2020), strict=True)))
    assert (report["task"], report["target"]) == ("forecast", "storms")
    rows = list(zip(range(1960, 2020), noise(60), counts, strict=True))
    assert "taken for counts" in data.load(table("year,heat,storms", rows), target="storms").warnings[0]
    assert data.load(table("year,heat,class", rows)).task == "classification"
    assert data.load(table("year,heat,storms", rows), task="regression").task == "regression"


def test_a_short_series_gets_a_window_that_fits_or_is_told_so():
    rows = list(zip(range(2000, 2006), noise(6), strict=True))
    short = data.load(table("year,level", rows), target="level")
    assert (short.task, len(short.validation)) == ("forecast", 1) and "Only 1 step" in short.warnings[0]
    with pytest.raises(pw.Error, match=r"5 steps along 'year', too few.*task to regression"):
        data.load(table("year,level", rows[:5]))
    waves = [(2020 + i % 4, f"p{i // 4}", x, x * x) for i, x in enumerate(noise(120))]
    survey = data.load(table("year,person,income,mood", waves), target="mood")
    assert survey.task == "regression" and "4 steps along 'year' for each 'person'" in survey.warnings[0]


def dates(frequency, count, form="%Y-%m-%d", start="2019-01-01", **others):
    return pd.date_range(start, periods=count, freq=frequency, **others).strftime(form).tolist()


TIME = "%Y-%m-%d %H:%M:%S"
BERLIN = {"tz": "Europe/Berlin", "start": "2024-03-01"}
CALENDARS = {
    "weekdays": dates("B", 72),
    "weekdays with holidays": [each for i, each in enumerate(dates("B", 72)) if i not in (4, 9, 30, 31, 62)],
    "six days": dates(pd.offsets.CustomBusinessDay(weekmask="1111110"), 72),
    "Sunday to Thursday": dates(pd.offsets.CustomBusinessDay(weekmask="1111001"), 72),
    "three days a week": dates(pd.offsets.CustomBusinessDay(weekmask="1010100"), 72),
    "opening hours": dates("bh", 196, TIME),
    "hours": dates("h", 76, TIME),
    "weeks": dates("W", 60),
    "four weeks": dates("4W", 60),
    "month starts": dates("MS", 60),
    "month ends": dates("ME", 66),
    "the 15th": dates("MS", 60, "%Y-%m-15"),
    "twice a month": dates("SME", 60),
    "last business day": dates("BME", 60),
    "first business day": dates("BMS", 60),
    "third Friday": dates("WOM-3FRI", 60),
    "quarter ends": dates("QE", 40),
    "years": dates("YS", 40),
    "2024-01": dates("MS", 60, "%Y-%m"),
    "2024-Q1": [f"{2010 + i // 4}-Q{i % 4 + 1}" for i in range(40)],
    "2024-W01": dates("W-MON", 108, "%G-W%V"),
    "an offset": dates("h", 76, TIME + "+02:00"),
    "hours as clocks change": pd.date_range(periods=800, freq="h", **BERLIN).astype(str).tolist(),
    "days as clocks change": pd.date_range(periods=60, freq="D", **BERLIN).astype(str).tolist(),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_forecast_times_follow_the_calendar(name):
    known, coming = CALENDARS[name][:-6], CALENDARS[name][-6:]
    rows = list(zip(known, noise(len(known)), strict=True))
    assert data.load(table("date,level", rows)).task == "forecast"
    series = data.load(table("date,level", rows), target="level", window=2, horizon=6)
    assert ("gap" in str(series.warnings)) == ("holidays" in name)
    for given in (rows, rows[-2:]):  # two rows cannot show a calendar
        assert series.preprocessor.read(table("date,level", given)).keys["date"] == coming


def test_a_series_keeps_its_own_days_and_other_steps_are_named():
    rows = [(day(i), shop, x) for i, x in enumerate(noise(62)) for shop in "abc" if shop != "c" or i % 7 != 6]
    fitted = data.load(table("date,shop,sales", rows), horizon=1).preprocessor
    assert fitted.read(table("date,shop,sales", rows)).keys["date"] == ["2024-03-03"] * 2 + ["2024-03-04"]
    weekly = fitted.read(table("date,sales", [(day(7 * i), i / 20) for i in range(20)]))
    assert weekly.keys["date"] == [str(day(140))] and "7 times as long" in weekly.warnings[0]


def test_a_new_file_in_another_unit_is_converted():
    def weights(factor, unit):
        return table("date,mass", [(day(i), f"{(3000 + 10 * i) / factor} {unit}") for i in range(40)])

    fitted = data.load(weights(1, "g")).preprocessor
    grams, kilograms = fitted.read(weights(1, "g")), fitted.read(weights(1000, "kg"))
    np.testing.assert_allclose(kilograms.inputs, grams.inputs, atol=1e-5)
    assert (grams.warnings, fitted.targets.units) == ([], ["g"]) and "Converted" in kilograms.warnings[0]


def test_sensors_that_report_at_their_own_seconds_are_several_series():
    start, values = dt.datetime(2024, 1, 1), iter(noise(240))
    rows = [
        (start + dt.timedelta(seconds=60 * i + k), f"s{k}", next(values)) for i in range(60) for k in range(4)
    ]
    report = data.inspect(table("time,sensor,heat", rows))
    assert (report["series"], report["step"]) == ("sensor", 60)


def test_a_small_series_beside_a_large_one_is_forecast_as_well_and_onnx_agrees(tmp_path):
    week = np.array([4, 5, 5, 6, 8, 9, 2])
    sizes = {"kiosk": 1, "market": 1000}
    upload = table(
        "date,shop,sales",
        [
            (day(i), *each)
            for i in range(70)
            for each in zip(sizes, week[i % 7] * np.array([1, 1000]), strict=True)
        ],
    )
    pw.Trainer(None, data.load(upload, horizon=3), out=tmp_path / "run").fit()
    forecast = Predictor(tmp_path / "run").predict(upload)["sales"]
    assert forecast == pytest.approx([4, 5, 5, 4000, 5000, 5000], rel=0.1)
    session = onnxruntime.InferenceSession(export.export(tmp_path / "run", "onnx").content)
    window = session.get_inputs()[0].shape[1]
    latest = np.outer(list(sizes.values()), np.tile(week, 10)[-window:])[..., None].astype(np.float32)
    assert session.run(None, {"series": latest})[0].ravel() == pytest.approx(forecast, rel=1e-3)


def test_unknown_names_of_months_are_not_taken_for_series_in_silence():
    rows = [
        (
            2000 + i // 12,
            ["sty", "lut", "mar", "kwi", "maj", "cze", "lip", "sie", "wrz", "paź", "lis", "gru"][i % 12],
            x,
        )
        for i, x in enumerate(noise(96))
    ]
    assert (
        "write the months as numbers"
        in data.load(table("year,month,level", rows), target="level").warnings[0]
    )


def test_a_forecast_follows_the_last_row_with_any_value():
    rows = [(day(i), x, x if i < 38 else "") for i, x in enumerate(noise(40))] + [(day(40), "", "")]
    upload = table("date,wind,load", rows)
    encoded = data.load(upload, target="load").preprocessor.read(upload)
    assert encoded.keys["date"][0] == str(day(40)) and "The last row has no 'load'" in encoded.warnings[-1]
