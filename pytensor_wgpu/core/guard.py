"""A guard: one fact about Python's state that a recording depends on, and that a replay checks first."""

from __future__ import annotations

import enum
import itertools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..ir.dtypes import DType

ABSENT: Any = object()  # the value of an attribute, item or variable that does not exist

Probe = Callable[[Any, Any], object]

_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})


def is_plain(thing: object) -> bool:
    """Whether a value cannot change, so that an equal one serves as well."""
    if type(thing) in _ATOMS:
        return True
    if isinstance(thing, tuple | frozenset):
        return not getattr(thing, "__dict__", None) and all(map(is_plain, thing))
    if isinstance(thing, slice):
        return is_plain((thing.start, thing.stop, thing.step))
    return isinstance(thing, np.number | np.bool_ | np.str_ | np.dtype | DType)


def is_same(now: Any, seen: Any) -> bool:
    """Identity or, for plain values, equality that tells 1 from 1.0 and 0.0 from -0.0."""
    if now is seen:
        return True
    if type(now) is not type(seen) or isinstance(now, enum.Enum):
        return False
    if isinstance(now, float | np.floating):
        return bool(now == seen and math.copysign(1, now) == math.copysign(1, seen))
    if isinstance(now, tuple):
        return len(now) == len(seen) and all(map(is_same, now, seen))
    return is_plain(now) and is_plain(seen) and bool(now == seen)


def is_equal(now: Any, seen: Any) -> bool:
    return isinstance(now, int | float | str | tuple) and now == seen


def reference(thing: Any, on_death: Callable[[Any], None] | None = None) -> Callable[[], Any]:
    """Gives `thing` when called. It is weak wherever Python allows that."""
    try:
        return weakref.ref(thing, on_death)
    except TypeError:
        return itertools.repeat(thing).__next__


class Guard:
    """Holds while `probe(owner, key)` gives what it gave at first. `name` is for the user."""

    __slots__ = ("compare", "key", "name", "owner", "probe", "seen")

    def __init__(
        self, name: str, owner: Any, probe: Probe, key: Any, compare: Callable[[Any, Any], bool] = is_same
    ) -> None:
        self.name, self.owner, self.probe, self.key, self.compare = name, owner, probe, key, compare
        self.seen = probe(owner, key)

    def holds(self) -> bool:
        now = self.probe(self.owner, self.key)
        return now is self.seen or self.compare(now, self.seen)


class Guards:
    """Guards that keep no object alive. `on_death` is called when one that they speak of is gone."""

    def __init__(self, guards: Iterable[Guard], on_death: Callable[[Any], None]) -> None:
        self._checks = [
            (reference(x.owner, on_death), x.probe, x.key, _expected(x.seen, on_death), x.compare, x.name)
            for x in guards
        ]
        self.pins_stale_object = False

    def first_broken(self) -> str | None:
        """The name of something that has changed, if anything has."""
        for owner, probe, key, expected, compare, name in self._checks:
            try:
                now, seen = probe(owner(), key), expected()
                if now is seen or compare(now, seen):
                    continue
            except Exception:  # the state has changed so much that the probe no longer applies
                return name
            # A list or a dict cannot be held weakly, and may be all that keeps an old model alive.
            self.pins_stale_object = not isinstance(expected, weakref.ref) and _has_objects(seen)
            return name
        return None


def _expected(seen: Any, on_death: Callable[[Any], None]) -> Callable[[], Any]:
    return itertools.repeat(seen).__next__ if is_plain(seen) else reference(seen, on_death)


def _has_objects(seen: Any) -> bool:
    return seen is not ABSENT and not is_plain(seen)
