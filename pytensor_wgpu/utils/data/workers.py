"""A loader's workers. They take turns in this process, each with what a process of its own would have."""

# ruff: noqa: NPY002 - a data set may draw from NumPy's global generator

from __future__ import annotations

import copy
import random
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backends.scope import current_scope
from ...core.devices import inside
from ...core.generator import Generator
from ...core.modes import setting
from .datasets import Dataset

__all__ = ["get_worker_info", "WorkerInfo"]

global_generators = threading.RLock()  # held while those of NumPy and Python are swapped


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's `id` among `num_workers`, the `seed` of its generators, and its `dataset`."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_current: ContextVar[WorkerInfo | None] = ContextVar("worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    """The worker whose turn it is, inside a data set that a loader with `num_workers` reads. Else None."""
    return _current.get()


class Worker:
    """Has its own state for the generators of this library, of NumPy and of Python."""

    def __init__(self, info: WorkerInfo) -> None:
        self.info, self._generator = info, Generator().manual_seed(info.seed)
        self._of_numpy: Any = np.random.RandomState(info.seed % 2**32).get_state()
        self._of_python = random.Random(info.seed).getstate()

    @contextmanager
    def turn(self) -> Iterator[None]:
        scope = copy.copy(current_scope())  # with the same pending ops and memory account
        scope.generator = self._generator
        with global_generators, inside(scope), setting(_current, self.info):
            self._swap_generators()
            try:
                yield
            finally:
                self._swap_generators()

    def _swap_generators(self) -> None:
        of_numpy, of_python = np.random.get_state(), random.getstate()
        np.random.set_state(self._of_numpy)
        random.setstate(self._of_python)
        self._of_numpy, self._of_python = of_numpy, of_python


def replica(dataset: Any) -> Any:
    """A copy whose attributes a worker may change, as after a fork. The examples themselves are shared."""
    if type(dataset).__new__ is not object.__new__ or getattr(type(dataset), "__slots__", None):
        return copy.copy(dataset)
    twin = object.__new__(type(dataset))  # `copy` would recurse without end in a wrapper's `__getattr__`
    vars(twin).update({name: _own(each) for name, each in vars(dataset).items()})
    return twin


def _own(attribute: Any) -> Any:
    if isinstance(attribute, Dataset):
        return replica(attribute)
    if type(attribute) in (list, tuple) and attribute and isinstance(attribute[0], Dataset):
        return type(attribute)(map(_own, attribute))
    return copy.copy(attribute) if isinstance(attribute, list | dict | set | deque) else attribute
