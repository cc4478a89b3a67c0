"""What each column of a table is for: a target, an input, or neither. Tables and series both start here."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from ...errors import ArgumentError
from .. import limits
from ..options import OptionError, Options, quoted
from .cells import Profile, Table, name_key
from .columns import Column, ColumnReader
from .marks import LETTER_FLAG
from .numbers import conversion, is_usual_factor
from .ranges import convert, profile_of
from .reading import parts_of

_TARGET_NAMES = ("target", "label", "labels", "outcome")
# These name inputs as often as targets, so they count only at either end of a table.
_LIKELY_NAMES = ("y", "class", "category", "species", "survived", "diagnosis", "sentiment", "price", "churn")
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|index|key|no|nr|row)\.?$|^unnamed|^#$)|[a-z]I[dD]$")
_CLASS_NAME = re.compile(
    r"(?:^| )(?:class(?:es)?|labels?|category|species|cluster|type|genre|breed|variety|topic|intent|letter|"
    r"klasse|classe|clase)(?: (?:id|idx|index|no|nr|num|number|code|encoded|\d+))?$|(?:^| )(?:id|code)$"
)
_COUNT_NAME = re.compile(r"(?:^| )(?:n|no|nr|num|number|count|total|of|per|in|by|age|price) ")
_YEAR_NAME = re.compile(r"(?:[XYF]|YR)?((?:1[89]|20)\d\d|2100)(?: \[YR\d{4}\])?")
_MAX_NUMBERED_CLASSES = 20  # where nothing else says that they are classes
_LEAK_ROWS = 20_000


class Survey:
    """`unused` gives the reason for each column that is left out. `to_predict` names files without labels."""

    def __init__(self, table: Table, options: Options, habits: Options | None = None) -> None:
        self.table, self.reader = table, ColumnReader(table, options, habits)
        self.types = {
            table.find(name, "the option types"): kind for name, kind in (options.types or {}).items()
        }
        self.unused = {
            name: "the option types says so" for name, kind in self.types.items() if kind == "ignore"
        }
        self.target_names = [] if options.target is None else table.find_all(options.target, "the target")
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

    def profile(self, names: Sequence[str], rows: np.ndarray) -> Profile:
        """Of these columns and the targets, on the training `rows`."""
        used = dict.fromkeys([*names, *self.target_names])
        columns = [profile_of(self.columns[name], rows) for name in used]
        if self.table.has_header:
            return Profile(columns)
        return Profile(columns, self.table.names, self.target_names)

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


class UntrainableTable(OptionError):
    """The table was read, and `report` says how, but it makes no data set."""

    def __init__(self, cause: ArgumentError, remark: str, name: str, survey: Survey) -> None:
        asked = cause if isinstance(cause, OptionError) else OptionError("", "target")
        super().__init__(problem := f"{cause}{remark}", *asked.options, column=asked.column)
        inputs = {column: "input" for column in survey.columns if column not in survey.unused}
        self.report = {"name": name, "kind": "table", "task": None, **survey.report(inputs)}
        self.report["warnings"] = [*survey.warnings(), f"It cannot be trained on: {problem}"]
        self.report["problem"] = problem


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_id(column: Column, is_nameless: bool = False) -> bool:
    """`is_nameless` is for a first column with an empty header, where pandas and R write a row's number."""
    count = int((~column.missing).sum())
    if count < 5 or column.type == "date" or (column.type == "number" and not column.is_whole):
        return False
    if column.type == "number":
        known = column.values[~column.missing]
        counts_rows = count >= 20 and known[0] in (0, 1) and bool((np.diff(known) == 1).all())
        are_years = 1000 < known.min() <= known.max() < 2500
        is_named = is_named_as_id(column.name) or (is_nameless and not are_years)
        return counts_rows or (is_named and column.distinct > 0.95 * count)
    wordy = column.type == "text" and sum(" " in cell for cell in next(column.cells.blocks())[:20]) > 2
    return not wordy and column.distinct > 0.95 * count and (count > 20 or is_named_as_id(column.name))


