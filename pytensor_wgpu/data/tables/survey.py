"""A table with its columns typed and its target chosen: what tables and time series both start from."""

from __future__ import annotations

from typing import Any

from ...errors import ArgumentError
from ..options import Options, quoted
from .cells import Table
from .columns import Column, ColumnReader
from .roles import default_target, is_id


class Survey:
    """`unused` gives the reason for each column that is left out."""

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
        self._numbered_classes: dict[str, Column] = {}  # reported as the numbers that the file has
        self.target_reason = "named in the options"
        if not self.target_names:
            target, self.target_reason = default_target(list(self.columns.values()))
            self.target_names = [target.name] if target else []
            if target and target.type == "category" and target.missing.any():
                self.retype(target.name, "category")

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
        others = [column for name, column in self.columns.items() if name not in self.target_names]
        for column in others:
            if column.missing.all():
                self.unused[column.name] = "it is empty"
            elif column.distinct == 1 and not column.missing.any():
                self.unused[column.name] = "it never changes"
        others = [column for column in others if column.name not in self.unused]
        for column in others:
            if len(others) > 1 and column.name not in self.types and is_id(column):
                self.unused[column.name] = "it looks like an id"
                self.table.warnings.append(
                    f"{quoted(column.name)} looks like an id, so it is left out. To keep it, give it a type "
                    "in the option types."
                )
        return [column for column in others if column.name not in self.unused]

    def habits(self) -> Options:
        return Options(separator=self.table.layout.get("separator"), **self.reader.settled)  # type: ignore[arg-type]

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
            "preview": self.table.preview(),
        }


def _target_names(table: Table, target: str | None) -> list[str]:
    if target is None:
        return []
    names = [target] if table.match(target) else [name.strip() for name in target.split(",")]
    return list(dict.fromkeys(table.find(name, "the target") for name in names))


class UntrainableTable(ArgumentError):
    """The table was read, and `report` says how, but it makes no data set."""

    def __init__(self, problem: str, name: str, survey: Survey) -> None:
        super().__init__(problem)
        inputs = {column: "input" for column in survey.columns if column not in survey.unused}
        self.report = {"name": name, "kind": "table", "task": None, **survey.report(inputs)}
        self.report |= {
            "warnings": [*survey.warnings(), f"It cannot be trained on: {problem}"],
            "problem": problem,
        }
