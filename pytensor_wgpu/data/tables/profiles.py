"""What a model keeps of its training table, so that new tables are read and checked alike."""

from __future__ import annotations

from dataclasses import dataclass, field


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
