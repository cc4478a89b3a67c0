"""The rows of a delimited file, a workbook or JSON records, before anything is known about them."""

from __future__ import annotations

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, time
from itertools import chain, islice
from typing import Any

from ...errors import ArgumentError, Error, FileError
from .. import limits
from ..decoding import Text
from ..options import Options, listing, quoted, suggestion
from ..sources import JSON_SUFFIXES, File, open_zip
from .cells import is_value, name_key

Row = tuple[int, list[str]]  # a line number, and cells

_SEPARATORS = "\t;|,"  # of equally good ones the first wins, since commas also occur within numbers
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SAMPLE_LINES = 300
_END = "\x03\x04\x03"  # read after the last line: an open quote would swallow it


def file_rows(file: File, options: Options, layout: dict[str, Any], notes: list[str]) -> Iterator[Row]:
    """The rows of a table in any format. `layout` and `notes` are complete once all have been read.

    Where the format itself names the columns, as JSON does, the names come first, as line 0.
    """
    limits.check(quoted(file.name), file.size, limits.TABLE_BYTES, "bytes")
    file = replace(file, limit=limits.TABLE_BYTES)
    if file.suffix in (".xlsx", ".xlsm") or (b"xl/" in file.head(2048) and file.head(4) == b"PK\x03\x04"):
        return workbook_rows(file, options, layout, notes)
    text = Text(file, options.encoding)
    rows = record_rows(text) if file.suffix in JSON_SUFFIXES else delimited_rows(text, options, layout)
    return chain(rows, _note_encoding(text, layout, notes))


def _note_encoding(text: Text, layout: dict[str, Any], notes: list[str]) -> Iterator[Row]:
    layout["encoding"] = text.encoding_used
    notes += text.warnings
    yield from ()


def delimited_rows(text: Text, options: Options, layout: dict[str, Any]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.TABLE_BYTES))
    lines = text.lines()
    sample = list(islice(lines, _SAMPLE_LINES))
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?[\s,;]*', sample[0], re.IGNORECASE)):
        separator, sample[0] = separator or hint[1], ""
    separator = separator or sniff_separator(sample)
    if len(separator) != 1 or separator in '"\n\r':
        raise ArgumentError(
            f"the option separator must be one character, 'tab' or 'space', not {separator!r}"
        )
    layout["separator"] = separator
    quoting = not _has_stray_quotes(sample, separator)
    reader, line = _reader(chain(sample, lines, [_END]), separator, quoting), 1
    for cells in reader:
        if cells and _END in cells[-1]:
            if cells == [_END]:
                return
            raise ArgumentError(f"a quote opens on line {line} of {quoted(text.file.name)} and never closes")
        yield line, cells
        line = reader.line_num + 1


def _reader(lines: Iterable[str], separator: str, quoting: bool = True, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    mode: Any = csv.QUOTE_MINIMAL if quoting or separator == " " else csv.QUOTE_NONE
    whole = (line + "\n" for line in lines)
    return csv.reader(whole, delimiter=separator, skipinitialspace=True, quoting=mode, strict=strict)


def _has_stray_quotes(sample: list[str], separator: str) -> bool:
    """Tab-separated files are often written with no quoting, and a cell may then begin with a quote."""
    if separator != "\t" or len({line.count("\t") for line in sample if line}) != 1:
        return False
    try:
        return sum(1 for _ in _reader(sample, separator, strict=True)) != len(sample)
    except csv.Error:
        return True


def _regularity(sample: list[str], separator: str) -> tuple[float, list[list[str]]]:
    """The share of rows that have the commonest number of cells, if that is more than one; and those rows."""
    rows = [row for row in _reader(sample, separator) if "".join(row).strip()]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0, []
    width = max(widths, key=lambda each: (widths[each], each))
    return widths[width] / len(rows), [row for row in rows if len(row) == width]


def sniff_separator(sample: list[str]) -> str:
    filled = [line.strip() for line in sample if line.strip()]
    if filled and "," not in filled[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", each) for each in filled[1:]):
        return "\t" if "\t" in filled[0] or (len(filled) > 1 and ";" not in filled[0]) else ";"
    shares = {separator: _regularity(sample, separator)[0] for separator in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    if shares[best] < 0.3:
        share, rows = _regularity(sample, " ")
        numeric = rows and sum(map(is_value, rows[-1])) * 2 >= len(rows[-1])
        if share == 1 and numeric and not is_value(" ".join(rows[-1])):
            return " "
    return best if shares[best] else ","


def looks_like_table(file: File, encoding: str | None) -> bool:
    """For a file whose name does not say: has it regular columns, with numbers or dates in one?"""
    sample = next(Text(file, encoding).chunks(2**16), "").split("\n")[:_SAMPLE_LINES]
    share, rows = _regularity(sample, sniff_separator(sample))
    columns = zip(*rows[1:50], strict=True)
    return (
        share >= 0.9 and len(rows) > 3 and any(sum(map(is_value, each)) > 0.8 * len(each) for each in columns)
    )


def workbook_rows(file: File, options: Options, layout: dict[str, Any], notes: list[str]) -> Iterator[Row]:
    import openpyxl  # slow to import, and seldom needed

    open_zip(file)
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # about styles and extensions, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
        sheet = _choose_sheet(book.worksheets, options.sheet, notes)
        layout["sheet"] = sheet.title
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            limits.check(f"the sheet {quoted(sheet.title)}", number, limits.SHEET_ROWS, "rows or more")
            yield number, [as_cell(value) for value in row]
    except Error:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part of the file provokes
        raise FileError(f"cannot read {quoted(file.name)} as a workbook: {error!r}") from None


def _choose_sheet(sheets: list[Any], wanted: str | None, notes: list[str]) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # programs other than Excel state them wrongly
    if wanted is not None:
        titles = [sheet.title for sheet in sheets]
        named = [sheet for sheet in sheets if name_key(sheet.title) == name_key(wanted)]
        if not named:
            raise ArgumentError(f"there is no sheet {quoted(wanted)}. {suggestion(wanted, titles)}")
        return sheets[titles.index(wanted)] if wanted in titles else named[0]

    def fullness(sheet: Any) -> tuple[bool, int]:
        filled = sum(value is not None for row in islice(sheet.values, 200) for value in row)
        return bool(filled) and sheet.sheet_state == "visible", filled

    scores = {sheet: fullness(sheet) for sheet in sheets}
    best = max(sheets, key=scores.__getitem__)
    if others := [sheet.title for sheet in sheets if sheet is not best and scores[sheet][1]]:
        notes.append(
            f"Read the fullest sheet, {quoted(best.title)}; the option sheet picks {listing(others)}."
        )
    return best


def record_rows(text: Text) -> Iterator[Row]:
    names: dict[str, None] = {}
    for line, record in text.records():
        if not isinstance(record, dict):
            raise ArgumentError(
                f"record {line} of {quoted(text.file.name)} is not an object with named fields"
            )
        names |= dict.fromkeys(record)
        limits.check(quoted(text.file.name), len(names), limits.COLUMNS, "fields or more")
    yield 0, list(names)
    for line, record in text.records():
        yield line, [as_cell(record.get(name)) for name in names]


def as_cell(value: Any) -> str:
    """A typed value, spelled so that it has one reading."""
    if isinstance(value, float):
        text = repr(float(value))
        return text + "0" * (text[-4:-3] == "." and "e" not in text)  # 1.234 might be taken for 1234
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value).encode(errors="replace").decode()
