"""A tab's lifetime: its tasks and its listeners."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pytensor_wgpu as pw
from pytensor_wgpu.backends.compile_progress import CompileProgress, compile_progress
from pytensor_wgpu.backends.scheduler import scheduler
from pytensor_wgpu.backends.scope import Reservation, active_scope
from pytensor_wgpu.backends.select import find_adapters
from pytensor_wgpu.core.devices import Device, backend_for
from pytensor_wgpu.errors import DeviceLostError
from pytensor_wgpu.training.async_utils import off_loop
from pytensor_wgpu.training.recovery import GpuGoneError, reopened

from ..browser import Browser
from .budgets import tab_scope
from .notices import Notices

ADMISSION_PERIOD = 0.5  # seconds between two tries to enter a full server

log = logging.getLogger("pytensor_wgpu.app")


class Tab(Notices):
    off_loop = staticmethod(off_loop)

    def __init__(self) -> None:
        super().__init__()
        self.scope = tab_scope()
        self.browser = Browser(lambda: self.emit("call"), self.reserve)
        self.busy: str | None = None  # what the tab is waiting for
        self.compiling = CompileProgress()
        self.is_closed = False
        self.device: Device | None = None
        self.device_wanted: str | None = None
        self._limits: Any = None
        self._opening = asyncio.Lock()
        self.save_after = (
            0.0  # by `perf_counter`: more changes are about to come, as the frames of a burst do
        )
        self._listeners: dict[str, list[Callable[[], Any]]] = defaultdict(list)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def admitted(self) -> None:
        """Returns once the server has room for this tab."""
        tenant = self.scope.tenant
        if tenant is not None and not tenant.admit():
            text = "The server is full. This page opens by itself when another visitor leaves."
            self.notify(text, "warning", until=lambda: tenant.guaranteed > 0)
            while not tenant.admit():
                await asyncio.sleep(ADMISSION_PERIOD)
            self.changed()

    def hold(self, thing: object, what: str) -> None:
        """Counts the arrays in a run, a data set or a container toward the budget, until each is freed.

        An array counts once, however often it is held. Without room, this raises an `OutOfMemoryError` that
        names `what`, and counts nothing. Received uploads and loaded data are counted already.
        """
        if self.scope.tenant is not None:
            self.scope.tenant.hold(thing, what)

    def reserve(self, nbytes: int, what: str) -> Reservation:
        """As `hold`, for any other memory. It counts for as long as the result lives."""
        return Reservation(self.scope.tenant, nbytes, what)

    async def open_device(self) -> None:
        """Opens one if there is none, or if it was lost. The CPU replaces a GPU that does not come back."""
        async with self._opening:
            is_first = self.device is None
            if self.device is None:
                self.device = await self.select_device(self.device_wanted, self._limits)
            if not (lost := self.device).is_lost:
                return
            try:
                with self.doing("Waiting for the GPU"):  # but a new visitor has nothing to wait for
                    device = await reopened(lost, waits=() if is_first else None)
            except GpuGoneError:
                if self.device is lost:
                    self.move_to_cpu("The GPU was lost and has not come back")
                return
            if self.device is lost:  # or the visitor has chosen another meanwhile
                self.device, self.scope.backend = device, backend_for(device)

    def move_to_cpu(self, reason: str) -> None:
        device = self.device = Device("cpu")
        self.scope.backend = backend_for(device)
        text = f"{reason}, so this page now uses the CPU. To try the GPU again, choose it under Device."
        self.notify(text, "warning", until=lambda: self.device is not device)

    async def select_device(self, name: str | None, limits: Any) -> Device:
        """Makes it the default device of this tab's scope."""

        def opened() -> Device:
            if name is None and limits is None:
                self.scope.backend = None
            else:
                pw.set_device(str(name or "auto"), limits=limits)
            return pw.get_default_device()

        if name != "cpu":
            await find_adapters()
        return await off_loop(opened)

    def on(self, event: str, listener: Callable[[], Any]) -> None:
        """The events are "data", "model", "settings", "select", "step", "pause", "change" and "close"."""
        self._listeners[event].append(listener)

    def emit(self, event: str) -> None:
        for listener in self._listeners.get(event, ()):
            with self.guarded():
                if inspect.iscoroutine(outcome := listener()):
                    self.spawn(outcome)

    def changed(self) -> None:
        """Has every view rendered again. Handlers and spawned tasks end with this."""
        super().changed()
        self.emit("change")

    def spawn(self, work: Coroutine[Any, Any, Any], *, quietly: bool = False) -> asyncio.Task[Any]:
        """Runs it within this tab's memory budget, until the tab closes. An error becomes a notice."""

        async def guarded() -> None:
            active_scope.set(self.scope)
            compile_progress.set(self.compiling)
            self.compiling.show = partial(self._show_compiling, asyncio.get_running_loop())
            with self.guarded():
                await work
            if not quietly:
                self.changed()

        def forget(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            work.close()  # it never began, if the task was cancelled at once

        task = contextvars.Context().run(asyncio.ensure_future, guarded())
        self._tasks.add(task)
        task.add_done_callback(forget)
        if self.is_closed:
            task.cancel()
        return task

    def _show_compiling(self, loop: asyncio.AbstractEventLoop, text: str) -> None:
        with suppress(RuntimeError):  # the server has stopped
            loop.call_soon_threadsafe(self.emit, "compiling")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except DeviceLostError:
            text = "The GPU was lost, but your work is kept. Please try that again."
            self.notify(text, "warning", until=self.next_change())
        except pw.Error as error:
            self.notify(str(error), "error", until=self.next_change())
        except Exception as error:
            self.log_fault(error)
            text = f"That did not work ({type(error).__name__}). Your work is as it was."
            self.notify(text, "error", until=self.next_change())

    def log_fault(self, error: Exception) -> None:
        log.error("a fault in the playground", exc_info=error)

    @contextmanager
    def doing(self, what: str) -> Iterator[None]:
        self.busy = what
        self.changed()
        try:
            yield
        finally:
            self.busy = None

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            if self.scope.tenant is not None:
                scheduler.dismiss(self.scope.tenant)
            self.emit("close")
            self._listeners.clear()
            self.compiling.show = None
            self.notices = []
            for task in self._tasks:
                task.cancel()
