"""Takes the tensors out of nested arguments and results, and puts others in their place."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], thing: Any) -> Any:
    """A copy of nested tuples, lists, dicts and dataclasses, with `function` applied to all else."""
    if isinstance(thing, tuple | list):
        items = [map_leaves(function, each) for each in thing]
        return type(thing)(*items) if hasattr(thing, "_fields") else type(thing)(items)
    if isinstance(thing, dict):
        mapping = copy.copy(thing)
        mapping.update({key: map_leaves(function, value) for key, value in thing.items()})
        return mapping
    if _is_record(thing):
        record = copy.copy(thing)
        for field in dataclasses.fields(thing):
            object.__setattr__(record, field.name, map_leaves(function, getattr(thing, field.name)))
        return record
    return function(thing)


def _is_record(thing: Any) -> bool:
    return dataclasses.is_dataclass(thing) and not isinstance(thing, type) and not callable(thing)
