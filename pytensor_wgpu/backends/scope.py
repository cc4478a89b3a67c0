"""The state and the memory accounts that let several users share a process.

A `Scope` belongs to one run. A `Tenant` is one user, such as a server's tab, with a budget within a total.
"""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import is_dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ArgumentError, OutOfMemoryError
from .budget import GIB, default_budget

if TYPE_CHECKING:
    from .base import Backend

BUDGET_VARIABLE = "PYTENSOR_WGPU_MEMORY_GIB"

GUARANTEED = 2**24  # bytes set aside for each admitted tenant
# Shares of the total that may be filled: data leave room for running models, and those for new tenants.
DATA_SHARE, TENSOR_SHARE = 0.8, 0.9
MAX_GC_SHARE = 0.02  # of the time, for garbage collections that try to free memory

accounting_lock = threading.RLock()  # re-entrant: a finalizer may run while it is held


class MemoryCounter:
    """Counts the bytes in use, and their peak."""

    def __init__(self) -> None:
        self.live = self.peak = 0


class TrackedAllocation:
    """Bytes counted against a device, the current run and its tenant, for as long as this object lives."""

    __slots__ = ("_device", "_nbytes", "_run", "_tenant")

    def __init__(self, backend: Backend, nbytes: int) -> None:
        scope, self._nbytes = current_scope(), 0
        tenant = self._tenant = scope.tenant
        device, run = self._device, self._run = backend.memory_counter, scope.memory_counters[backend]
        if run.live + nbytes > scope.memory_budget():
            scope.check_room(backend, nbytes)
        if tenant is not None:
            tenant.acquire(nbytes, "the model's tensors", TENSOR_SHARE)
        with accounting_lock:
            self._nbytes = nbytes
            device.live += nbytes
            run.live += nbytes
            if run.live > run.peak:
                run.peak = run.live
            if device.live > device.peak:
                device.peak = device.live

    def __del__(self) -> None:
        with accounting_lock:
            self._device.live -= self._nbytes
            self._run.live -= self._nbytes
            if self._tenant is not None:
                self._tenant.release(self._nbytes)


class Scope:
    """A default device, a generator, a memory budget, and the errors that wait for the next read-back."""

    def __init__(
        self, backend: Backend | None = None, budget: int | None = None, tenant: Tenant | None = None
    ) -> None:
        self.backend = backend
        self.budget = budget
        self.tenant = tenant  # whose memory and time it uses, where several users share the process
        self.generator: Any = None  # the tensor core makes it on first use
        self.memory_counters: dict[Backend, MemoryCounter] = defaultdict(MemoryCounter)
        self.faults: dict[Backend, Any] = {}
        self.pending: dict[Backend, Any] = {}  # the tensor core's graphs of ops that have not run yet

    def memory_budget(self) -> int:
        if self.budget is None:
            self.budget = bytes_from_environment(BUDGET_VARIABLE) or 0
        return self.budget or default_budget()  # which may change when an adapter is opened

    def check_room(self, backend: Backend, nbytes: int) -> None:
        in_use, budget = self.memory_counters[backend].live, self.memory_budget()
        if in_use + nbytes > budget:
            raise OutOfMemoryError(
                f"out of memory on {backend.name}: {format_bytes(nbytes)} more were needed with "
                f"{format_bytes(in_use)} in use, and the budget is {format_bytes(budget)}. Use a smaller "
                f"batch or model, or raise the budget with {BUDGET_VARIABLE} or "
                "pw.set_device(memory_budget=...)."
            )


def bytes_from_environment(variable: str) -> int | None:
    """An environment variable in GiB, as bytes, or None if it is not set."""
    setting = os.environ.get(variable)
    if not setting:
        return None
    try:
        budget = int(float(setting) * GIB)
    except (ValueError, OverflowError):
        budget = 0
    if budget <= 0:
        raise ArgumentError(f"{variable} must be a positive number of GiB, not {setting!r}")
    return budget


