"""Encodes a table's columns as a model's inputs. New tables are checked against the training table."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any
from warnings import warn

import numpy as np

from ...errors import ArgumentError
from ...models.pretrained import Description
from .. import limits
from ..dataset import Examples
from ..named_splits import TEST, VALIDATION, NoLabels
from ..options import Options, listing, numbered, quoted
from ..preprocessor import Encoded, Scaling, Supervised, Targets
from ..sources import File
from ..tokenizers import Tokenizer, WordPieceTokenizer
from . import encoded_text
from .cells import Profile, Rows, Table
from .columns import Column, ColumnReader
from .dates import DAY, format_date
from .numbers import plain
from .ranges import convert, refuse_shares, warn_of_empty, warn_of_far_values
from .reading import parts_of, read_table, typed_table

_CYCLES = (DAY, 7 * DAY, 365.2425 * DAY)
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s!-&(-/:-@\[-`{-~\u2010-\u2027\u3000-\u9fff]+")
_find_words = WORD.findall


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
    def fit(
        cls, column: Column, rows: np.ndarray, earlier: Sequence[Column] = (), words: bool = True
    ) -> Field:
        """`earlier` are the model's columns before this one. Without `words`, text is left to an encoder."""
        values, gaps = column.values[rows], column.missing[rows]
        known, name, kind = values[~gaps], column.name, column.type
        if kind == "text":
            return cls(
                name, kind, column.cells[rows[0]][:200], labels=_common_words(column, rows) if words else []
            )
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


def columns_of(
    table: Table, options: Options, habits: Options, types: dict[str, str], are_targets: bool = False
) -> list[Column]:
    """The columns that a model was trained with, in the types and units that they had then."""
    table.require(list(types))
    reader = ColumnReader(table, options, habits)
    columns = [reader.read(table.find(name, ""), kind, are_targets) for name, kind in types.items()]
    for column in columns:
        if (trained := reader.trained.get(column.name)) and column.type in ("number", "date"):
            if column.type == "number":
                if not (column.facts.get("unit") or reader.named_unit(column.name)):
                    refuse_shares(table, column, trained)
                convert(table, column, trained)
            warn_of_far_values(table, column, trained)
    if not are_targets:
        warn_of_empty(table, columns)
    return columns


def encode_targets(targets: Targets, columns: Sequence[Column]) -> np.ndarray:
    if targets.scaling:
        return targets.scaling.apply(np.stack([column.values for column in columns], 1))
    assert targets.classes is not None
    codes = columns[0].recoded(targets.classes)
    if strangers := [columns[0].labels[code] for code in np.unique(columns[0].values[codes == -2])]:
        raise ArgumentError(
            f"the target {quoted(columns[0].name)} has {listing(strangers)}, but the model knows only the "
            f"classes {listing(targets.classes, 12)}"
        )
    return codes


def labelled_rows(table: Table, targets: Sequence[Column]) -> np.ndarray:
    rows = np.flatnonzero(~np.any([column.missing for column in targets], axis=0))
    names = listing(column.name for column in targets)
    if not rows.size:
        raise NoLabels(f"no row of {quoted(table.name)} has a value for the target {names}")
    if lacking := len(table) - len(rows):
        table.warnings.append(f"Left out {lacking:,} row{'s' * (lacking > 1)} with no value for {names}.")
    return rows


