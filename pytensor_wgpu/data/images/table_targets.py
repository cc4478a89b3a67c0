"""The classes or amounts that label tables give their pictures."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import ArgumentError
from ..named_splits import TRAIN, words_of
from ..options import OptionError, Options, listing, quoted
from ..sources import File
from ..tables.cells import Cells, Table
from ..tables.datasets import settle_task
from ..tables.survey import Survey
from .label_tables import LabelTable

_LABEL_WORDS = {"label", "labels", "class", "target", "category", "y"}
_FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


@dataclass(frozen=True)
class Known:
    """Where a set's labels are, what its targets are called, and its classes if it has any."""

    source: str
    names: list[str]
    classes: list[str] | None


@dataclass
class Labels:
    """`of` has a class or a list of amounts for each picture that has one. `guesses` are notes."""

    of: dict[File, Any]
    known: Known
    tables: list[LabelTable] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)

    @property
    def task(self) -> str:
        return "regression" if self.known.classes is None else "classification"


def label_columns(table: LabelTable) -> list[str]:
    """The columns that are plainly labels: by their name, or as one flag for each class."""
    named = [name for name in table.others if _LABEL_WORDS & set(words_of(name))]
    named.sort(key=lambda name: (len(words_of(name)), not table.table.cells[name][0][:1].isalpha()))
    flags = [name for name in table.others if all(cell.lower() in _FLAGS for cell in table.table.cells[name])]
    if _one_hot(table.table, flags) or (len(flags) > 1 and flags == table.others and not named):
        return flags
    return named[:1]


def _one_hot(table: Table, names: list[str]) -> list[str] | None:
    """Each row's class, if no row has more than one of these columns set."""
    if len(names) < 2 or not all(map(table.match, names)):
        return None
    classes = []
    for cells in zip(*(table.cells[table.find(name, "")] for name in names), strict=True):
        flags = [_FLAGS.get(cell.lower()) for cell in cells]
        if None in flags or flags.count(True) > 1:
            return None
        classes.append(names[flags.index(True)] if True in flags else "")
    return classes if classes.count("") <= len(classes) / 10 else None


def labels_in(tables: list[LabelTable], options: Options, known: Known | None) -> Labels:
    """`tables` have columns besides the names. Those that lack the targets give no labels."""
    guesses: list[str] = []
    names, main = _target_names(tables, options, known, guesses)
    task = options.task if not known else "regression" if known.classes is None else "classification"
    is_one_hot = task != "regression" and bool(_one_hot(main.table, names))
    targets = ["label"] if is_one_hot else names
    used, pictures, cells, lines = [], list[File](), {name: list[str]() for name in targets}, []
    for each in tables:
        flags = [name for name in names if name in each.others]
        if is_one_hot:
            columns = [found] if (found := _one_hot(each.table, flags)) else []
        else:
            columns = [list(each.table.cells[name]) for name in map(each.table.match, names) if name]
        if len(columns) < len(targets):
            continue
        if each.problem:
            raise ArgumentError(each.problem)
        used.append(each)
        rows = [row for row, picture in enumerate(each.pictures) if picture]
        pictures += filter(None, each.pictures)
        lines.append(each.table.lines[rows])
        for name, column in zip(targets, columns, strict=True):
            cells[name] += [column[row] for row in rows]
    table = Table(main.table.name, {name: Cells(x) for name, x in cells.items()}, np.concatenate(lines))
    table.layout = main.table.layout
    types = {main.table.find(name, "the option types"): kind for name, kind in (options.types or {}).items()}
    types = {name: kind for name, kind in types.items() if name in targets}
    survey = Survey(table, options.replace(target=",".join(targets), types=types, task=task), Options())
    task = settle_task(survey, task)
    first = survey.targets[0]
    values = np.stack([column.values for column in survey.targets], 1).tolist()
    of: dict[File, Any] = {}
    for row in np.flatnonzero(~np.any([column.missing for column in survey.targets], axis=0)):
        label = values[row] if task == "regression" else first.labels[values[row][0]]
        if of.setdefault(pictures[row], label) != label:
            raise ArgumentError(
                f"{quoted(pictures[row].name)} has both {quoted(of[pictures[row]])} and {quoted(label)} in "
                f"{listing(each.file.name for each in used)}. A picture takes one row, with one label."
            )
    if not of:
        raise ArgumentError(f"no row of {quoted(table.name)} has a value for the target {listing(targets)}")
    if len(targets) > 1 and not (options.target or known):
        guesses.append("Rows have several of these flags at once, so each is predicted as an amount.")
    classes = None if task == "regression" else first.labels
    return Labels(of, Known("table", targets, classes), used, guesses + table.warnings)


def _target_names(
    tables: list[LabelTable], options: Options, known: Known | None, guesses: list[str]
) -> tuple[list[str], LabelTable]:
    """With the table that they were found in."""
    tables = sorted(
        tables, key=lambda each: (each.part not in (TRAIN, None), not label_columns(each), not each.part)
    )
    main = tables[0]
    if wanted := options.target or (known and ",".join(known.names)):
        for each in tables:
            names = [wanted] if each.table.match(wanted) else [name.strip() for name in wanted.split(",")]
            if all(found := [each.table.match(name) or "" for name in names]):
                if each.column in found:
                    raise OptionError(
                        f"{quoted(each.column)} names the pictures, so it cannot be the target", "target"
                    )
                return list(dict.fromkeys(found)), each
        if options.target or not (known and known.names == ["label"] and label_columns(main)):
            return [main.table.find(name, "the target") for name in names], main
    if (names := label_columns(main)) and (len(names) > 1 or names == main.others or known):
        return names, main
    # What a contest's test table lacks is what it asks for.
    asked = [name for name in main.others if not all(each.table.match(name) for each in tables)]
    choices = [name for name in asked or main.others if (options.types or {}).get(name) != "ignore"]
    if not names and len(choices) > 1:
        table = Table(main.table.name, {name: main.table.cells[name] for name in choices}, main.table.lines)
        choices = Survey(table, options.replace(types=None), Options()).target_names
    if not (names := names or choices):
        raise OptionError(
            f"give the option target: which of {listing(main.others, 12)} is to be predicted?", "target"
        )
    if names != main.others:
        guesses.append(
            f"No target was given, so it is {quoted(names[0])} of {quoted(main.file.name)}. The option "
            f"target picks among {listing(main.others)}."
        )
    return names, main
