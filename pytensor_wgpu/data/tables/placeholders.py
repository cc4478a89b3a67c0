"""Numbers such as -999 that probably stand for a gap. They may be real, so they only get a note."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from ..options import listing, quoted
from .columns import Column
from .numbers import plain

_ROWS = 10_000  # spread over the column
_LOW = re.compile(r"-(9+(\.9+)?|[1-9]00+)")
_HIGH = re.compile(r"9{3,}(\.9+)?|99\.9+")


def placeholder_notes(columns: Iterable[Column]) -> list[str]:
    names: dict[str, list[str]] = {}
    for column in columns:
        if column.type == "number" and (mark := _placeholder(column.values)):
            names.setdefault(mark, []).append(column.name)
    if not names:
        return []
    where = " and ".join(f"{mark} in {listing(some, 3)}" for mark, some in names.items())
    return [
        f"Far from the other values, {where} may mark a gap, but is read as a number. If it is a gap, set "
        f"the option missing to {quoted(','.join(names))}."
    ]


def _placeholder(values: np.ndarray) -> str | None:
    sample = values[:: len(values) // _ROWS or 1]
    distinct, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(distinct) < 6:
        return None
    for end, beside, pattern in ((0, 1, _LOW), (-1, -2, _HIGH)):
        is_apart = 2 * abs(distinct[end] - distinct[beside]) > np.ptp(distinct[1:-1])
        if counts[end] > 2 and is_apart and pattern.fullmatch(mark := plain(float(distinct[end]))):
            return mark
    return None
