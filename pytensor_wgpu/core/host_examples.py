"""Building a data set's examples on NumPy, where small tensors cost no upload and no wait for the GPU."""

from __future__ import annotations

import random
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from ..backends.base import Backend
from ..backends.cpu.backend import view_of
from ..backends.cpu.kernels import strided
from ..backends.select import CPU
from ..ir.dtypes import bfloat16, float64
from ..ir.layout import dense
from .dispatch import alias, is_tensor, operand, readable, upload_into
from .generator import Generator, default_generator
from .modes import host_examples, setting
from .recording import active_recording
from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

MAX_COPIED_ELEMENTS = 2**26


class HostExamples:
    """One pass over a data set, with the copies that it keeps of the data set's tensors on the GPU."""

    def __init__(self) -> None:
        self._copies: weakref.WeakKeyDictionary[Storage, tuple[int, np.ndarray | None]]
        self._copies = weakref.WeakKeyDictionary()

    def building(self) -> AbstractContextManager[None]:
        """In this block, new tensors are on NumPy, and ops on tensors of two devices move their operands."""
        return setting(host_examples, self)

    @staticmethod
    def choose(tensors: Sequence[Tensor]) -> Backend:
        """The GPU, since an upload needs no wait. It has no float64, though."""
        return max(tensors, key=lambda each: (each.dtype is float64, each.is_cuda))._storage.backend

    def read(self, tensor: Tensor) -> np.ndarray:
        """A storage that is read twice, as by `labels[n].item()`, is copied whole, to serve later reads."""
        storage = tensor._storage
        if not tensor.is_cuda or storage.data.size > MAX_COPIED_ELEMENTS or active_recording():
            return storage.backend.read(readable(tensor))
        version, values = self._copies.get(storage, (None, None))
        if version != storage.version:
            self._copies[storage] = storage.version, None
            return storage.backend.read(readable(tensor))
        if values is None:
            values = storage.backend.read(readable(alias(tensor, dense(storage.data.shape))))
            self._copies[storage] = storage.version, values
        return strided(values, tensor._layout).copy()


def host_array(thing: object) -> np.ndarray | None:
    """The memory of a tensor on NumPy, to read now. For one small example, our ops cost more than NumPy's."""
    if not is_tensor(thing) or thing._storage.backend is not CPU or thing.dtype is bfloat16:
        return None
    return None if thing.requires_grad or active_recording() else view_of(operand(thing))


def host_random(generator: Generator | None = None, advance: bool = True) -> random.Random:
    """Python's generator, seeded by one draw of `generator` on NumPy. It gives single numbers sooner."""
    generator = generator or default_generator()
    key, draws = generator._state(CPU)
    count = draws._read()
    if advance:
        upload_into(draws, count + 1)
    return random.Random(key._read().tobytes() + count.tobytes())
