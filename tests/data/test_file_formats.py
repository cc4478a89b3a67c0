"""From bytes to rows or text: encodings, Parquet, workbooks, JSON, PDF and Word, and their limits."""

import gzip
import io
import json
import random
import tarfile
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import data
from pytensor_wgpu.data import Options, limits
from pytensor_wgpu.data.decoding import Text
from pytensor_wgpu.data.formats import parquet as parquet_reader
from pytensor_wgpu.data.sources import in_memory, open_source
from pytensor_wgpu.data.tables.grids import file_rows, looks_like_table

from .documents import docx, paragraph, parquet, pdf, pictures, saved, xls

FRAME = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-20", periods=30).to_numpy()[[*range(1, 30, 2), *range(0, 30, 2)]],
        "mass": [None if i == 3 else round(1 + 0.137 * i, 3) for i in range(30)],
        "count": [i * 7 % 11 for i in range(30)],
        "ripe": [i % 3 == 0 for i in range(30)],
        "fruit": ["plum", "melón"] * 15,
    }
)
AS_TEXT = FRAME.assign(day=FRAME.day.dt.strftime("%Y-%m-%d"))
RECORDS = json.loads(AS_TEXT.to_json(orient="records"))
CELLS = [list(FRAME), *([None if pd.isna(each) else each for each in row] for row in FRAME.to_numpy())]


def rows_of(name, content, notes=None, as_format_1=False):
    (file,) = open_source(data.Upload(name, content), False)
    return [cells for _, cells in file_rows(file, Options(), {}, [] if notes is None else notes, as_format_1)]


def text_of(content, name="a.txt"):
    text = Text(in_memory(name, content))
    return "".join(text.chunks()), text.warnings


def zipped(name, content):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return out.getvalue()


@pytest.mark.parametrize(
    "word", ["España", "Núñez", "año", "Orléans", "à", "l’été", "Köln", "süß", "maçã", "25°C", "€12", "1º"]
)
def test_a_tiny_western_table_is_read_and_its_encoding_named(word):
    for table in (f"name,x\n{word},1\nBonn,2\n", f"x;name\n1;{word}"):
        text, (warning,) = text_of(table.encode("cp1252"))
        assert text == table and "Windows-1252" in warning and word in warning
        assert text_of(table.encode()) == (table, [])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "город,цена\nМосква,1\nКазань,2\nСамара,3\n"),
        ("cp932", "名前,価格\n東京のラーメン,1\nさくら,2\n"),
        ("gb18030", "城市,价格\n北京,1\n上海,2\n中国的名称,3\n"),
        ("cp949", "도시,가격\n서울,1\n부산,2\n한국 이름,3\n"),
    ],
)
def test_another_script_is_read_with_the_encoding_that_the_message_names(encoding, words):
    try:
        _, (message,) = text_of(words.encode(encoding))
    except pw.Error as error:
        message = str(error)
    assert "option encoding" in message and encoding in message
    named = Text(in_memory("a.txt", words.encode(encoding)), encoding)
    assert "".join(named.chunks()) == words and not named.warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("before", [250_000, 2**20 - 1, 2**21 + 5])
def test_the_only_accent_may_come_late(encoding, before):
    whole = ("12,5\n" * before)[:before] + "é la fin\n"
    text, warnings = text_of(whole.encode(encoding))
    assert text == whole and len(warnings) == (encoding == "cp1252")


def test_a_byte_that_windows_1252_lacks_does_not_stop_it():
    assert text_of(b"Espa\xf1a \x9d ni\xf1o\n")[0] == "España \ufffd niño\n"


def test_a_corpus_may_be_cut_within_a_character():
    text, (warning,) = text_of("да нет".encode()[:-1])
    assert text == "да не" and "cut short" in warning
    whole = "a" + "да нет " * 200_000  # as the block that chardet sees is
    assert text_of(whole.encode()) == (whole, [])


def test_a_corpus_is_not_read_ahead():
    (file,) = open_source(data.Upload("a.txt.gz", gzip.compress(b"some words\n" * 500_000)[:-20]), False)
    assert next(Text(file).chunks()).startswith("some words")


def test_a_byte_that_does_not_fit_is_shown_in_its_place():
    with pytest.raises(pw.Error, match=r"not utf-8 at .*caf. au lait.*option encoding"):
        text_of("é ".encode() * 2**20 + b"caf\xe9 au lait")