def holds_flags(column: Column) -> bool:
    """Whether a nameless column holds its neighbour's flags, such as Eurostat's p for provisional."""
    is_nameless = bool(re.fullmatch(r"column \d+", column.name)) and column.type == "category"
    return is_nameless and bool(column.missing.any()) and all(map(LETTER_FLAG.fullmatch, column.labels))


def holds_padding(column: Column) -> bool:
    """Whether a column is only the separators that a spreadsheet pads lines with on saving."""
    return column.type == "category" and not "".join([column.name, *column.labels]).strip(",;")


def year_columns(columns: Collection[Column]) -> list[Column]:
    """Those of a table that has a column for each year, from the earliest."""
    matches = {each: _YEAR_NAME.fullmatch(each.name) for each in columns if each.type == "number"}
    years = {each: match[1] for each, match in matches.items() if match}
    # Wavelengths and numbered inputs may run through the same numbers.
    are_counted = any(re.fullmatch(r"[XYF]?\d+", each.name) for each in matches if each not in years)
    return sorted(years, key=years.__getitem__) if len(years) > 2 and not are_counted else []


def default_target(columns: list[Column]) -> tuple[Column | None, str]:
    """The column to predict if none is given, and the reason for it."""
    usable = [each for each in columns if each.type in ("number", "category") and each.distinct > 1]
    usable = [each for each in usable if not is_id(each)]
    if not usable:
        return None, ""
    named = [each for each in usable if name_key(each.name) in _TARGET_NAMES]
    named += [each for each in (usable[-1], usable[0]) if name_key(each.name) in _LIKELY_NAMES]
    if named:
        return named[0], "its name suggests so"
    if usable[-1] in (years := year_columns(columns)):
        counts = {each: np.count_nonzero(~each.missing) for each in years[::-1] if each in usable}
        latest = next(each for each, count in counts.items() if 2 * count >= max(counts.values()))
        return latest, "it is the latest year that is well filled"
    first = usable[0]
    are_classes = first.type == "category" and first.distinct <= min(30, len(first.values) / 2)
    if _ends_in_pixels(columns, usable[-1]) and first is columns[0] and task_for([first]) == "classification":
        return first, "it is the first column, and the last ones are mostly zero"
    if usable[-1].missing.any() and are_classes and not first.missing.any():
        return first, "it is the first column, and the last has gaps"
    return usable[-1], "it is the last column that can be one"


def _ends_in_pixels(columns: list[Column], last: Column) -> bool:
    """Whether the last columns are pixels, which at an image's corner are mostly blank."""
    if len(columns) < 64 or not last.is_whole or last.values.max() <= 1:
        return False
    return all(each.is_whole and (each.values == 0).mean() > 0.8 for each in [last, *columns[-3:]])


def task_for(targets: list[Column]) -> str:
    for target in targets:
        if target.missing.all():
            raise ArgumentError(f"the target {quoted(target.name)} has no values")
        if target.type in ("date", "text"):
            raise OptionError(
                f"the target {quoted(target.name)} is of the type {target.type}, not numbers or classes. "
                "If each value is a class, set the option task to classification; "
                "to learn to write such text, name the column in the option text.",
                "task",
                "target",
                "text",
            )
    target, *others = targets
    count = int((~target.missing).sum())
    few = target.distinct <= max(2, min(_MAX_NUMBERED_CLASSES, count / 4))
    is_classes = target.type == "category" or (target.is_whole and (few or _are_many_classes(target, count)))
    return "classification" if is_classes and not others else "regression"


