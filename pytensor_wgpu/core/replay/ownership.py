"""Tells the objects that a call made and let go from those that live on outside it."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from typing import Any

import numpy as np


def held_only_by(*holders: Any) -> set[int]:
    """The ids of the objects that would be freed with `holders`, by following reference counts.

    It frees nothing, and looks into no object that lives on. Objects in a reference cycle count as living on.
    """
    met: dict[int, Any] = {0: object()}  # the first shows how many references the counting itself takes
    overhead = sys.getrefcount(met[0])
    references = Counter[int]()
    freed = {id(each) for each in holders}
    pending = list(holders)
    while pending:
        for key in _meet(pending.pop(), met, references):
            if key not in freed and sys.getrefcount(met[key]) - overhead == references[key]:
                freed.add(key)
                pending.append(met[key])
    return freed


def _meet(holder: Any, met: dict[int, Any], references: Counter[int]) -> list[int]:
    """A function of its own, so that its variables are gone when references are counted."""
    held = gc.get_referents(holder)
    if isinstance(holder, np.ndarray):  # which hides its base from the collector
        held.append(holder.base)
    keys = list(map(id, held))
    met.update(zip(keys, held, strict=True))
    references.update(keys)
    return keys
