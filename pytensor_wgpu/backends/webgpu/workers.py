"""Compiles shaders side by side, and runs work that no caller waits for. `browser_workers` does so in a page.

wgpu-py releases the GIL in every call to the driver, and captures errors for each thread apart.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

from ..compile_progress import compile_progress
from ..scheduler import yield_point
from .device import Device, Handle, Readback
from .shaders import Shader

MAX_THREADS = 8  # a compiler's thread can take hundreds of megabytes
POLL = 0.1  # seconds; an endless wait is deaf to Ctrl-C on Windows

Future = Any  # of `concurrent.futures`, or in a browser of `asyncio`


class Workers(Protocol):
    has_background: bool  # without it, every future is done when it is returned

    def compile(self, shaders: Sequence[Shader], may_yield: bool) -> Iterable[tuple[Shader, Handle]]:
        """Gives the pipelines in any order. A shader's error is raised after them, or with the next read."""

    def start_compiling(self, shader: Shader) -> Future:
        """Other work does not wait for this pipeline, and only the future gets its error."""

    def start_reading(self, readbacks: Iterator[Readback]) -> list[Future]:
        """Iterating submits the work. Its errors and those of other work are kept apart."""

    def wait(self, future: Future) -> None: ...


def workers_for(device: Device) -> Workers:
    if sys.platform == "emscripten":
        from .browser_workers import BrowserWorkers

        return BrowserWorkers(device)
    return ThreadWorkers(device)


class ThreadWorkers:
    def __init__(self, device: Device) -> None:
        self._device = device
        # OpenGL has one context, and wgpu aborts if a thread waits long for it.
        self.has_background = "GL" not in device.adapter.api
        self._threads = min(max(os.cpu_count() or 1, 2), MAX_THREADS) if self.has_background else 1
        self._pool = futures.ThreadPoolExecutor(self._threads, "pytensor-wgpu-compiler")

    def _start(self, work: Callable[..., Any], *arguments: Any) -> futures.Future[Any]:
        if self.has_background and not self._device.lost:  # a forked process has none of the threads
            with suppress(RuntimeError):  # Python is exiting, and starts no more
                return self._pool.submit(work, *arguments)
        future: futures.Future[Any] = futures.Future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def compile(self, shaders: Sequence[Shader], may_yield: bool) -> Iterator[tuple[Shader, Handle]]:
        """A caller queues no more than there are threads, so that a server's visitors take turns."""
        # The longest go first, so that the threads end together.
        waiting = iter(sorted(shaders, key=lambda shader: -len(shader.source)))
        running: dict[futures.Future[Handle], Shader] = {}
        errors: dict[Shader, BaseException] = {}
        progress, left = compile_progress.get(), len(shaders)
        progress.update(added=left)
        try:
            while left:
                for shader in islice(waiting, self._threads - len(running)):
                    running[self.start_compiling(shader)] = shader
                finished, _ = futures.wait(running, POLL, futures.FIRST_COMPLETED)
                left -= len(finished)
                progress.update(done=len(finished))
                for future in finished:
                    if error := future.exception():
                        errors[running.pop(future)] = error
                    else:
                        yield running.pop(future), future.result()
                if may_yield:
                    yield_point()
        finally:
            progress.update(added=-left)
        if errors:
            raise next(errors[shader] for shader in shaders if shader in errors)

    def start_compiling(self, shader: Shader) -> Future:
        return self._start(self._device.create_pipeline, shader.source, shader.bindings)

    def start_reading(self, readbacks: Iterator[Readback]) -> list[Future]:
        return [self._start(each.wait) for each in readbacks]

    def wait(self, future: Future) -> None:
        while not future.done():
            futures.wait([future], POLL)
            compile_progress.get().update()
