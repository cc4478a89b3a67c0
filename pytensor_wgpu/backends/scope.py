"""What belongs to one run and not to the process, so that several visitors can share a device."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError, OutOfMemoryError

if TYPE_CHECKING:
    from .base import Backend

GIB = 2**30
DEFAULT_BUDGET = 8 * GIB  # WebGPU does not tell how much memory there is
BUDGET_VARIABLE = "PYTENSOR_WGPU_MEMORY_GIB"


class Ledger:
    """Counts bytes in use."""

    def __init__(self) -> None:
        self.live = self.peak = 0
        self._lock = threading.RLock()  # re-entrant: a finalizer may run while it is held

    def add(self, nbytes: int) -> None:
        with self._lock:
            self.live += nbytes
            self.peak = max(self.peak, self.live)


class Charge:
    """Bytes counted against a device and against the current run, for as long as this object lives."""

    __slots__ = ("_ledgers", "_nbytes")

    def __init__(self, backend: Backend, nbytes: int) -> None:
        self._ledgers: tuple[Ledger, ...] = ()
        self._nbytes = nbytes
        scope = current_scope()
        scope.check_room(backend, nbytes)
        self._ledgers = (backend.ledger, scope.ledgers[backend])
        for ledger in self._ledgers:
            ledger.add(nbytes)

    def __del__(self) -> None:
        for ledger in self._ledgers:
            ledger.add(-self._nbytes)


class Scope:
    """A default device, a generator, a memory budget, and the errors that wait for the next read-back."""

    def __init__(self, backend: Backend | None = None, budget: int | None = None) -> None:
        self.backend = backend
        self.budget = budget
        self.generator: Any = None  # the tensor core makes it on first use
        self.ledgers: dict[Backend, Ledger] = defaultdict(Ledger)
        self.faults: dict[Backend, Any] = {}

    def memory_budget(self) -> int:
        if self.budget is None:
            self.budget = _budget_from_environment()
        return self.budget

    def check_room(self, backend: Backend, nbytes: int) -> None:
        in_use, budget = self.ledgers[backend].live, self.memory_budget()
        if in_use + nbytes > budget:
            raise OutOfMemoryError(
                f"out of memory on {backend.name}: {format_bytes(nbytes)} more were needed with "
                f"{format_bytes(in_use)} in use, and the budget is {format_bytes(budget)}. Use a smaller "
                f"batch or model, or raise the budget with {BUDGET_VARIABLE} or "
                "pw.set_device(memory_budget=...)."
            )


def _budget_from_environment() -> int:
    setting = os.environ.get(BUDGET_VARIABLE)
    if not setting:
        return DEFAULT_BUDGET
    try:
        budget = int(float(setting) * GIB)
    except (ValueError, OverflowError):
        budget = 0
    if budget <= 0:
        raise ArgumentError(f"{BUDGET_VARIABLE} must be a positive number of GiB, not {setting!r}")
    return budget


def format_bytes(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.4g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"


PROCESS_SCOPE = Scope()
active_scope: ContextVar[Scope] = ContextVar("scope", default=PROCESS_SCOPE)
current_scope = active_scope.get
