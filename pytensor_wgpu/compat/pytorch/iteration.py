"""A loop over a vector of integers reads it back once.

PyTorch has such vectors on the CPU, so programs write `data[i : i + n] for i in starts`. Here each bound
would otherwise wait for the GPU.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from ...core import Tensor
from ...core.objects import as_instance
from ...core.recording import active_recording
from ...core.storage import Storage
from ...ir.dtypes import INT_MAX, INT_MIN, int64
from ..numpy_sharing import catch_up

Lookup = Callable[[], int | None]  # None where the device must be asked

_own_iter = Tensor.__iter__


def _is_unchanged(storage: Storage, version: int) -> bool:
    catch_up(storage)
    return storage.version == version


def _with_lookup(tensor: Tensor, lookup: Lookup) -> Tensor:
    element, storage, version = as_instance(_Element, tensor), tensor._storage, tensor._storage.version
    element._lookup = lambda now: lookup() if now is storage and _is_unchanged(now, version) else None
    return element


def _carrying(name: str, compute: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    on_device = getattr(Tensor, name)

    def method(self: _Element, other: Any) -> Any:
        result = on_device(self, other)
        if type(other) is not int or active_recording() or self._lookup is None:
            return result
        source, storage = self._lookup, self._storage

        def lookup() -> int | None:
            value = None if (known := source(storage)) is None else compute(known, other)
            return value if value is not None and INT_MIN <= value <= INT_MAX else None

        return _with_lookup(result, lookup)

    return method


class _Element(Tensor):
    """An int64 of shape () whose value follows from a copy on the host, until something writes to it."""

    __slots__ = ("_lookup",)  # so that copies and pickles leave it behind
    _lookup: Callable[[Any], int | None] | None

    def __getattr__(self, name: str) -> Any:
        return None if name == "_lookup" else object.__getattribute__(self, name)

    def item(self) -> Any:
        value = self._lookup(self._storage) if self._lookup and not active_recording() else None
        return super().item() if value is None else value

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    __add__, __radd__ = _carrying("__add__", operator.add), _carrying("__radd__", operator.add)
    __mul__, __rmul__ = _carrying("__mul__", operator.mul), _carrying("__rmul__", operator.mul)
    __sub__ = _carrying("__sub__", operator.sub)


def iterate(vector: Tensor) -> Iterator[Tensor]:
    if not (vector.ndim == 1 and vector.dtype is int64 and vector.is_cuda) or active_recording():
        return _own_iter(vector)
    source, version = vector.detach(), vector._storage.version
    values = cache(source.tolist)

    def lookup(row: int) -> Lookup:
        return lambda: values()[row] if _is_unchanged(source._storage, version) else None

    return (_with_lookup(source[row], lookup(row)) for row in range(len(source)))