class MemoryPool:
    """The bytes that all tenants may take together."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.tenants: weakref.WeakSet[Tenant] = weakref.WeakSet()
        self._next_collection = 0.0

    @property
    def committed(self) -> int:
        with accounting_lock:
            return sum(max(each.live, each.guaranteed) for each in self.tenants)

    @property
    def admitted(self) -> int:
        with accounting_lock:
            return sum(each.guaranteed > 0 for each in self.tenants)

    def collect(self) -> None:
        """Runs the garbage collector, at a limited rate, since counted memory may be in a dead cycle."""
        if (started := monotonic()) >= self._next_collection:
            gc.collect()
            self._next_collection = started + (monotonic() - started) / MAX_GC_SHARE


class Tenant:
    """One user of a shared process, with a memory budget and a share of the scheduler's time.

    Attributes:
        live: bytes of tensors, on any device, and of reservations.
        virtual_runtime: the seconds for which its jobs have run. The tenant with the fewest goes next.
    """

    def __init__(self, budget: int, pool: MemoryPool) -> None:
        self.budget, self.pool = budget, pool
        self.live = self.guaranteed = 0
        self.virtual_runtime = 0.0
        self.is_closed = False
        self._tracked: dict[int, Reservation] = {}  # by the id of an array
        with accounting_lock:
            pool.tenants.add(self)

    def admit(self) -> bool:
        """Sets its guaranteed memory aside, if there is room."""
        with accounting_lock:
            is_waiting = not (self.guaranteed or self.is_closed)
            if is_waiting and self.pool.committed + GUARANTEED <= self.pool.total:
                self.guaranteed = GUARANTEED
            return bool(self.guaranteed)

    def close(self) -> None:
        """Ends its guarantee. Memory that it still uses counts toward the total until it is freed."""
        self.is_closed, self.guaranteed = True, 0

    def acquire(self, nbytes: int, what: str, share: float) -> None:
        if not self._try_acquire(nbytes, share):
            if nbytes <= self.budget:
                self.pool.collect()
            if not self._try_acquire(nbytes, share):
                raise self._out_of_memory(nbytes, what)

    def release(self, nbytes: int) -> None:
        with accounting_lock:
            self.live -= nbytes

    def hold(self, thing: object, what: str) -> None:
        """Counts the arrays in `thing` until each is freed. One that is counted already costs nothing."""
        arrays = list(_arrays_in(thing, set()))
        with accounting_lock:
            new = {id(each): each for each in arrays if id(each) not in self._tracked}
            whole = Reservation(self, sum(each.nbytes for each in new.values()), what)
            for key, array in new.items():
                self._tracked[key] = whole.split(array.nbytes)
                weakref.finalize(array, self._tracked.pop, key).atexit = False

    def _try_acquire(self, nbytes: int, share: float) -> bool:
        with accounting_lock:
            growth = self.live + nbytes - max(self.live, self.guaranteed)
            if self.live + nbytes > self.budget:
                return False
            if growth > 0 and self.pool.committed + growth > share * self.pool.total:
                return False
            self.live += nbytes
            return True

    def _out_of_memory(self, nbytes: int, what: str) -> OutOfMemoryError:
        needs = f"there is no room for {what}: that takes {format_bytes(nbytes)} more"
        if self.live + nbytes > self.budget:
            return OutOfMemoryError(
                f"{needs}, and this tab uses {format_bytes(self.live)} of its memory budget of "
                f"{format_bytes(self.budget)}. Use less data, or a smaller model or batch."
            )
        return OutOfMemoryError(
            f"{needs}, and the server's memory for all visitors, {format_bytes(self.pool.total)}, is nearly "
            "used up. Close tabs that you do not need, or try again later."
        )


class Reservation:
    """Host memory that counts against a tenant for as long as this object lives."""

    __slots__ = ("_tenant", "nbytes")

    def __init__(self, tenant: Tenant | None, nbytes: int = 0, what: str = "") -> None:
        self._tenant, self.nbytes = tenant, 0
        self.grow_to(nbytes, what)

    def grow_to(self, nbytes: int, what: str) -> None:
        if self._tenant is not None and nbytes > self.nbytes:
            self._tenant.acquire(nbytes - self.nbytes, what, DATA_SHARE)
            self.nbytes = nbytes

    def split(self, nbytes: int) -> Reservation:
        part = Reservation(self._tenant)
        part.nbytes, self.nbytes = nbytes, self.nbytes - nbytes
        return part

    def release(self) -> None:
        nbytes, self.nbytes = self.nbytes, 0
        if self._tenant is not None and nbytes:
            self._tenant.release(nbytes)

    def __del__(self) -> None:
        self.release()


def _arrays_in(thing: object, seen: set[int]) -> Iterator[np.ndarray]:
    """The arrays in nested dataclasses and containers. For a view, it yields the base array."""
    if isinstance(thing, np.ndarray):
        while isinstance(thing.base, np.ndarray):
            thing = thing.base
        yield thing
    elif isinstance(thing, dict | list | tuple):
        for each in thing.values() if isinstance(thing, dict) else thing:
            yield from _arrays_in(each, seen)
    elif is_dataclass(thing) and id(thing) not in seen:
        seen.add(id(thing))
        yield from _arrays_in(getattr(thing, "__dict__", None), seen)


def format_bytes(nbytes: float, digits: int = 4) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.{max(digits, len(str(round(nbytes))))}g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"


PROCESS_SCOPE = Scope()
active_scope: ContextVar[Scope] = ContextVar("scope", default=PROCESS_SCOPE)
current_scope = active_scope.get
