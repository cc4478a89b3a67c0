"""Encodes new tables and typed rows as the training table was."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ArgumentError
from .. import limits
from ..options import Options, listing, quoted
from ..preprocessor import Encoded, Supervised
from ..scaling import Targets
from ..sources import File
from ..splits import Examples
from .categories import recode
from .cells import Table
from .columns import Column, ColumnReader
from .fields import Field
from .reading import read_table, typed_table
from .roles import is_named_as_id


def columns_of(table: Table, options: Options, habits: Options, types: dict[str, str]) -> list[Column]:
    """The columns that a model was trained with, read as the types that they had then."""
    table.require(list(types))
    reader = ColumnReader(table, options, habits)
    return [reader.read(table.find(name, ""), kind) for name, kind in types.items()]


def encode_targets(targets: Targets, columns: Sequence[Column]) -> np.ndarray:
    if targets.scaling:
        return targets.scaling.apply(np.stack([column.values for column in columns], 1))
    assert targets.classes is not None
    codes = recode(columns[0].values, columns[0].labels, targets.classes)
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
        raise ArgumentError(f"no row of {quoted(table.name)} has a value for the target {names}")
    if lacking := len(table) - len(rows):
        table.warnings.append(f"Left out {lacking:,} row{'s' * (lacking > 1)} with no value for {names}.")
    return rows


@dataclass(frozen=True)
class Tabular(Supervised):
    """Data whose examples are rows. `habits` holds the training file's decimal mark and date order."""

    habits: Options

    def input_types(self) -> dict[str, str]:
        return {each["name"]: each["type"] for each in self.fields()}

    @abstractmethod
    def encode_columns(self, columns: Sequence[Column], warnings: list[str]) -> np.ndarray:
        """`columns` are in the order of `fields`."""

    def encode(self, value: Any) -> np.ndarray:
        return self._inputs(typed_table(value), Options())

    def _inputs(self, table: Table, options: Options) -> np.ndarray:
        return self.encode_columns(
            columns_of(table, options, self.habits, self.input_types()), table.warnings
        )

    def _read(self, files: list[File], options: Options) -> Encoded:
        table = read_table(files, options, list(self.input_types()))
        inputs = self._inputs(table, options)
        keys: dict[str, list[Any]] = {"row": list(range(1, len(table) + 1))}
        used = set(map(table.match, [*self.input_types(), *self.targets.names]))
        for name in filter(is_named_as_id, table.names):  # so that predictions can be joined to their rows
            if name not in used:
                keys.setdefault(name, list(table.cells[name]))
        return Encoded(inputs, keys, table.warnings)

    def _examples(self, files: list[File], options: Options, warnings: list[str]) -> Examples:
        table = read_table(files, options, list(self.input_types()))
        examples = self.table_examples(table, options)
        warnings += table.warnings
        return examples

    def table_examples(self, table: Table, options: Options) -> Examples:
        table.require([*self.input_types(), *self.targets.names])
        reader, kind = (
            ColumnReader(table, options, self.habits),
            "number" if self.classes is None else "category",
        )
        targets = [reader.read(table.find(name, ""), kind, is_target=True) for name in self.targets.names]
        rows = labelled_rows(table, targets)
        return Examples(self._inputs(table, options)[rows], encode_targets(self.targets, targets)[rows])


@dataclass(frozen=True)
class TablePreprocessor(Tabular):
    kind = "table"

    inputs: list[Field]

    def fields(self) -> list[dict[str, Any]]:
        return [
            {"name": each.name, "type": each.type, "example": each.example}
            | ({"choices": each.labels} if each.type == "category" else {})
            for each in self.inputs
        ]

    def encode_columns(self, columns: Sequence[Column], warnings: list[str]) -> np.ndarray:
        rows, width, start = len(columns[0].values), sum(each.width for each in self.inputs), 0
        advice = "Use fewer rows, or set some columns to 'ignore' in the option types."
        limits.check("the encoded table", rows * width, limits.VALUES, "values", advice)
        out = np.zeros((rows, width), np.float32)
        for field, column in zip(self.inputs, columns, strict=True):
            warnings += field.encode(column, out[:, start : start + field.width])
            start += field.width
        return out
