"""The documents in files of plain text, JSON Lines or tables, as a stream that can be read again."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...errors import ArgumentError
from ..decoding import Text
from ..options import Options, listing, quoted
from ..sources import JSON_SUFFIXES, TABLE_SUFFIXES, File
from ..tables.reading import read_table

_USUAL_FIELDS = ("text", "content", "body", "story", "document")


def tidy(text: str) -> str:
    """As a file's text is read."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


@dataclass
class Documents:
    """Iterating gives pieces of text, with None between two documents."""

    files: list[File]
    options: Options
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str | None]:
        self.warnings, begun = [], False
        for file in self.files:
            for document in self._documents(file):
                for place, piece in enumerate(filter(None, document)):
                    if begun and not place:
                        yield None
                    begun = True
                    yield piece

    def _documents(self, file: File) -> Iterator[Iterable[str]]:
        if file.suffix in TABLE_SUFFIXES or (self.options.text and file.suffix not in JSON_SUFFIXES):
            table = read_table([file], self.options)
            wordiest = max(table.names, key=lambda name: table.cells[name].size)
            cells = table.cells[table.find(self.options.text or wordiest, "the option text")]
            yield from ([cell] for block in cells.blocks() for cell in block)
            self.warnings += table.warnings
            return
        text = Text(file, self.options.encoding)
        if file.suffix in JSON_SUFFIXES:
            yield from ([tidy(each)] for each in self._field_of(text))
        else:
            yield text.chunks()
        self.warnings += text.warnings

    def _field_of(self, text: Text) -> Iterator[str]:
        name, skipped, found = self.options.text, [], False
        for line, record in text.records():
            if isinstance(record, dict):
                name = name or _likeliest_field(record)
                fields = {str(key).strip().casefold(): value for key, value in record.items()}
                record = record.get(name, fields.get(str(name).casefold()))
            if isinstance(record, str):
                found = True
                yield record
            else:
                skipped.append(line)
        where = f"{quoted(text.file.name)}" + (f" under {quoted(name)}" if name else "")
        if skipped and not found:
            raise ArgumentError(
                f"there is no text in {where}. Name its field with the option text, or give a target "
                "to read the records as a table."
            )
        if skipped:
            self.warnings.append(
                f"Left out {len(skipped):,} records of {where} with no text: {listing(skipped)}."
            )


def _likeliest_field(record: dict[str, Any]) -> str | None:
    texts = {name: value for name, value in record.items() if isinstance(value, str)}
    usual = (name for name in record if name.strip().casefold() in _USUAL_FIELDS)
    return next(usual, None) or max(texts, key=lambda name: len(texts[name]), default=None)
