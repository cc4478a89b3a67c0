"""The classes that a program has vouched for, which `load` may then build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DTypeError

trusted: dict[str, Any] = {}  # by the name that a file calls it


def _by_name(things: Iterable[Any]) -> dict[str, Any]:
    found = {}
    for each in things:
        thing, name = each if isinstance(each, tuple) else (each, None)
        if not callable(thing) or not (name or hasattr(thing, "__qualname__")):
            raise DTypeError(f"safe globals are classes, or pairs of a class and a name; got {each!r}")
        found[name or f"{thing.__module__}.{thing.__qualname__}"] = thing
    return found


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets any file call these classes, and set their instances' attributes.

    An item of `safe_globals` may also be a pair of a class and the dotted name that files have for it.
    """
    trusted.update(_by_name(safe_globals))


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` has added."""
    return list(trusted.values())


def clear_safe_globals() -> None:
    """Undoes `add_safe_globals`."""
    trusted.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals(safe_globals)` for the length of a `with` block."""
    added = _by_name(safe_globals)
    before = {name: trusted[name] for name in added if name in trusted}
    trusted.update(added)
    try:
        yield
    finally:
        for name in added:
            trusted.pop(name, None)
        trusted.update(before)
