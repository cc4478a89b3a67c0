"""From a file's bytes to text, in chunks, whatever its encoding and line ends."""

from __future__ import annotations

import codecs
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from ..errors import ArgumentError
from .options import quoted
from .sources import File

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SIGNATURES = {
    b"%PDF-": "a PDF; save its text as .txt",
    b"{\\rtf": "rich text; save it as plain .txt",
    b"\xd0\xcf\x11\xe0": "an old or password-locked Office file; save it as .xlsx or .csv",
    b"PAR1\x15": "a Parquet file; save it as .csv",
    b"PK\x03\x04": "a zipped document; save it as .xlsx, .csv or .txt, or name an archive .zip",
    b"\x1f\x8b": "packed with gzip; end its name with .gz",
}
_WINDOWS = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]
_LONGEST_CARRY = 2**20


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(_WINDOWS[byte] for byte in error.object[error.start : error.end]), error.end


codecs.register_error("pytensor_wgpu.cp1252", _as_windows)


class Text:
    """A text file. It is read with "\\n" for every line end, and with its accents composed."""

    def __init__(self, file: File, encoding: str | None = None) -> None:
        self.file = file
        self.encoding = _known(encoding) if encoding else _detected(file)
        self._guessed = encoding is None
        self._fell_back = False

    @property
    def warnings(self) -> list[str]:
        """Complete once the file has been read."""
        advice = "was read as Windows-1252. If its accents look wrong, set the option encoding."
        return [f"What is not UTF-8 in {quoted(self.file.name)} {advice}"] if self._fell_back else []

    def chunks(self, size: int = 2**20) -> Iterator[str]:
        """Pieces that end where a word does, so that they tokenise as the whole would."""
        newlines, carry, first = io.IncrementalNewlineDecoder(None, translate=True), "", True
        for piece in self._decoded(size):
            text = carry + newlines.decode(piece.removeprefix("\ufeff") if first else piece)
            first, cut = False, _last_word_end(text)
            cut = len(text) if len(text) - cut > _LONGEST_CARRY else cut
            if cut:
                yield unicodedata.normalize("NFC", text[:cut])
            carry = text[cut:]
        if carry := carry + newlines.decode("", final=True):
            yield unicodedata.normalize("NFC", carry)

    def lines(self) -> Iterator[str]:
        """Without their line ends."""
        begun: list[str] = []
        for chunk in self.chunks():
            *whole, rest = chunk.split("\n")
            if whole:
                whole[0], begun = "".join([*begun, whole[0]]), []
                yield from whole
            begun.append(rest)
        if last := "".join(begun):
            yield last

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each record of JSON Lines with its line number, or each item of a JSON array with its place."""
        lines = enumerate(self.lines(), 1)
        for count, (number, line) in enumerate(each for each in lines if _has_record(each[1])):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                if count or line.strip()[0] not in "[{":
                    record = self._parsed(line, number)
                else:  # one document over many lines
                    record = self._parsed("\n".join([line, *(rest for _, rest in lines)]), number)
            # A list of messages is one conversation; any other list holds the records themselves.
            is_array = isinstance(record, list) and not (record and _is_message(record[0]))
            yield from enumerate(record, 1) if is_array else [(number, record)]

    def _parsed(self, text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            line = first_line + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "it is nested too deeply or holds too long a number")
            raise ArgumentError(
                f"line {line} of {quoted(self.file.name)} is not valid JSON: {cause}"
            ) from None

    def _decoded(self, size: int) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        for chunk in self.file.chunks(size):
            yield self._decode(decoder, chunk)
        yield self._decode(decoder, b"")

    def _decode(self, decoder: codecs.IncrementalDecoder, chunk: bytes) -> str:
        try:
            return decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            name = quoted(self.file.name)
            if not (self._guessed and self.encoding == "utf-8"):
                raise ArgumentError(
                    f"{name} is not {self.encoding} ({error}); set the option encoding"
                ) from None
        # Western text has its accented letters in ones and twos; other scripts have long runs of them.
        strays = chunk.decode("utf-8", "surrogateescape")
        in_runs = sum(map(len, re.findall("[\udc80-\udcff]{3,}", strays)))
        if in_runs > max(5, len(re.findall("[\udc80-\udcff]", strays)) / 3):
            raise ArgumentError(
                f"{name} is neither UTF-8 nor Windows-1252. Save it as UTF-8, or set the option encoding "
                "(cp1251 for Cyrillic, gb18030 for Chinese, cp932 for Japanese, cp949 for Korean)."
            )
        self._fell_back, decoder.errors = True, "pytensor_wgpu.cp1252"
        return decoder.decode(chunk, final=not chunk)

    @property
    def encoding_used(self) -> str:
        return "windows-1252" if self._fell_back else self.encoding


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ({"role", "content"} <= set(value) or {"from", "value"} <= set(value))


def _has_record(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(("```", "#", "//"))


def _last_word_end(text: str) -> int:
    return len(text[: max(text.rfind(" "), text.rfind("\n"), 0)].rstrip())


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)  # refuses codecs that are not for text, such as zlib
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise ArgumentError(f"there is no encoding {quoted(encoding)}; try utf-8, utf-16 or cp1252") from None


def _detected(file: File) -> str:
    head = file.head()
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    for signature, what in _SIGNATURES.items():
        if head.startswith(signature):
            raise ArgumentError(f"{quoted(file.name)} is {what}")
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 8, 10 * min(even, odd)):
        encoding = "utf-16-be" if even > odd else "utf-16-le"
        if not _is_binary(head.decode(encoding, "ignore")):
            return encoding
    if _is_binary(head.decode("latin-1")):
        raise ArgumentError(
            f"{quoted(file.name)} is not text, nor a kind of data that can be read. Those are: tables "
            "(csv, tsv, xlsx), text (txt, md, jsonl) and images (png, jpg, IDX, npz), "
            "or a folder or zip of them."
        )
    return "utf-8"


def _is_binary(text: str) -> bool:
    return len(re.findall("[\0-\x08\x0e-\x19]", text)) > 2 + len(text) / 50
