"""The records of JSON files and the rows of tables, in one form: a dict from a column's name to its value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..decoding import Text
from ..options import Options
from ..sources import JSON_SUFFIXES, File
from ..tables.cells import Table
from ..tables.reading import read_table


@dataclass(frozen=True)
class Layout:
    """How records become text: a corpus of the column `text`, or with `chat`, conversations.

    `reply` is set where the user named the replies' column, and `text` then holds the prompts.
    """

    chat: bool = False
    text: str | None = None
    reply: str | None = None


def records_of(file: File, options: Options, warnings: list[str]) -> Iterator[tuple[int, Any]]:
    """Each with its line. JSON Lines are streamed, and a record there may also be a text or a list."""
    if file.suffix not in JSON_SUFFIXES:
        table = read_table([file], options)
        yield from rows_of(table)
        warnings += table.warnings
        return
    text = Text(file, options.encoding)
    yield from ((line, _flat(each) if isinstance(each, dict) else each) for line, each in text.records())
    warnings += text.warnings


def rows_of(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    names = table.names
    for line, *cells in zip(table.lines, *table.cells.values(), strict=True):
        yield int(line), dict(zip(names, cells, strict=True))


def folded(record: dict[str, Any]) -> dict[str, Any]:
    return {name.strip().casefold(): value for name, value in record.items()}


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """The field b of an object a is also the column "a.b", as in a table."""
    if dict not in map(type, record.values()):
        return record
    nested = ((name, value) for name, value in record.items() if isinstance(value, dict))
    return record | {f"{name}.{key}": each for name, value in nested for key, each in value.items()}
