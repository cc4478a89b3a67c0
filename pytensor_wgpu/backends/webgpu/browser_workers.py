"""`Workers` in a browser, which compiles on threads of its own. Nothing here blocks unless it is asked to."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from typing import Any

from ...errors import DeviceError
from ..compile_progress import DELAY, compile_progress
from .browser import BrowserDevice, waited
from .device import Device, Handle, Readback
from .shaders import Shader
from .workers import Future


class BrowserWorkers:
    has_background = True

    def __init__(self, device: Device) -> None:
        assert isinstance(device, BrowserDevice)
        self._device = device

    def compile(self, shaders: Sequence[Shader], may_yield: bool) -> list[tuple[Shader, Handle]]:
        """The pipelines can be used at once: their work waits in `browser.js`."""
        pipelines = [self._device.create_pipeline(each.source, each.bindings) for each in shaders]
        if (progress := compile_progress.get()).show:
            progress.update(added=len(shaders))
            for each in pipelines:
                _started(self._device.compiled(each)).add_done_callback(lambda _: progress.update(done=1))
            asyncio.get_event_loop().call_later(1.1 * DELAY, progress.update)
        return list(zip(shaders, pipelines, strict=True))

    def start_compiling(self, shader: Shader) -> Future:
        pipeline = self._device.create_pipeline(shader.source, shader.bindings, in_background=True)
        return _started(self._device.compiled(pipeline))

    def start_reading(self, readbacks: Iterator[Readback]) -> list[Future]:
        self._device.begin_background()
        try:
            reads = [_started(each.wait_async()) for each in readbacks]
        finally:
            refusal = self._device.end_background()

        async def checked(read: Awaitable[bytes]) -> bytes:
            if message := await refusal:
                raise DeviceError(f"{self._device.adapter.name} refused some work: {message}")
            return await read

        return [_started(checked(each)) for each in reads]

    def wait(self, future: Future) -> None:
        waited(asyncio.wait([future]), "pw.tune_async()")


def _started(pending: Awaitable[Any]) -> asyncio.Future[Any]:
    """If nobody asks for its result, asyncio does not log its error."""
    future = asyncio.ensure_future(pending)
    future.add_done_callback(lambda _: future.cancelled() or future.exception())
    return future
