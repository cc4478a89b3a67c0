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


_counting = threading.RLock()  # re-entrant: a finalizer may run while it is held


class Charge:
    """Bytes counted against a device and against the current run, for as long as this object lives."""

    __slots__ = ("_device", "_nbytes", "_run")

    def __init__(self, backend: Backend, nbytes: int) -> None:
        scope, self._nbytes = current_scope(), 0
        device, run = self._device, self._run = backend.ledger, scope.ledgers[backend]
        if run.live + nbytes > (scope.budget or 0):
            scope.check_room(backend, nbytes)
        with _counting:
            self._nbytes = nbytes
            device.live += nbytes
            run.live += nbytes
            if run.live > run.peak:
                run.peak = run.live
            if device.live > device.peak:
                device.peak = device.live

    def __del__(self) -> None:
        with _counting:
            self._device.live -= self._nbytes
            self._run.live -= self._nbytes


class Scope:
    """A default device, a generator, a memory budget, and the errors that wait for the next read-back."""

    def __init__(self, backend: Backend | None = None, budget: int | None = None) -> None:
        self.backend = backend
        self.budget = budget
        self.generator: Any = None  # the tensor core makes it on first use
        self.ledgers: dict[Backend, Ledger] = defaultdict(Ledger)
        self.faults: dict[Backend, Any] = {}
        self.pending: dict[Backend, Any] = {}  # the tensor core's graphs of ops that have not run yet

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