TABLES = {
    "a.parquet": lambda: parquet(FRAME.astype({"fruit": "category", "mass": "float32"}), compression="zstd"),
    "a.parquet.gz": lambda: gzip.compress(parquet(FRAME, row_group_size=7)),
    "a.zip": lambda: zipped("a.pq", parquet(FRAME, compression="brotli")),
    "no suffix": lambda: parquet(FRAME),
    "a.xls": lambda: xls(CELLS),
    "old.xlsx": lambda: xls(CELLS),
    "new.xls": lambda: saved(lambda out: FRAME.to_excel(out, index=False)),
    "page.xls": lambda: FRAME.to_html(index=False).encode(),
    "tabs.xls": lambda: FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "wrapped.json": lambda: json.dumps({"count": 30, "result": {"data": RECORDS}}, indent=1).encode(),
    "paged.json": lambda: json.dumps([{"page": 1}, RECORDS]).encode(),
    "lists.json": lambda: json.dumps({name: [row[name] for row in RECORDS] for name in FRAME}).encode(),
    "rows.json": lambda: json.dumps([list(FRAME), *(list(row.values()) for row in RECORDS)]).encode(),
    **{
        f"{orient}.json": lambda orient=orient: AS_TEXT.to_json(orient=orient).encode()
        for orient in ("records", "columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_means_what_its_csv_means(name):
    expected = data.load(data.Upload("a.csv", FRAME.to_csv(index=False).encode()), target="fruit")
    found = data.load(data.Upload(name, TABLES[name]()), target="fruit")
    assert found.train.inputs.tolist() == expected.train.inputs.tolist()
    assert (found.classes, found.warnings) == (["melón", "plum"], expected.warnings)


@pytest.mark.parametrize("reader", ["_open", "_open_in_browser"])
def test_parquet_types_have_one_reading(reader, monkeypatch):
    monkeypatch.setattr(parquet_reader, "_open", getattr(parquet_reader, reader))
    noon, notes = datetime(2024, 7, 1, 12, tzinfo=UTC), []
    columns = {
        "at": pa.array([noon, None], pa.timestamp("ns", "Europe/Berlin")),
        "day": [date(2024, 2, 1), None],
        "took": [timedelta(minutes=2), None],
        "price": [Decimal("1.234"), None],
        "share": pa.array([0.1, float("nan")], pa.float32()),
        "owner": [{"name": "Ann", "home": {"floor": 2}}, None],
        "messages": [[{"role": "user", "content": "¿sí?"}], None],
        "old": [b"text", None],
        "shape": [b"\x01\0\0", None],
    }
    names, first, second = rows_of("year=2024/a.parquet", parquet(columns), notes)
    assert dict(zip(names, first, strict=True)) == {
        "year": "2024",
        "at": "2024-07-01T14:00:00+02:00",
        "day": "2024-02-01",
        "took": "120.0",
        "price": "1.2340",
        "share": "0.1",
        "owner.name": "Ann",
        "owner.home.floor": "2",
        "messages": '[{"role": "user", "content": "¿sí?"}]',
        "old": "text",
    }
    assert second == ["2024"] + [""] * 9 and "'shape'" in notes[0]


def test_an_index_of_pandas_comes_first():
    frame = pd.DataFrame({"level": [5, 6]})
    for index, expected in [
        (pd.RangeIndex(2), [["level"], ["5"], ["6"]]),
        (pd.RangeIndex(1990, 2000, 5, name="year"), [["year", "level"], ["1990", "5"], ["1995", "6"]]),
        (pd.Index(["a", "b"]), [["", "level"], ["a", "5"], ["b", "6"]]),
    ]:
        assert rows_of("a.parquet", parquet(frame.set_axis(index))) == expected


def test_shuffled_row_numbers_are_no_input_and_times_make_a_series():
    shuffled = AS_TEXT.sample(frac=1, random_state=0)
    for name, content in {"a.parquet": parquet(shuffled), "a.json": shuffled.to_json().encode()}.items():
        first = data.load(data.Upload(name, content), target="fruit").report()["columns"][0]
        assert first["name"] == "index" and first["role"] != "input"
    days = {str((1_700_000_000 + 86_400 * i) * 1000): i * 7 % 11 + 0.5 for i in range(300)}
    assert (
        data.load(data.Upload("a.json", json.dumps({"level": days}).encode()), target="level").task
        == "forecast"
    )


def test_a_cell_merged_down_holds_for_each_row():
    rows = [["Sales", None], ["shop", "sold"], ["north", 1], [None, 2], ["south", 3], [None, 4]]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ("A1:B1", "A3:A4"):
        book.active.merge_cells(cells)
    page = """<table><tr><td colspan=2>Sales<tr><th>shop<th>sold<tr><td rowspan=2>north<td>1<tr><td>2
        <tr><td><b>sou</b>th<td>3<tr><td><td>4</table>"""
    cell = '<Cell {}><Data ss:Type="String">{}</Data></Cell>'.format
    lines = [
        cell('ss:MergeAcross="1"', "Sales"),
        cell("", "shop") + cell("", "sold"),
        cell('ss:MergeDown="1"', "north") + cell("", 1),
        cell('ss:Index="2"', 2),
        cell("", "south") + cell("", 3),
        cell('ss:Index="2"', 4),
    ]
    xml = f'<?xml version="1.0"?><Table>{"".join(f"<Row>{line}</Row>" for line in lines)}</Table>'
    for content in (saved(book.save), xls(rows, [(0, 0, 0, 1), (2, 3, 0, 0)]), page.encode(), xml.encode()):
        found = [[cell.strip() for cell in row] for row in rows_of("a.xls", content)]
        assert found[0][0] == "Sales" and not any(found[0][1:])
        assert found[2:] == [["north", "1"], ["north", "2"], ["south", "3"], ["", "4"]]
    assert rows_of("a.xlsx", saved(book.save), as_format_1=True)[3] == ["", "2"]


def test_nested_objects_are_columns():
    lines = b'{"id": 1, "home": null}\n{"id": 2, "home": {"town": "Bonn", "at": {"x": 3}}}'
    assert rows_of("a.jsonl", lines) == [["id", "home.town", "home.at.x"], ["1", "", ""], ["2", "Bonn", "3"]]
    assert rows_of("a.jsonl", lines, as_format_1=True)[0] == ["id", "home"]


def test_of_several_lists_the_longest_is_read_and_the_others_named():
    notes = []
    content = json.dumps({"fields": [{"id": "a"}], "records": [{"a": 1}, {"a": 2}]}).encode()
    assert rows_of("a.json", content, notes) == [["a"], ["1"], ["2"]]
    assert notes == ["Read the longest list in 'a.json', 'records', and left out 'fields'."]


@pytest.mark.parametrize("orient", ["index", "columns", "split"])
def test_labels_of_rows_in_json_are_kept(orient):
    frame = pd.DataFrame({"mass": [1, 2], "town": ["x", "y"]}, index=["ann", "bob"])
    expected = [["", "mass", "town"], ["ann", "1", "x"], ["bob", "2", "y"]]
    assert rows_of("a.json", frame.to_json(orient=orient).encode()) == expected


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]},
        {"text": "a long story " * 20, "names": [{"at": 1}, {"at": 2}]},
        {"mass": 1, "town": "Bonn"},
    ],
)
def test_a_lone_record_is_not_taken_apart(record):
    assert list(Text(in_memory("a.json", json.dumps(record, indent=1).encode())).records()) == [(1, record)]


