"""A table as text: named columns of cleaned cells, and the profile of the table that a model knows."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from ...backends.scheduler import yield_point
from ...errors import ArgumentError
from ..options import listing, quoted, suggestion
from .dates import parse_date
from .numbers import parse_number

# In a target these are answers, as in "pain: none".
SOMETIMES_MISSING = frozenset({"none", "nil", "missing", "-"})
MISSING = SOMETIMES_MISSING | {
    *("", "na", "n/a", "n.a.", "n/d", "nan", "-nan", "nat", "null", "(null)", "<na>", "\\n", "(blank)"),
    *("?", ".", "..", "--", "---", "–", "—"),
    *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
}
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\u200e\u200f\ufeff]")


@dataclass(frozen=True)
class ColumnProfile:
    """One column in training.

    Attributes:
        bounds: the least and the greatest value of numbers or dates, if new ones are to be checked.
        gaps: cells that marked a gap.
        meant: cells that often mark a gap, but here were a label, or zero in a column of numbers.
        exact: whether labels are told apart as they are written.
    """

    name: str
    unit: str = ""
    bounds: list[float] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    meant: list[str] = field(default_factory=list)
    exact: bool = False


@dataclass(frozen=True)
class Profile:
    """A run of format 1 has None in its place, and its tables are read by the rules of that format.

    If the table had no header, `numbered` has the names of all its columns, and `targets` those to predict.
    """

    columns: list[ColumnProfile] = field(default_factory=list)
    numbered: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)


NEW = Profile()  # for a table that no model was trained on yet


def clean(cell: str) -> str:
    return _INVISIBLE.sub("", cell).strip()


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_value(cell: str) -> bool:
    return parse_number(cell) is not None or bool(parse_date(cell))


def name_key(name: str) -> str:
    """Equal for "Body mass (g)" and "body_mass_g"."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_.()\[\]-]", "", folded) or folded


class Cells:
    """One column. Each block of cells is one string, at a fraction of the memory that a list would take."""

    def __init__(self, cells: Sequence[str] = ()) -> None:
        self._blocks: list[str] = []
        self.size = 0  # characters
        if cells:
            self.extend(cells)

    def extend(self, cells: Sequence[str]) -> None:
        block = "\0".join(map(str.strip, cells))
        if not block.isascii() or "\x1b" in block or block.count("\0") >= len(cells):
            block = unicodedata.normalize("NFC", "\0".join(map(clean, cells)))
        self._blocks.append(block)
        self.size += len(block) - len(cells) + 1

    def blocks(self, having: str = "") -> Iterator[list[str]]:
        """All blocks, or only those with one of the characters in `having`."""
        wanted = (block for block in self._blocks if not having or any(each in block for each in having))
        for block in wanted:
            yield_point()
            yield block.split("\0")

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.blocks())

    def __contains__(self, cell: object) -> bool:
        return any(f"\0{cell}\0" in f"\0{block}\0" for block in self._blocks)

    def __getitem__(self, row: int) -> str:
        for block in self._blocks:
            if row <= (last := block.count("\0")):
                return block.split("\0")[row]
            row -= last + 1
        raise IndexError(row)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows at `places` of some columns. It shares their cells."""

    columns: dict[str, Cells]
    places: np.ndarray

    def __getitem__(self, index: int) -> dict[str, str]:
        return {name: cells[int(self.places[index])] for name, cells in self.columns.items()}


@dataclass
class Table:
    """`lines` has each row's line in its file. `layout` and `warnings` say how the file was read.

    Attributes:
        profile: of the table that the model was trained on.
        has_header: False if the columns are only numbered.
        files: the name of each file that was joined into it, with its number of rows.
        legend: the marks that notes beside the table explain, each with "zero" or "gap".
        units: by column, from a row of units below the header.
        labels: the columns that came from a file of labels, such as y_train.csv.
        aliases: for a column of the model, the one that holds the same in another unit.
    """

    name: str
    cells: dict[str, Cells]
    lines: np.ndarray
    layout: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    profile: Profile | None = NEW
    has_header: bool = True
    files: list[tuple[str, int]] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def match(self, name: str) -> str | None:
        """The column of this name, or the only one that differs from it just in case and punctuation."""
        if name in self.cells:
            return name
        alike = [each for each in self.cells if name_key(each) == name_key(name)]
        return alike[0] if len(alike) == 1 else self.aliases.get(name)

    def find(self, name: str, asked_by: str) -> str:
        if (found := self.match(name)) is None:
            raise ArgumentError(
                f"{asked_by} names the column {quoted(name)}, which {quoted(self.name)} does not have. "
                + suggestion(name, self.cells)
            )
        return found

    def find_all(self, names: str, asked_by: str) -> list[str]:
        """The columns in an option's value: one name, or several with commas between."""
        parts = [names] if self.match(names) else [name.strip() for name in names.split(",")]
        return list(dict.fromkeys(self.find(name, asked_by) for name in parts))

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if self.match(name) is None]:
            raise ArgumentError(
                f"{quoted(self.name)} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}, which the "
                f"model was trained with. It has {listing(self.cells, 12)}."
            )

    def where(self, name: str, row: int) -> str:
        line = f" on line {self.lines[row]}" if self.lines[row] else ""
        return f"{quoted(self.cells[name][row])}{line}"

    def where_first(self, name: str, cell: str) -> str:
        return self.where(name, next(row for row, each in enumerate(self.cells[name]) if each == cell))

    def preview(self, rows: int = 8) -> list[list[str]]:
        firsts = [next(cells.blocks())[:rows] for cells in self.cells.values()]
        return [[cell[:80] for cell in row] for row in zip(*firsts, strict=True)]


def as_cell(value: Any) -> str:
    """A typed value, spelled so that it has one reading."""
    if isinstance(value, str) and value.isascii():
        return value
    if isinstance(value, (float, Decimal)):
        text = repr(float(value)) if isinstance(value, float) else f"{value:f}"
        if text == "nan":
            return ""
        return text + "0" * (text[-4:-3] == "." and "e" not in text)  # 1.234 might be taken for 1234
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
    return "" if value is None else str(value).encode(errors="replace").decode()
