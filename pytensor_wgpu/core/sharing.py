"""Where PyTorch shares memory and this library must copy. A write there is passed on, or refused."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

# For a copy that stands for a view: what to do after a write to it. It gets the tensor that was written.
after_write: weakref.WeakKeyDictionary[Storage, Callable[[Tensor], None]] = weakref.WeakKeyDictionary()
# The array that `from_numpy` or `as_tensor` copied into a storage.
source_arrays: weakref.WeakKeyDictionary[Storage, weakref.ref[np.ndarray]] = weakref.WeakKeyDictionary()

_locks: dict[int, tuple[weakref.ref[Any], ...]] = {}  # by the array's id


def read_only_while_alive(array: np.ndarray, storage: Storage) -> np.ndarray:
    """Once the storage is gone, no tensor could see a write to the array, so writes are allowed again."""
    key, locks = id(array), _locks

    def unlock(_: object) -> None:
        if (lock := locks.pop(key, None)) and (alive := lock[0]()) is not None:
            alive.flags.writeable = True

    if array.flags.writeable:
        array.flags.writeable = False
        locks[key] = weakref.ref(array, unlock), weakref.ref(storage, unlock)
    return array


def lock_source_array(storage: Storage) -> None:
    if (source := source_arrays.get(storage)) and (array := source()) is not None:
        read_only_while_alive(array, storage)