def test_a_pdf_gives_its_pages_and_names_those_without_text():
    text, (warning,) = text_of(pdf("Première page\nsecond line", "", "The end"), "a.pdf")
    assert text == "Première page\nsecond line\n\nThe end\n" and "page 2 of" in warning
    assert text_of(pdf("No copying", password=""), "a.pdf") == ("No copying\n", [])


def test_a_word_document_gives_what_a_reader_sees():
    body = (
        "<w:p><w:r><w:t>one</w:t><w:br/><w:t>two</w:t><w:footnoteReference w:id='1'/></w:r>"
        "<w:del><w:r><w:delText>gone</w:delText></w:r></w:del><w:ins><w:r><w:t>!</w:t></w:r></w:ins></w:p>"
        f"<w:tbl><w:tr><w:tc>{paragraph('a')}</w:tc><w:tc>{paragraph('b')}</w:tc></w:tr></w:tbl>"
    )
    assert text_of(docx(body, paragraph("A note.")), "a.docx") == ("one\ntwo!\na\tb\nA note.\n", [])


def test_documents_make_a_corpus():
    line = "the quick brown fox jumps"
    uploads = [data.Upload("a.pdf", pdf(f"{line}\n" * 9)), data.Upload("b.docx", docx(paragraph(line) * 9))]
    report = data.load(uploads, context=8).report()
    assert (report["task"], report["documents"], report["characters"]) == ("language", 2, 18 * 26)


OFFICE = b"\xd0\xcf\x11\xe0" + bytes(600)


