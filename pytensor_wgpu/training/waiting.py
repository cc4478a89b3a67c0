"""Keeps work off the event loop where there are threads, and lets a script wait for a coroutine."""

from __future__ import annotations

import asyncio
import contextvars
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, wait
from functools import cache
from time import monotonic, sleep
from typing import Any, TypeVar

from ..errors import DeviceError

T = TypeVar("T")

IN_BROWSER = sys.platform == "emscripten"
WORKERS = 4
TURN = 0.06  # seconds for which a piece of work has the others wait
BREATH = 0.5  # of a turn's time: while every worker has work, the event loop then has the interpreter alone


class _Turns:
    """Lets short pieces of work run one at a time, and long ones side by side.

    Threads that all want the interpreter's lock slow one another tenfold, and starve the event loop.
    """

    def __init__(self) -> None:
        self._line = threading.Lock()
        self._latest: tuple[threading.Event, float] = threading.Event(), 0.0  # is it done, and its start
        self._in_line: set[threading.Event] = set()

    def take(self, work: Callable[[], T]) -> T:
        is_done = threading.Event()
        self._in_line.add(is_done)
        with self._line:
            other_is_done, since = self._latest
            if other_is_done.wait(max(since + TURN - monotonic(), 0)) and len(self._in_line) >= WORKERS - 1:
                sleep(BREATH * min(monotonic() - since, TURN))
            self._in_line.remove(is_done)
            self._latest = is_done, monotonic()
        try:
            return work()
        finally:
            is_done.set()


_turns = _Turns()


@cache
def _workers() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(WORKERS, "pytensor-wgpu")


async def off_loop(work: Callable[..., T], *args: Any) -> T:
    """Runs `work` in the caller's context. In a browser it runs at once, after other tasks had a turn."""
    if IN_BROWSER:
        await asyncio.sleep(0)
        return work(*args)
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(
        _workers(), _turns.take, lambda: context.run(work, *args)
    )


def blocking(coroutine: Coroutine[Any, Any, T], on_interrupt: Callable[[], None] | None = None) -> T:
    """Waits for a coroutine, even where an event loop is running, as in a notebook.

    It runs in a thread of its own, so that Ctrl-C never lands in the middle of a step or of a write. Ctrl-C
    calls `on_interrupt` and is raised once the coroutine has wound up, or at once if it comes again.
    """
    if IN_BROWSER:
        return _blocking_in_browser(coroutine)
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(coroutine))
        except BaseException as error:
            outcome.set_exception(error)

    def finish(meanwhile: Callable[[], None]) -> T:
        while not outcome.done():
            meanwhile()
            wait([outcome], timeout=0.1)  # an endless wait is deaf to Ctrl-C on Windows
        return outcome.result()

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    try:
        return finish(lambda: None)
    except KeyboardInterrupt:
        if on_interrupt is not None:
            finish(on_interrupt)
        raise


def _blocking_in_browser(coroutine: Coroutine[Any, Any, T]) -> T:
    from pyodide.ffi import can_run_sync, run_sync  # type: ignore[import-not-found, unused-ignore]

    if not can_run_sync():
        coroutine.close()
        name = getattr(coroutine, "__name__", "")
        raise DeviceError(f"this browser cannot wait for a result; call `{name}` instead, and await it")
    return run_sync(coroutine)