def is_named_as_classes(name: str) -> bool:
    """As "class_id" and "ProductCode" are, and "class size" and "number of species" are not."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=class)(?=id)|(?<=label)(?=id)", " ", name)
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    return bool(_CLASS_NAME.search(words)) and not _COUNT_NAME.search(words)


def _are_many_classes(target: Column, count: int) -> bool:
    if target.unit or target.distinct > min(count / 2, limits.CLASSES):
        return False
    if is_named_as_classes(target.name):
        return True
    if not re.fullmatch(r"target|y|outcome|output|column\d+", name_key(target.name)):
        return False
    # Classes are numbered from 0 or 1, none is skipped, and unlike counts or ages, none is rare.
    values, sizes = np.unique(target.values[~target.missing], return_counts=True)
    in_order = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return bool(
        in_order and sizes.min() >= max(4, sizes.mean() - 3.5 * sizes.mean() ** 0.5 - sizes.mean() / 10)
    )


def is_copy(column: Column, target: Column, rows: np.ndarray) -> bool:
    """Whether the column is only the target in other words, or in another unit."""
    rows = rows[:_LEAK_ROWS]
    known = rows[~column.missing[rows]]
    if column.type not in ("number", "category") or len(known) < max(20, len(rows) / 2):
        return False
    given, truth = column.values[known], target.values[known]
    if target.type == "category":
        sizes = np.sort(np.bincount(truth))
        count = np.count_nonzero(sizes)
        if not 1 < count <= len(known) / 2 or sizes[:-1].sum() < 5 or len(np.unique(given)) != count:
            return False  # a few rows may agree by chance
        return np.unique(np.stack([given, truth]), axis=1).shape[1] == count
    if column.type != "number" or not (np.ptp(given) and np.ptp(truth)):
        return False
    rounding, own_rounding = _rounding(given), _rounding(truth)

    def agrees(copy: np.ndarray, slope: float | np.ndarray, spread: float) -> bool:
        errors, allowed = truth - copy, 0.6 * (own_rounding + np.abs(slope) * rounding) + 1e-5 * abs(truth)
        return bool((abs(errors) <= allowed).all() and errors.std() < spread * truth.std())

    for pair in permutations(("°C", "°F", "K"), 2):
        if (rule := conversion(*pair)) and agrees(given * rule[0] + rule[1], rule[0], 0.1):
            return True
    if given.min() > 0:  # as miles per gallon and litres per 100 km are
        product = float(np.median(truth * given))
        if 234 < product < 283 and agrees(product / given, product / given**2, 0.1):
            return True
    factor = float(given @ truth / (given @ given))
    if factor <= 0 or any(abs(max(factor, 1 / factor) - whole) < 0.01 for whole in range(2, 10)):
        return False  # y = 2x is a rule to learn, not a unit
    # Rounding can hide an honest error, so any other factor, such as a rate of exchange, must fit closely.
    return agrees(given * factor, factor, 0.1 if is_usual_factor(factor) else 0.002)


def _rounding(values: np.ndarray) -> float:
    """The step that the values were rounded to."""
    steps = (10.0**-digits for digits in range(7))
    return next((step for step in steps if np.abs(values / step - np.round(values / step)).max() < 1e-4), 0.0)


def gives_away(column: Column, target: Column, rows: np.ndarray) -> bool:
    """Whether, on the training rows, this column alone tells the target all but perfectly."""
    rows = rows[:_LEAK_ROWS]
    if column.type == "text" or len(rows) < 20:
        return False
    given, truth = column.values[rows], target.values[rows]
    if column.type != "category" and target.type != "category":
        known = ~np.isnan(given)
        if known.mean() < 0.5 or not (np.ptp(given[known]) and np.ptp(truth[known])):
            return False
        return bool(abs(np.corrcoef(given[known], truth[known])[0, 1]) > 0.9995)
    groups = np.unique(given, return_inverse=True)[1]
    sizes = np.bincount(groups)
    if target.type != "category":
        residue = truth - (np.bincount(groups, truth) / sizes)[groups]
        return len(sizes) <= len(rows) / 5 and bool(residue.var() < 0.001 * truth.var())
    allowed = 0.02 * (len(rows) - np.bincount(truth).max())  # of the mistakes that guessing makes
    pairs, counts = np.unique(groups * len(target.labels) + truth, return_counts=True)
    best = np.zeros(len(sizes), int)
    np.maximum.at(best, pairs // len(target.labels), counts)
    if len(rows) - best.sum() > allowed:
        return False
    if len(sizes) <= len(rows) / 5:
        return True
    switches = int(np.count_nonzero(np.diff(truth[np.argsort(given)])))  # do thresholds part the classes?
    return column.type != "category" and len(target.labels) <= len(rows) / 5 and switches < len(target.labels)
