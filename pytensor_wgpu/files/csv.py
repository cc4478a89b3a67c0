"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
# As people write one: -1.5e3, -1 234,50 €, -$5, -3 °C, +2%. Also a dash for a gap. None of them can run.
_DIGITS = r"[.,]?\d[\d.,' \xa0\u202f]*([eE][+-]?\d+ ?)?"
_NUMBER = re.compile(rf" *[+-]([$€£¥]? ?{_DIGITS}[%‰$€£¥°]?[^\W\d_]{{0,8}}|-*) *")


def as_csv(columns: Mapping[str, Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return repr(float(f"{value:.9g}"))  # all that float32 knows
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value
