"""One table, saved as people save it. Each way gives the clean file's examples, or names what settles it."""

import gzip
import io
import json
import random
import zipfile
from datetime import date, timedelta

import numpy as np
import openpyxl
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data

NAMES = ["city", "joined", "income", "change", "plan"]
draw = random.Random(0)
ROWS = [
    [
        draw.choice(["Köln", "São Paulo", "New York"]),
        date(2023, 1, 1) + timedelta(draw.randrange(700)),
        round(draw.uniform(900, 90_000), 2),
        None if row % 9 == 4 else draw.randrange(-30, 30),
        draw.choice(["basic", "plus", "pro"]),
    ]
    for row in range(40)
]


def saved(separator=",", end="\n", missing="", cell=str, names=NAMES, **spellings):
    """`spellings` maps a column's name to how its values are written."""
    lines = [names]
    for row in ROWS:
        pairs = zip(NAMES, row, strict=True)
        lines.append([missing if x is None else spellings.get(name, str)(x) for name, x in pairs])
    quote = lambda text: f'"{text}"' if separator in text else cell(text)  # noqa: E731
    return "".join(separator.join(map(quote, line)) + end for line in lines)


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def below_header(line):
    return saved().replace("\n", f"\n{line}\n", 1)


def workbook(*above):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("customers")
    for row in [*above, NAMES, *ROWS]:
        sheet.append(row)
    book.save(content)
    return content.getvalue()


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def load(content, name="people.csv", **options):
    content = content.encode() if isinstance(content, str) else content
    return data.load(data.Upload(name, content), **{"target": "plan"} | options)


