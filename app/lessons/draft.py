"""What a teacher has written in "Save as lesson". It is kept with the work, for each lesson apart."""

from __future__ import annotations

import hashlib
import json
import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from .checks import LessonError
from .goals import MEASURES, Condition
from .lesson import Lesson, invites_other_data

if TYPE_CHECKING:
    from ..state import Workspace

DRAFTS = "lesson_drafts"  # a key of the workspace's extras
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class Draft:
    """The form's fields by name: those of `lesson`, under the teacher's changes.

    A condition is its measure, whether its bound is a floor, and that bound as typed.
    """

    def __init__(
        self, work: Workspace, lesson: Lesson | None, view: tuple[str | None, str | None] = (None, None)
    ) -> None:
        self._work = work
        outline = json.dumps(lesson.outline, sort_keys=True) if lesson else ""
        self._key = hashlib.sha256(outline.encode()).hexdigest()[:16]
        goal = lesson.goal if lesson else None
        self._unchanged: dict[str, Any] = {
            "title": lesson.title if lesson else "",
            "summary": lesson.summary if lesson else "",
            "guidance": list(lesson.guidance) if lesson else [],
            "conditions": [[x.measure, x.is_floor, _typed(x)] for x in goal.conditions] if goal else [],
            "conclusion": goal.conclusion if goal else "",
            "other_data": bool(lesson and goal and lesson.takes_other_data),
            "view": [lesson.view, lesson.layer] if lesson else list(view),
            "controls": lesson.outline.get("controls") if lesson else None,
            "dropped": [],  # names of choices
            "is_set_aside": False,  # for a new lesson
        }

    @property
    def changes(self) -> dict[str, Any]:
        return self._work.extras.get(DRAFTS, {}).get(self._key, {})

    @property
    def has_changes(self) -> bool:
        return bool(self.changes)

    def __getitem__(self, name: str) -> Any:
        return self.changes.get(name, self._unchanged[name])

    def set(self, name: str, value: Any) -> None:
        changes = self.changes | {name: value}
        self.replace({key: x for key, x in changes.items() if x != self._unchanged.get(key)})

    def replace(self, changes: dict[str, Any]) -> None:
        self._work.extras[DRAFTS] = self._work.extras.get(DRAFTS, {}) | {self._key: changes}

    def parts(self) -> dict[str, Any]:
        """By their keys in a lesson file."""
        if not self["title"].strip():
            raise LessonError("give the lesson a title")
        return {
            "title": self["title"].strip(),
            "summary": self["summary"].strip(),
            "guidance": [line.strip() for line in self["guidance"] if line.strip()],
            "goal": self._goal(),
            "controls": self["controls"],
            "view": self["view"][0],
            "layer": self["view"][1],
        }

    def _goal(self) -> dict[str, Any] | None:
        if not self["conditions"]:
            return None
        conditions = [_condition(*each) for each in self["conditions"]]
        goal = {"conditions": conditions, "conclusion": self["conclusion"].strip()}
        is_implied = self["other_data"] == invites_other_data(self["controls"])
        return goal if is_implied else goal | {"other_data": self["other_data"]}


def _typed(condition: Condition) -> str:
    """In decimal arithmetic, so that it reads back as the same number."""
    is_share = MEASURES[condition.measure].is_share
    return f"{Decimal(repr(condition.bound)).scaleb(2 * is_share).normalize():f}" + "%" * is_share


def _condition(name: str, is_floor: bool, typed: str) -> dict[str, Any]:
    typed, measure = typed.strip(), MEASURES[name]
    digits = typed.replace(",", "") if _THOUSANDS.fullmatch(typed) else typed.removesuffix("%")
    try:
        bound = float(Decimal(digits).scaleb(-2 * typed.endswith("%")))
    except (ArithmeticError, ValueError):
        raise LessonError(f"“{measure.label}” needs a bound: a number such as 0.3, or 95%") from None
    if is_floor and measure.more_is_better and measure.is_share and bound > 1:
        hint = "" if typed.endswith("%") else f"; did you mean {typed}%?"
        raise LessonError(f"a share cannot reach {typed}{hint}")
    return {"measure": name, "at_least" if is_floor else "at_most": bound}
