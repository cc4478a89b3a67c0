"""A tab's lifetime: its tasks and its listeners."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from pytensor_wgpu import Error
from pytensor_wgpu.backends.scope import BUDGET_VARIABLE, GIB, Scope, active_scope
from pytensor_wgpu.training.waiting import off_loop

from ..ui.browser import Browser
from .notices import Notices

VISITORS_BUDGET = 2 * GIB  # unless the variable says otherwise

log = logging.getLogger("pytensor_wgpu.app")


class Tab(Notices):
    off_loop = staticmethod(off_loop)

    def __init__(self) -> None:
        super().__init__()
        self.scope = Scope(budget=None if os.environ.get(BUDGET_VARIABLE) else VISITORS_BUDGET)
        self.browser = Browser(lambda: self.emit("call"))
        self.busy: str | None = None  # what the tab is waiting for
        self.is_closed = False
        self._listeners: dict[str, list[Callable[[], Any]]] = defaultdict(list)
        self._tasks: set[asyncio.Task[Any]] = set()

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

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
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
            self.emit("close")
            self._listeners.clear()
            self.notices = []
            for task in self._tasks:
                task.cancel()
