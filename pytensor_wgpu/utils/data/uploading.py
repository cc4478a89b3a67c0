"""Moves a batch that was built on NumPy to the default device."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from ...backends.select import CPU
from ...core import Tensor
from ...core.devices import Device, backend_for
from ...core.pairs import as_real, from_pairs, is_complex
from ...ir.dtypes import INT_MAX, INT_MIN, float64, int64
from .collation import with_items

_OBJECT_DEPTH = 2  # a batch may be an object of the user's, but what that refers to may be without end


def uploaded(batch: Any) -> Any:
    device = Device(backend_for(None))
    return batch if device == "cpu" else _moved(batch, device, _OBJECT_DEPTH)


def _moved(thing: Any, device: Device, depth: int) -> Any:
    """`thing` itself if it holds no tensor to move, and otherwise a copy."""
    if isinstance(thing, Tensor):
        return _moved_tensor(thing, device)
    if isinstance(thing, Mapping):
        named = {key: _moved(each, device, depth) for key, each in thing.items()}
        return thing if _are_same(named.values(), thing.values()) else with_items(thing, named)
    if isinstance(thing, tuple | list):
        items = [_moved(each, device, depth) for each in thing]
        if _are_same(items, thing):
            return thing
        is_plain = isinstance(thing, tuple) and not hasattr(thing, "_fields")
        return tuple(items) if is_plain else with_items(thing, items)
    if depth and hasattr(thing, "__dict__") and not (callable(thing) or isinstance(thing, ModuleType)):
        attributes = _moved(vars(thing), device, depth - 1)
        if attributes is not vars(thing):
            thing = copy.copy(thing)
            vars(thing).update(attributes)
    return thing


def _are_same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))


def _moved_tensor(tensor: Tensor, device: Device) -> Tensor:
    """WebGPU has no 64-bit numbers. Floats are rounded, and integers that need them, such as ids, stay."""
    if is_complex(tensor):
        return from_pairs(_moved_tensor(as_real(tensor), device))
    if tensor._storage.backend is not CPU:
        return tensor
    if tensor.dtype is int64 and tensor.numel():
        values = np.array(tensor)
        if values.min() < INT_MIN or values.max() > INT_MAX:
            return tensor
    return (tensor.float() if tensor.dtype is float64 else tensor).to(device)
