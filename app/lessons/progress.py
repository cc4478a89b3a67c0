"""Where a student stands in a lesson, as the browser keeps it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..state import Recipe
from .lesson import Lesson, Setup
from .record import RunRecord, is_record
from .rules import recipe_of


@dataclass(frozen=True, eq=False)
class Progress:
    """
    Attributes:
        labels: of the chosen option, by each choice's name.
        has_webgpu: when the lesson was opened, which decided its size.
        files_digest: of the lesson's own files, whose content is not kept with it.
        implied: data options that the lesson does not name, but its model needed.
        reached: when the goal was reached, in words; or None.
        record: of the run that reached it. Work of format 1 has none.
    """

    lesson: Lesson
    labels: dict[str, str]
    has_webgpu: bool
    files_digest: str | None
    implied: dict[str, Any] = field(default_factory=dict)
    reached: str | None = None
    record: RunRecord | None = None

    @cached_property
    def setup(self) -> Setup:
        return self.lesson.setup(self.labels, self.has_webgpu)

    @cached_property
    def start(self) -> Recipe:
        return recipe_of(replace(self.setup, options=self.implied | self.setup.options))

    def is_of(self, lesson: Lesson) -> bool:
        return self.lesson.outline == lesson.outline and self.files_digest == lesson.files_digest

    def has_lesson_of(self, other: Progress) -> bool:
        return self.lesson.outline == other.lesson.outline and self.files_digest == other.files_digest

    def with_goal_of(self, other: Progress | None) -> Progress:
        return replace(self, reached=other.reached, record=other.record) if other and other.reached else self

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.lesson.outline,
            "labels": self.labels,
            "webgpu": self.has_webgpu,
            "files": self.files_digest,
            "implied": self.implied,
            "reached": self.reached,
            "record": self.record,
        }

    @classmethod
    def from_json(cls, kept: Any) -> Progress | None:
        match ({"files": None, "implied": {}} | kept) if isinstance(kept, dict) else None:
            case {
                "file": dict(file),
                "labels": dict(labels),
                "webgpu": bool(has_webgpu),
                "files": str() | None as digest,
                "implied": dict(implied),
                "reached": str() | None as reached,
            }:
                failure = "the lesson that this browser kept cannot be opened"
                lesson = Lesson.from_json(json.dumps(file), failure)
                record = kept["record"] if reached and is_record(kept.get("record")) else None
                progress = cls(lesson, lesson.chosen(labels), has_webgpu, digest, implied, reached, record)
                assert progress.start  # which is cached, and raises here if the choices do not go together
                return progress
        return None
