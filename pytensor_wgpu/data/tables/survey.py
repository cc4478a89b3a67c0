"""A table with its columns typed and its target chosen: what tables and time series both start from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...errors import ArgumentError
from ..named_splits import TRAIN, split_column
from ..options import OptionError, Options, quoted
from .cells import Table
from .checks import convert, profile_of
from .columns import Column, ColumnReader
from .profiles import Profile
from .roles import default_target, holds_flags, holds_padding, is_id


class Survey:
    """`unused` gives the reason for each column that is left out. `to_predict` names files without labels."""

    def __init__(self, table: Table, options: Options, habits: Options) -> None:
        self.table, self.reader = table, ColumnReader(table, options, habits)
        self.types = {
            table.find(name, "the option types"): kind for name, kind in (options.types or {}).items()
        }
        self.unused = {
            name: "the option types says so" for name, kind in self.types.items() if kind == "ignore"
        }
        self.target_names = _target_names(table, options.target)
        for name in set(self.target_names) & set(self.unused):
            raise ArgumentError(f"{quoted(name)} is the target, so the option types cannot ignore it")
        self.columns = {
            name: self.reader.read(name, self.types.get(name), name in self.target_names)
            for name in table.names
            if name not in self.unused
        }
        for name, column in self.columns.items():
            if column.type == "number" and name in self.reader.trained:
                convert(table, column, self.reader.trained[name])
        self._numbered_classes: dict[str, Column] = {}  # reported as the numbers that the file has
        self.to_predict: list[str] = []
        self.target_reason = "named in the options"
        for name, column in self.columns.items():
            is_named = name in self.types or name in self.target_names
            if table.has_header and not is_named and holds_flags(column):
                self.unused[name] = "it holds the flags of the numbers beside it"
            elif not is_named and holds_padding(column):
                self.unused[name] = "it holds only separators"
        self.parts = parts_of(table, options, [*self.target_names, *self.types])
        if self.parts:
            self.unused[self.parts[0]] = "it says which rows are for training"
        if not self.target_names:
            self.choose_target(table.labels or None, "it comes from the file of labels" * bool(table.labels))

    def choose_target(self, among: Collection[str] | None = None, reason: str = "") -> None:
        """Picks the default target, if one of the columns can be it."""
        names = [
            name for name in self.columns if name not in self.unused and (among is None or name in among)
        ]
        columns = [self.columns[name] for name in names]
        target, why = default_target(columns)
        if among is not None and len(columns) == 1:
            target = columns[0]
        if target:
            self.target_names, self.target_reason = [target.name], reason or why
            if target.type == "category" and target.missing.any():
                self.retype(target.name, "category")
        elif among is None:
            self.target_reason = why

    def leave_out(self, name: str, why: str) -> None:
        if self.types.get(name, "ignore") != "ignore":
            raise OptionError(
                f"the option types makes {quoted(name)} a {self.types[name]}, but it cannot be used: {why}",
                "types",
                column=name,
            )
        self.unused[name] = why

    @property
    def targets(self) -> list[Column]:
        return [self.columns[name] for name in self.target_names]

    def retype(self, name: str, kind: str) -> Column:
        if self.columns.get(name) and self.columns[name].type == "number" and kind == "category":
            self._numbered_classes[name] = self.columns[name]
        self.columns[name] = self.reader.read(name, kind, name in self.target_names)
        return self.columns[name]

    def announce_target(self, options: Options) -> None:
        if not self.target_names:
            raise ArgumentError(f"no column of {quoted(self.table.name)} holds numbers or classes to predict")
        if options.target is None:
            self.table.warnings.append(
                f"No target was given, so it is {quoted(self.target_names[0])}: {self.target_reason}."
            )

    def inputs(self) -> list[Column]:
        """The columns besides the targets that can tell a model something."""
        skipped = {*self.target_names, *self.unused}
        others = [column for name, column in self.columns.items() if name not in skipped]
        for column in others:
            if column.missing.all():
                self.leave_out(column.name, "it is empty")
            elif column.distinct == 1 and not column.missing.any() and column.name not in self.types:
                self.unused[column.name] = "it never changes"
        others = [column for column in others if column.name not in self.unused]
        for column in others:
            is_nameless = self.table.has_header and column.name == "column 1"
            if len(others) > 1 and column.name not in self.types and is_id(column, is_nameless):
                self.unused[column.name] = "it looks like an id"
                self.table.warnings.append(
                    f"{quoted(column.name)} looks like an id, so it is left out. To keep it, give it a type "
                    "in the option types."
                )
        return [column for column in others if column.name not in self.unused]

    def habits(self) -> Options:
        return Options(separator=self.table.layout.get("separator"), **self.reader.settled)  # type: ignore[arg-type]

    def profile(self, names: Sequence[str], rows: np.ndarray, ranges: bool = True) -> Profile:
        """Of these columns and the targets, on the training `rows`. `ranges` has far values named later."""
        used = dict.fromkeys([*names, *self.target_names])
        columns = [profile_of(self.columns[name], rows, ranges) for name in used]
        return (
            Profile(columns)
            if self.table.has_header
            else Profile(columns, self.table.names, self.target_names)
        )

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.table.warnings))

    def report(self, roles: dict[str, str]) -> dict[str, Any]:
        """`roles` names the columns that the model uses besides the targets."""
        roles, columns = roles | dict.fromkeys(self.target_names, "target"), []
        read = self.columns | self._numbered_classes
        for name in self.table.names:
            entry = (read.get(name) or self.reader.read(name, "text")).report()
            why = {} if name in roles else {"why": self.unused.get(name, "the model does not use it")}
            columns.append(entry | {"role": roles.get(name, "unused")} | why)
        return {
            "rows": len(self.table),
            "columns": columns,
            "target": ",".join(self.target_names),
            "target_reason": self.target_reason,
            **self.table.layout,
            **self.reader.settled,
            **({"to_predict": self.to_predict} if self.to_predict else {}),
            "preview": self.table.preview(),
        }


def parts_of(table: Table, options: Options, used: Collection[str]) -> tuple[str, np.ndarray] | None:
    """The name of a column that puts each row in a part, such as "train" or "test", and those parts."""
    if table.profile is None or options.split == "random":
        return None
    taken = set(map(table.match, used))
    found = split_column({name: cells for name, cells in table.cells.items() if name not in taken})
    # Where most rows would be held out, the likes of "is_valid" mean something else.
    if not found or (found[0].lower().startswith("is") and 2 * found[1].count(TRAIN) < len(table)):
        return None
    return found[0], np.array(found[1], object)


def _target_names(table: Table, target: str | None) -> list[str]:
    if target is None:
        return []
    names = [target] if table.match(target) else [name.strip() for name in target.split(",")]
    return list(dict.fromkeys(table.find(name, "the target") for name in names))


class UntrainableTable(OptionError):
    """The table was read, and `report` says how, but it makes no data set."""

    def __init__(self, cause: ArgumentError, remark: str, name: str, survey: Survey) -> None:
        asked = cause if isinstance(cause, OptionError) else OptionError("", "target")
        super().__init__(problem := f"{cause}{remark}", *asked.options, column=asked.column)
        inputs = {column: "input" for column in survey.columns if column not in survey.unused}
        self.report = {"name": name, "kind": "table", "task": None, **survey.report(inputs)}
        self.report |= {
            "warnings": [*survey.warnings(), f"It cannot be trained on: {problem}"],
            "problem": problem,
        }
