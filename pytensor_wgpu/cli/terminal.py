"""All that the commands print goes through here, so that no file or name can drive the terminal."""

from __future__ import annotations

import io
import json
import math
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TextIO

from ..training.reporting import amount

# Control characters but the line feed and the tab; marks that reorder text; halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

MAX_ROWS = 20


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def for_shell(word: str) -> str:
    """Quotes a word as a user would type it. cmd.exe knows no single quotes."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def redirect_as_utf8() -> None:
    """Switches redirected output to UTF-8. Windows gives files and pipes a legacy encoding."""
    stream = sys.stdout
    if isinstance(stream, io.TextIOWrapper) and not (stream.isatty() or os.environ.get("PYTHONIOENCODING")):
        stream.reconfigure(encoding="utf-8")


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def say(notice: str) -> None:
    """Prints to standard error, and ignores it if that is closed or full."""
    with suppress(OSError):
        _write(sys.stderr, notice + "\n")


class StatusText:
    """Shows a passing text after the cursor, and leaves the cursor and all earlier output where they are."""

    def __init__(self) -> None:
        self._terminal, self._width = sys.stderr, 0  # a script may later replace it with a log

    def __call__(self, text: str) -> None:
        padded, self._width = text.ljust(self._width), len(text)
        with suppress(OSError, ValueError):
            self._terminal.write(padded + "\b" * len(padded))
            self._terminal.flush()


def show(text: str, end: str = "\n") -> None:
    _write(sys.stdout, text + end)


def show_json(record: dict[str, Any]) -> None:
    show(json.dumps(_strict(record), indent=2))


def _strict(value: Any) -> Any:
    """Replaces NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def aligned(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """A row to a line, in columns."""
    cells = [[printable(str(cell)).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def breakdown(scores: Mapping[str, Any], prefix: str = "", baseline: Mapping[str, Any] | None = None) -> str:
    """A table of scores by class or by target; empty if there is neither."""
    if records := scores.get(prefix + "by_class"):
        return _by_class(records)
    if records := scores.get(prefix + "by_target"):
        return _by_target(records, (baseline or {}).get("by_target"))
    return ""


def _by_class(records: list[dict[str, Any]]) -> str:
    def share(value: float | None) -> str:
        return "–" if value is None else f"{value:.1%}"

    shown, footnote = records, ""
    if len(records) > MAX_ROWS:
        present = [each for each in records if each["count"]]
        shown = sorted(present, key=lambda each: (each["recall"], -each["count"]))[:MAX_ROWS]
        footnote = f"\nThese {len(shown)} of {len(records):,} classes have the lowest recall. --json has all."
    rows = [[x["class"][:40], f"{x['count']:,}", share(x["precision"]), share(x["recall"])] for x in shown]
    return aligned([["class", "examples", "precision", "recall"], *rows]) + footnote


def _by_target(records: list[dict[str, Any]], baseline: list[dict[str, Any]] | None) -> str:
    def errors(record: dict[str, Any]) -> list[str]:
        return [amount(record[name], record.get("unit")) for name in ("mae", "rmse")]

    rows = [["target", "MAE", "RMSE", *(["baseline MAE", "baseline RMSE"] if baseline else [])]]
    for place, each in enumerate(records[:MAX_ROWS]):
        rows.append([each["target"][:40], *errors(each), *(errors(baseline[place]) if baseline else [])])
    more = len(records) - MAX_ROWS
    return aligned(rows) + f"\nAnd {more:,} more. --json has all." * (more > 0)


def encoder_tip(details: dict[str, Any]) -> str:
    """The flag for the encoder that the reader suggests, if it does."""
    if name := details.get("suggested_encoder"):
        return f"tip: for English text, a pretrained encoder often scores better: train with --init {name}"
    return ""
