"""From files to a table: the header's names over the rows of data, without titles, notes and totals."""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from ...errors import ArgumentError
from .. import limits
from ..decoding import Text
from ..options import Options, listing, quoted
from ..sources import JSON_SUFFIXES, File
from .cells import Cells, Table, clean, is_value
from .grids import Row, as_cell, delimited_rows, record_rows, workbook_rows
from .header import find_heading

_BLOCK_CELLS = 2**14
_FOOTER_ROWS = 30
_RULE = re.compile(r"```\w*|[-:]{6,}")  # a code fence, or the line under a Markdown table's header
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|average|mean|gesamt(summe)?|summe|totale|totaal|итого|合计|合計):?",
    re.IGNORECASE,
)


def read_table(files: Sequence[File], options: Options, expected: Sequence[str] = ()) -> Table:
    """Several files with the same columns make one table. `expected` names help to find the header."""
    table, *others = (_read_one(file, options, expected) for file in files)
    for other in others:
        if len(other.cells) != len(table.cells) or not all(map(other.match, table.cells)):
            raise ArgumentError(
                f"{quoted(table.name)} and {quoted(other.name)} have different columns; give just one of them"
            )
        for name, cells in table.cells.items():
            for block in other.cells[other.find(name, "")].blocks():
                cells.extend(block)
    table.lines = np.concatenate([each.lines for each in (table, *others)])
    table.warnings += [warning for other in others for warning in other.warnings]
    return table


def typed_table(rows: Any) -> Table:
    """From one typed row, or a list of them: each maps a column's name to its value."""
    rows = [rows] if isinstance(rows, Mapping) else rows
    if not (isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows)):
        raise ArgumentError(f"a typed row is a dict from column names to values, not {quoted(rows)}")
    cells = {str(name): Cells([as_cell(row.get(name)) for row in rows]) for name in rows[0]}
    return Table("the typed row", cells, np.zeros(len(rows), np.int64))


def _read_one(file: File, options: Options, expected: Sequence[str]) -> Table:
    limits.check(quoted(file.name), file.size, limits.TABLE_BYTES, "bytes")
    file, text = replace(file, limit=limits.TABLE_BYTES), None
    table = Table(file.name, {}, np.zeros(0, np.int64))
    if file.suffix in (".xlsx", ".xlsm") or (b"xl/" in file.head(2048) and file.head(4) == b"PK\x03\x04"):
        rows = workbook_rows(file, options, table.layout, table.warnings)
    elif file.suffix in JSON_SUFFIXES:
        rows = record_rows(text := Text(file, options.encoding))
    else:
        rows = delimited_rows(text := Text(file, options.encoding), options, table.layout)
    rows = (row for row in rows if (joined := "".join(row[1]).strip()) and not _is_rule(joined))
    first = [(line, list(map(clean, cells))) for line, cells in _within_limit(file, islice(rows, 100))]
    if not any(any(cells) for _, cells in first):
        raise ArgumentError(f"{quoted(file.name)} is empty")
    header, body = _heading(table, first, 0 if file.suffix in JSON_SUFFIXES else None, options, expected)
    _fill(table, header, _without_footer(table, len(header), chain(body, rows)))
    if text:
        table.layout["encoding"] = text.encoding_used
        table.warnings += text.warnings
    return table


def _is_rule(joined: str) -> bool:
    return joined[0] in "`-:" and bool(_RULE.fullmatch(joined.replace(" ", "")))