@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("scan.pdf", pdf("", ""), "OCR"),
        ("locked.pdf", pdf("text", password="secret"), "locked with a password"),
        ("cut.pdf", pdf("text")[:300], "cut short"),
        ("page.pdf", b"<!doctype html><html>Sign in", "a web page"),
        ("blank.docx", docx(paragraph(" ")), "holds no text"),
        ("old.doc", OFFICE + "WordDocument".encode("utf-16-le"), r"save it as \.docx"),
        ("locked.xlsx", OFFICE + "EncryptedPackage".encode("utf-16-le"), "locked with a password"),
        ("cut.xls", xls(CELLS)[:2000], "cut short"),
        ("cut.parquet", parquet(FRAME)[:-30], "cut short"),
        ("none.parquet", parquet(FRAME[:0]), "empty|no rows"),
        ("pointer.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("sheet.ods", zipped("content.xml", "<a/>"), r"save it as \.xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_with_the_cure(name, content, cure):
    with pytest.raises(pw.Error, match=cure):
        data.load(data.Upload(name, content))


def test_pictures_in_parquet_are_an_image_set():
    names = ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001")
    uploads = [data.Upload(f"data/{name}.parquet", pictures(12)) for name in names]
    found = data.load(uploads)
    assert (found.classes, len(found.train), len(found.validation)) == (["dark", "light"], 24, 12)
    inputs, targets = found.train.take(np.arange(24))
    assert ((inputs.reshape(24, -1).mean(1) > inputs.mean()) == targets).all()
    with pytest.raises(pw.Error, match="one such column"):
        data.load(data.Upload("a.parquet", parquet({"photo": [b"\x89PNG"], "mask": [b"\x89PNG"]})))


def test_a_damaged_file_is_read_or_refused():
    draw, refused = random.Random(0), 0
    originals = {"a.parquet": parquet(FRAME), "a.xls": xls(CELLS), "a.pdf": pdf("some text\n" * 9)}
    for name, original in originals.items():
        for _ in range(25):
            content = bytearray(original)
            content[draw.randrange(len(content))] = draw.randrange(256)
            try:
                text_of(bytes(content), name) if name == "a.pdf" else rows_of(name, bytes(content))
            except pw.Error:
                refused += 1
    assert 0 < refused < 75


# The first line of each could not be parsed, so the limit must be met before it.
BAD_START = b"a,b\n1,2,3,4\n"
PACKED = {
    "a.csv.gz": lambda: gzip.compress(BAD_START) + gzip.compress(b"1,2\n" * 5_000) * 10,
    "a.zip": lambda: zipped("a.csv", BAD_START + b"1,2\n" * 50_000),
    "a.xlsx": lambda: zipped("xl/workbook.xml", "<" * 200_000),
    "a.parquet": lambda: parquet({"a": pa.array(["long " * 100] * 1000).dictionary_encode()}),
    "plain.parquet": lambda: parquet({"a": ["long " * 100] * 1000}, use_dictionary=False, compression="zstd"),
    "talk.jsonl.gz": lambda: gzip.compress(b'{"prompt": "a", "completion": "b"}\n' * 9 + b"{\n" * 100_000),
    "a.docx": lambda: docx("<" * 200_000),
    "a.pdf": lambda: pdf("a" * 60_000, "b" * 60_000),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_meets_its_limit_before_it_is_parsed(name, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 100_000)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 100_000)
    content = PACKED[name]()
    assert len(content) < 10_000
    with pytest.raises(pw.Error, match="the limit is 100,000"):
        data.load(data.Upload(name, content))


def test_several_zips_keep_their_names():
    def names(**zips):
        uploads = [data.Upload(f"{stem}.zip", zipped(inner, "")) for stem, inner in zips.items()]
        return [file.name for file in open_source(uploads, False)]

    assert names(train="cats/1.png", test="cats/2.png") == ["test/cats/2.png", "train/cats/1.png"]
    assert names(a="cats/1.png", b="dogs/1.png") == ["cats/1.png", "dogs/1.png"]
    assert names(train="cats/1.png") == ["cats/1.png"]


@pytest.mark.parametrize("packing", ["", "gz", "bz2", "xz"])
def test_a_tar_is_read_like_a_zip(packing, monkeypatch):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=f"w:{packing}") as archive:
        for name in ("./set/no/1.txt", "./set/._1.txt", "./set/yes/2.txt"):
            (info := tarfile.TarInfo(name)).size = len(name)
            archive.addfile(info, io.BytesIO(name.encode()))
    upload = data.Upload(f"set.tar.{packing}".rstrip("."), out.getvalue())
    found = {file.name: file.read() for file in open_source(upload, False)}
    assert found == {"set/no/1.txt": b"./set/no/1.txt", "set/yes/2.txt": b"./set/yes/2.txt"}
    assert len(open_source([upload, *(data.Upload(*each) for each in found.items())], False)) == 2
    with pytest.raises(pw.Error, match="cut short"):
        open_source(data.Upload(upload.name, upload.content[: 100 if packing else 1024]), False)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 20)
    with pytest.raises(pw.Error, match="the limit is 20"):
        open_source(upload, False)


def test_columns_of_words_are_a_table_but_verse_is_not():
    words = "".join(f"{'ham' if i % 3 else 'spam'}\tcall me at {i} or so\n" for i in range(30))
    verse = "".join(f"{'row on' if i % 2 else 'sail on'}, for {i} nights and days\n" for i in range(30))
    assert looks_like_table(in_memory("sms", words.encode()), None)
    assert not looks_like_table(in_memory("song", verse.encode()), None)
