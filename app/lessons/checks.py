"""Checks on the parts of a lesson file, which may come from anyone."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from pytensor_wgpu.data.options import quoted, suggestion
from pytensor_wgpu.errors import ArgumentError


class LessonError(ArgumentError):
    """A lesson file cannot be used."""


def record(
    where: str, value: Any, required: Iterable[str] = (), optional: Iterable[str] | None = None
) -> dict:
    """An object. Unless `optional` is None, it has no other keys than those named."""
    if not isinstance(value, dict):
        raise LessonError(f"{where} must be an object, not {quoted(value)}")
    required = list(required)
    for key in value if optional is not None else ():
        if key not in (known := [*required, *(optional or ())]):
            raise LessonError(f"{where} has no part {quoted(key)}. {suggestion(key, known)}")
    for key in required:
        if key not in value:
            raise LessonError(f"{where} lacks {key!r}")
    return value


def listed(where: str, value: Any, most: int, fewest: int = 0) -> list:
    if not isinstance(value, list) or not fewest <= len(value) <= most:
        raise LessonError(f"{where} must be a list of {fewest} to {most} entries")
    return value


def text(where: str, value: Any, most: int, may_be_empty: bool = True) -> str:
    if not isinstance(value, str) or len(value) > most or not (may_be_empty or value.strip()):
        raise LessonError(f"{where} must be a text of {int(not may_be_empty)} to {most:,} characters")
    return value.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair; a page cannot


def number(where: str, value: Any) -> float:
    if type(value) not in (int, float) or abs(value) > 1e300 or math.isnan(value):
        raise LessonError(f"{where} must be a number, not {quoted(value)}")
    return value


def one_of(where: str, value: Any, known: Iterable[str]) -> str:
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise LessonError(f"{where} cannot be {quoted(value)}. {suggestion(value, known)}")
    return value