# fmt: off
SPELLINGS = {
    "semicolons": saved(";"),
    "tabs": saved("\t"),
    "bars": saved("|"),
    "separator hint": "sep=;\n" + saved(";"),
    "decimal commas": saved(";", income=lambda x: str(x).replace(".", ",")),
    "quoted decimal commas": saved(income=lambda x: str(x).replace(".", ",")),
    "thousands commas": saved(income="{:,.2f}".format),
    "thousands points": saved(";", income=european),
    "thousands spaces": saved(";", income=lambda x: european(x).replace(".", "\u202f")),
    "currency": saved(income="${:,.2f}".format),
    "exponents": saved(income="{:.8E}".format),
    "true minus": saved(change=lambda x: str(x).replace("-", "−")),
    "trailing minus": saved(change=lambda x: f"{abs(x)}{'-' * (x < 0)}"),
    "bracketed minus": saved(change=lambda x: f"({-x})" if x < 0 else f"+{x}"),
    "BOM": saved().encode("utf-8-sig"),
    "UTF-16": saved("\t", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": saved().encode("utf-16-be"),
    "Windows-1252": saved().encode("cp1252"),
    "decomposed accents": saved().replace("ö", "o\u0308"),
    "CRLF": saved(end="\r\n"),
    "CR": saved(end="\r"),
    "no last line end": saved().strip(),
    "title": "Customers, spring\nExported on Monday\n\n" + saved(),
    "padded title": "Customers,,,,\n,,,,\n" + saved(),
    "units": below_header(",,[EUR],[%],"),
    "dashes for units": below_header(",,-,-,"),
    "totals": saved() + "Total,,123456.78,12,\n\nSource: our books\n",
    "empty rows": saved(end="\n,,,,\n\n"),
    "trailing separator": saved(end=",\n"),
    "stray spaces": saved(cell=" {}\u00a0".format),
    "all quoted": saved(cell='"{}"'.format),
    "names in capitals": saved(names=[name.upper() for name in NAMES]),
    "labels in any case": saved().replace("basic", "BASIC", 2).replace("Köln", "köln", 2),
    **{f"missing as {word}": saved(missing=word) for word in ["NA", "n/a", "NaN", "NULL", "?", "-", "#N/A"]},
    **{
        f"dates as {form}": saved(joined=lambda day, form=form: day.strftime(form))
        for form in [
            "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%Y%m%d",
            "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM",
        ]
    },
    "dates as serial numbers": saved(joined=lambda day: str((day - date(1899, 12, 30)).days)),
}
FILES = {
    "people.xlsx": workbook(),
    "titled.XLSX": workbook(["Customers"], []),
    "people.txt": saved("\t"),
    "people.csv.gz": gzip.compress(saved().encode()),
    "people.zip": zipped(**{"people.csv": saved(), "README.md": "Hello", "__MACOSX/._people.csv": "\0"}),
    "people.jsonl": "\n".join(json.dumps(dict(zip(NAMES, row, strict=True)), default=str) for row in ROWS),
}
# fmt: on


@pytest.fixture(scope="module")
def clean():
    return load(saved())


def assert_same(found, clean):
    assert found.classes == clean.classes
    for one, other in [(found.train, clean.train), (found.validation, clean.validation)]:
        np.testing.assert_allclose(one.inputs, other.inputs, atol=1e-6)
        assert one.targets.tolist() == other.targets.tolist()


def test_the_clean_file(clean):
    report = clean.report()
    assert report["rows"] == 40
    assert [(each["name"], each["type"], each["missing"]) for each in report["columns"]] == [
        ("city", "category", 0),
        ("joined", "date", 0),
        ("income", "number", 0),
        ("change", "number", 4),
        ("plan", "category", 0),
    ]
    assert report["columns"][2]["mean"] == pytest.approx(np.mean([row[2] for row in ROWS]))
    assert report["columns"][1]["min"] == str(min(row[1] for row in ROWS))
    assert not clean.warnings


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_gives_the_same_examples(clean, spelling):
    assert_same(load(SPELLINGS[spelling]), clean)


@pytest.mark.parametrize("name", FILES)
def test_another_kind_of_file_gives_the_same_examples(clean, name):
    assert_same(load(FILES[name], name), clean)


@pytest.mark.parametrize("spelling", ["thousands points", "dates as %m/%d/%Y", "title", "names in capitals"])
def test_a_new_file_need_not_be_spelled_like_the_one_trained_on(clean, spelling):
    usual, other = (data.Upload("new.csv", text.encode()) for text in (saved(), SPELLINGS[spelling]))
    np.testing.assert_allclose(clean.preprocessor.read(other).inputs, clean.preprocessor.read(usual).inputs)


@pytest.mark.parametrize(
    ("cells", "cause", "option", "first"),
    [
        (['"1,234"', '"2,500"'], r"'1,234' on line 2 .* option decimal", {"decimal": ","}, 1.234),
        (['"1,234"', '"2,500"'], "option decimal", {"decimal": "."}, 1234),
        (["01/02/2024", "03/04/2024"], "line 2 .* option date_order", {"date_order": "dmy"}, "2024-02-01"),
        (["01/02/2024", "03/04/2024"], "option date_order", {"date_order": "mdy"}, "2024-01-02"),
    ],
)
def test_what_is_ambiguous_is_not_guessed(cells, cause, option, first):
    text = "x,plan\n" + "".join(f"{cell},{plan}\n" for cell in cells for plan in "ab")
    with pytest.raises(pw.Error, match=cause):
        load(text)
    assert load(text, **option).report()["columns"][0]["min"] == first


def test_another_script_needs_its_encoding():
    text = saved().replace("Köln", "Москва").replace("São Paulo", "Казань").encode("cp1251")
    assert any("cp1251 for Cyrillic" in note for note in load(text).warnings)
    table = load(text, encoding="cp1251")
    assert "Москва" in table.report()["columns"][0]["categories"]
    assert not any("encoding" in note for note in table.warnings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (",".join(NAMES), "no rows of data"),
        (saved() + "a,b,c,d,e,f,g\n" + saved(), "line 42 .* has 7 cells"),
        (saved() + '"Oslo,2024-01-01,1,2,pro\n', "quote opens on line 42"),
        (b"%PDF-1.7", "a PDF"),
        (bytes(range(256)) * 4, "is not text"),
        (workbook()[:900], "cut short"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(pw.Error, match=cause):
        load(content)


def test_a_damaged_file_is_read_or_refused_but_never_crashes():
    draw, originals = random.Random(1), {"a.csv": saved().encode(), **FILES}
    outcomes = set()
    for name, original in originals.items():
        for _ in range(15):
            content = bytearray(original.encode() if isinstance(original, str) else original)
            start = draw.randrange(len(content))
            content[start : start + draw.choice([1, 9, 10**6])] = draw.randbytes(draw.choice([0, 1, 9]))
            try:
                outcomes.add(load(bytes(content), name).kind)
            except pw.Error:
                outcomes.add("refused")
    assert outcomes == {"table", "refused"}