def _within_limit(file: File, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        limits.check(quoted(file.name), len(row[1]), limits.COLUMNS, "columns")
        yield row


def _heading(
    table: Table, first: list[Row], place: int | None, options: Options, expected: Sequence[str]
) -> tuple[list[str], list[Row]]:
    """The header's cells, which may be empty, and the rows of data among the first."""
    data = 1
    if place is None:
        heading = find_heading(first, options.header, expected)
        place, data = heading.header, heading.data
    body = first[data:]
    if not body:
        raise ArgumentError(f"{quoted(table.name)} has a header but no rows of data")
    table.layout["header"] = 0 if place is None else first[place][0]
    if skipped := [line for index, (line, _) in enumerate(first[:data]) if index != place]:
        table.warnings.append(
            f"Left out {_lines(skipped)}, taken for a title or units; see the option header."
        )
    width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    if place is None:
        if options.header is None:
            table.warnings.append(
                "Found no header, so the columns are numbered; the option header names its line."
            )
        return [""] * width, body
    header = first[place][1]
    if _has_row_names(header, [cells for _, cells in body]):
        return ["", *header], body
    return header + [""] * (width - len(header)) * ("sheet" in table.layout), body


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R names the rows in a column that it leaves out of the header. A decimal comma also adds a cell."""
    if not all(len(cells) == len(header) + 1 and cells[-1] for cells in rows):
        return False
    names = [cells[0] for cells in rows]
    return len(set(names)) == len(rows) and (names[0] == "1" or not is_value(names[0]))


def _without_footer(table: Table, width: int, rows: Iterator[Row]) -> Iterator[Row]:
    held: list[Row] = []
    while more := list(islice(rows, 256)):
        held += more
        yield from held[:-_FOOTER_ROWS]
        held = held[-_FOOTER_ROWS:]
    dropped: list[int] = []
    while len(held) > 2 and _is_footer(held[-1][1], held[:-1], width):
        dropped.insert(0, held.pop()[0])
    if dropped:
        table.warnings.append(f"Left out {_lines(dropped)}, taken for totals or a note below the table.")
    yield from held


def _is_footer(cells: list[str], above: list[Row], width: int) -> bool:
    filled = [(column, cell.strip()) for column, cell in enumerate(cells) if cell.strip()]
    column, label = filled[0]
    earlier = [row[column].strip() for _, row in above if column < len(row)]
    if label in earlier or is_value(label):
        return False
    is_note = len(filled) == 1 and width > 1 and (len(cells) == 1 or width > 2 or any(map(is_value, earlier)))
    return is_note or (len(filled) > 1 and bool(_TOTAL.fullmatch(label)))


def _fill(table: Table, header: list[str], rows: Iterator[Row]) -> None:
    width, lines, short = len(header), array("q"), []
    columns = [Cells() for _ in header]
    while block := list(islice(rows, max(64, _BLOCK_CELLS // width))):
        block = [row for row in block if row[1] != header]  # as where files were joined end to end
        for line, cells in block:
            if len(cells) < width:
                short += [line] * ("separator" in table.layout)
                cells += [""] * (width - len(cells))
            elif len(cells) > width:
                _drop_empty_excess(table, line, cells, width)
        lines.extend(line for line, _ in block)
        limits.check(quoted(table.name), len(lines) * width, limits.VALUES, "cells or more")
        for column, cells_ in zip(columns, zip(*(cells for _, cells in block), strict=True), strict=False):
            column.extend(cells_)
    if not lines:
        raise ArgumentError(f"{quoted(table.name)} has a header but no rows of data")
    table.lines = np.array(lines)
    named = [(name, cells) for name, cells in zip(header, columns, strict=True) if name or cells.size]
    for place, (name, column) in enumerate(named, 1):
        name = unique = " ".join(name.split()) or f"column {place}"
        while unique in table.cells:
            unique = f"{name} ({place})" if unique == name else unique + "'"
        table.cells[unique] = column
    if short and (header[-1] or columns[-1].size):
        table.warnings.append(f"There are too few cells on {_lines(short)}; the last ones count as missing.")


def _drop_empty_excess(table: Table, line: int, cells: list[str], width: int) -> None:
    if "".join(cells[width:]).strip():
        if "separator" in table.layout:
            raise ArgumentError(
                f"line {line} of {quoted(table.name)} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes round a cell that holds {table.layout['separator']!r}, or set the option "
                "separator or header."
            )
        table.warnings += [f"Left out cells to the right of the table, on line {line}."] * (
            len(table.warnings) < 9
        )
    del cells[width:]


def _lines(numbers: list[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} " + listing(numbers).replace("'", "")
