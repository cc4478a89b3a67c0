"""How one column becomes a model's inputs, fitted on the training rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from .. import limits
from ..options import listing, quoted
from ..scaling import Scaling
from .columns import Column
from .dates import DAY, format_date
from .numbers import plain

_CYCLES = (DAY, 7 * DAY, 365.2425 * DAY)
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_find_words = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|[^\s!-&(-/:-@\[-`{-~\u2010-\u2027\u3000-\u9fff]+"
).findall


@dataclass(frozen=True)
class Field:
    """A number is standardised. A date is too, and adds its phase in each of some `cycles`.

    A category is one-hot over `labels`, and text marks which of the words in `labels` it has.
    If `spare`, one more input marks a missing number or date, or a missing or rare category.
    A date that keeps close to the date column `since` adds the time between them, scaled by `duration`.
    """

    name: str
    type: str
    example: str
    spare: bool = False
    scaling: Scaling | None = None
    labels: list[str] = field(default_factory=list)
    cycles: list[float] = field(default_factory=list)
    since: str | None = None
    duration: Scaling | None = None

    @classmethod
    def fit(cls, column: Column, rows: np.ndarray, earlier: Sequence[Column] = ()) -> Field:
        """`earlier` are the model's columns before this one."""
        values, gaps = column.values[rows], column.missing[rows]
        known, name, kind = values[~gaps], column.name, column.type
        if kind == "text":
            return cls(name, kind, column.cells[rows[0]][:200], labels=_common_words(column, rows))
        if kind == "category":
            counts = np.bincount(known, minlength=len(column.labels))
            kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), limits.CATEGORIES)]
            labels = [column.labels[code] for code in sorted(kept)]
            example = column.labels[kept[0]] if labels else ""
            return cls(name, kind, example, bool(counts[kept].sum() < len(rows)), labels=labels)
        middle = float(np.sort(known)[len(known) // 2]) if known.size else 0.0
        example = format_date(middle) if kind == "date" else plain(float(f"{middle:.6g}"))
        varied = (
            cycle for cycle in _CYCLES if known.size and np.ptp(known) > cycle and np.ptp(known % cycle)
        )
        cycles = [float(cycle) for cycle in varied] if kind == "date" else []
        fitted = cls(name, kind, example, bool(gaps.any()), Scaling.fit(values[:, None]), cycles=cycles)
        start = next((each for each in reversed(earlier) if each.type == kind == "date"), None)
        if start is None:
            return fitted
        # Beside the spread of the dates themselves, a short duration is too small for a model to find.
        between = values - start.values[rows]
        durations = between[~np.isnan(between)]
        if not (durations.size and 0 < durations.std() < known.std() / 2):
            return fitted
        return replace(fitted, since=start.name, duration=Scaling.fit(between[:, None]))

    @property
    def width(self) -> int:
        return bool(self.scaling) + 2 * len(self.cycles) + bool(self.since) + len(self.labels) + self.spare

    def encode(self, column: Column, out: np.ndarray, start: Column | None = None) -> list[str]:
        """Fills `out`, zeros of shape (rows, width). `start` is the column `since`. Returns warnings."""
        if self.type == "text":
            places = {word: place for place, word in enumerate(self.labels)}
            for row, cell in enumerate(column.cells):
                out[row, [places[word] for word in _find_words(cell.casefold()) if word in places]] = 1
            return []
        if self.type == "category":
            return self._one_hot(column, out)
        assert self.scaling is not None
        out[:, :1] = self.scaling.apply(column.values[:, None])
        for place, cycle in enumerate(self.cycles):
            phase = 2 * np.pi * (column.values % cycle) / cycle
            out[:, 1 + 2 * place : 3 + 2 * place] = np.nan_to_num(np.stack([np.sin(phase), np.cos(phase)], 1))
        if self.duration and start:
            between = column.values - start.values
            out[:, [1 + 2 * len(self.cycles)]] = self.duration.apply(between[:, None])
        if self.spare:
            out[:, -1] = column.missing
        return []

    def _one_hot(self, column: Column, out: np.ndarray) -> list[str]:
        codes = column.recoded(self.labels)
        rows = np.flatnonzero(codes >= 0)
        out[rows, codes[rows]] = 1
        if self.spare:
            out[:, -1] = codes < 0
        strangers = [column.labels[code] for code in np.unique(column.values[codes == -2])]
        if not strangers or len(self.labels) == limits.CATEGORIES:
            return []
        return [f"{quoted(self.name)} has {listing(strangers)}, unseen in training and so taken as missing."]


def _common_words(column: Column, rows: np.ndarray) -> list[str]:
    chosen = np.zeros(len(column.values), bool)
    chosen[rows] = True
    counts: Counter[str] = Counter()
    for cell in compress(column.cells, (chosen & ~column.missing).tolist()):
        counts.update(set(_find_words(cell.casefold())))
    room = min(limits.WORDS, limits.VALUES // 4 // len(chosen))
    ranked = sorted((-count, word) for word, count in counts.items() if count >= 3)
    return [word for _, word in ranked[:room]]