@dataclass(frozen=True)
class Tabular(Supervised):
    """Data whose examples are rows. `habits` holds the training file's decimal mark and date order."""

    predicted_at_once = 1024  # a row is cheap

    habits: Options
    profile: Profile | None = field(default=None, kw_only=True)

    def input_types(self) -> dict[str, str]:
        return {each["name"]: each["type"] for each in self.fields()}

    @abstractmethod
    def encode_columns(self, columns: Sequence[Column], warnings: list[str]) -> np.ndarray:
        """`columns` are in the order of `fields`."""

    def encode(self, value: Any, on_warning: Callable[[str], Any] = warn) -> np.ndarray:
        inputs = self._inputs(table := typed_table(value, self.profile), Options())
        for warning in table.warnings:
            on_warning(warning)
        return inputs

    def _inputs(self, table: Table, options: Options) -> np.ndarray:
        return self.encode_columns(
            columns_of(table, options, self.habits, self.input_types()), table.warnings
        )

    def _table(self, files: list[File], options: Options, every_row: bool = False) -> Table:
        return read_table(files, options, list(self.input_types()), profile=self.profile, every_row=every_row)

    def read_files(self, files: list[File], options: Options) -> Encoded:
        table = self._table(files, options, every_row=True)
        inputs = self._inputs(table, options)
        keys: dict[str, list[Any]] = {}
        if len(table.files) > 1:
            keys["file"] = [name for name, count in table.files for _ in range(count)]
        keys["row"] = [row for _, count in table.files for row in range(1, count + 1)]
        empty, targets = np.ones(len(table), bool), set(map(table.match, self.targets.names))
        for own, cells in table.cells.items():
            if cells.size or own not in targets:  # the predictions take the place of an empty one
                name = own
                while name in keys or (name != own and name in table.cells):
                    name += "_in_file"
                keys[name] = list(cells)
                if empty.any():
                    empty &= ~np.fromiter(map(bool, keys[name]), bool)
        unread = np.flatnonzero(empty).tolist()
        if unread:
            rows = numbered("row", [keys["row"][place] for place in unread])
            table.warnings.append(f"There is no prediction for the empty {rows}.")
        return Encoded(inputs, keys, list(dict.fromkeys(table.warnings)), unread)

    def read_examples(self, files: list[File], options: Options, warnings: list[str]) -> Examples:
        table = self._table(files, options)
        parts = parts_of(table, options, [*self.input_types(), *self.targets.names])
        examples = self.table_examples(table, options, parts)
        warnings += table.warnings
        return examples

    def table_examples(
        self, table: Table, options: Options, parts: tuple[str, np.ndarray] | None = None
    ) -> Examples:
        """If a column gives the `parts`, only the test rows count, or else the validation rows."""
        if all(map(table.match, self.input_types())) and not any(map(table.match, self.targets.names)):
            raise NoLabels(
                f"{quoted(table.name)} lacks the column {listing(self.targets.names)}, so it has no labels "
                f"to score; `predict` needs none. It has {listing(table.cells, 12)}."
            )
        table.require([*self.input_types(), *self.targets.names])
        types = dict.fromkeys(self.targets.names, "number" if self.classes is None else "category")
        targets = columns_of(table, options, self.habits, types, are_targets=True)
        rows = labelled_rows(table, targets)
        for part in (TEST, VALIDATION):
            if parts and (some := rows[parts[1][rows] == part]).size:
                rows = some
                table.warnings.append(
                    f"Took only the {part} rows, going by {quoted(parts[0])}. To take all, set the option "
                    "split to random."
                )
                break
        inputs = self._inputs(table, options)[rows]
        return Examples(inputs, encode_targets(self.targets, targets)[rows], rows=self.text_rows(table, rows))

    def text_rows(self, table: Table, rows: np.ndarray) -> Rows | None:
        """The input cells of these rows, if one is a text. Its words cannot be told from the inputs."""
        types = self.input_types()
        if "text" not in types.values():
            return None
        return Rows({name: table.cells[table.find(name, "")] for name in types}, rows)


@dataclass(frozen=True)
class TablePreprocessor(Tabular):
    """With an `encoder`, the text columns become the ids of `wordpiece`, after the other columns' inputs."""

    kind = "table"

    inputs: list[Field]
    encoder: Description | None = None
    wordpiece: Tokenizer | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.encoder or self.wordpiece:
            encoded_text.check_fit(self.encoder, self.tokenizer, len(self.text_columns), self.width)

    @property
    def tokenizer(self) -> WordPieceTokenizer | None:
        return self.wordpiece if isinstance(self.wordpiece, WordPieceTokenizer) else None

    @property
    def predicted_at_once(self) -> int:  # type: ignore[override]
        return 1 if self.encoder else Tabular.predicted_at_once

    @property
    def text_columns(self) -> list[str]:
        return [each.name for each in self.inputs if each.type == "text"]

    @property
    def width(self) -> int:
        """Of a row, without an encoder's ids."""
        return sum(each.width for each in self.inputs)

    def example_inputs(self, count: int, shape: Sequence[int]) -> np.ndarray:
        return np.zeros((count, *shape), np.int32 if self.encoder and not self.width else np.float32)

    def fields(self) -> list[dict[str, Any]]:
        return [
            {"name": each.name, "type": each.type, "example": each.example}
            | ({"choices": each.labels} if each.type == "category" else {})
            for each in self.inputs
        ]

    def export_input(self, graph: Any) -> str | list[str]:
        if not self.encoder:
            return graph.table(self.inputs)
        return [graph.ids(self.text_columns), *([graph.table(self.inputs)] if self.width else [])]

    def encode_columns(self, columns: Sequence[Column], warnings: list[str]) -> np.ndarray:
        rows, width, start = len(columns[0].values), self.width, 0
        advice = "Use fewer rows, or set some columns to 'ignore' in the option types."
        limits.check("the encoded table", rows * width, limits.VALUES, "values", advice, "types")
        out = np.zeros((rows, width), np.float32)
        named = {each.name: column for each, column in zip(self.inputs, columns, strict=True)}
        for each in self.inputs:
            since = None if each.since is None else named.get(each.since)
            if not (self.encoder and each.type == "text"):
                warnings += each.encode(named[each.name], out[:, start : start + each.width], since)
            start += each.width
        if self.tokenizer is None:
            return out
        return encoded_text.with_ids(
            out, [named[name] for name in self.text_columns], self.tokenizer, warnings
        )
