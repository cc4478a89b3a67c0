"""What is wrong with a spec, where, and how to mend it."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...errors import ArgumentError

if TYPE_CHECKING:
    from .summary import NodeSummary


class SpecError(ArgumentError):
    """`node` is the dotted name of the layer at fault, or "" for the spec as a whole.

    `checked` summarises the layers that were found sound before it, for a diagram to show.
    """

    def __init__(self, node: str, problem: str, fix: str) -> None:
        super().__init__(node, problem, fix)
        self.node, self.problem, self.fix = node, problem, fix
        self.checked: list[NodeSummary] = []

    def __str__(self) -> str:
        place = f"layer {self.node!r} of the model spec" if self.node else "model spec"
        return f"{place}: {self.problem.rstrip('.')}. {self.fix}"


def shown(value: object) -> str:
    """A stranger's value, cut to a length that fits a message."""
    return reprlib.repr(value)


def nearest(given: object, known: Iterable[str]) -> str:
    names = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(str(given)[:80].lower(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    listed = ", ".join(list(names.values())[:20]) + ", ..." * (len(names) > 20)
    return f"Choose from: {listed}." if names else "Remove it."
