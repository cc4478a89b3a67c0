"""The device protocol on `navigator.gpu`, under Pyodide. `browser.js` holds the GPU objects."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pyodide.code import run_js
from pyodide.ffi import can_run_sync, run_sync

from ...errors import CannotWaitError, DeviceError, Error, OutOfMemoryError
from .device import (
    LIMIT_NAMES,
    OPTIONAL_FEATURES,
    Adapter,
    BindingKind,
    Command,
    Copy,
    Dispatch,
    Handle,
    Span,
    has_software_name,
    lost_device,
    rejected_shader,
)

T = TypeVar("T")

_DISPATCH, _COPY, _RECORDING = range(3)
_BROWSERS = "a current Chrome or Edge, Safari 26, or Firefox 141 or later on Windows"
_ABSENCES = {
    "insecure": "Browsers offer WebGPU only over HTTPS or on localhost, and this page came from {}. "
    "Open it with https://, or on localhost.",
    "unsupported": f"This browser has no WebGPU, or has it turned off. To get it, use {_BROWSERS}.",
    "no adapter": "This browser has WebGPU but offers no adapter. Turn on hardware acceleration in its "
    "settings, and update your GPU's driver; chrome://gpu or about:support says what is blocked.",
    "refused": "This browser could not open its WebGPU adapter ({}). Restart it, or update the driver.",
}


def waited(pending: Awaitable[T], instead: str) -> T:
    """Blocks, which takes JavaScript Promise Integration."""
    if not can_run_sync():
        if asyncio.iscoroutine(pending):
            pending.close()
        raise CannotWaitError(f"this browser cannot wait for the GPU here; write `await {instead}` instead")
    return run_sync(pending)


class Connection:
    """One `GPUDevice`, with the adapter's real limits."""

    def __init__(self, gpu: Any) -> None:
        about = json.loads(gpu.about)
        kind = "software" if about["isFallback"] or has_software_name(about["name"]) else "GPU"
        self.adapter = Adapter(about["name"], kind, "browser", about["limits"])
        self.features = frozenset(about["features"])
        self.tuned: str = about["tuned"]
        self.checked: str = about["checked"]  # the version of the kernels that last passed the self-check
        self.tilings: str = about["tilings"]
        self.has_timestamps = False  # until they have been tried
        self.gpu = gpu
        self.lost: str | None = None
        self.loss = asyncio.ensure_future(self._note_loss())

    async def _note_loss(self) -> None:
        self.lost = await self.gpu.lost

    def error_for(self, failure: Any) -> Error:
        if failure.kind == "lost":
            self.lost = failure.message
            return lost_device(failure.message)
        if failure.kind == "shader":
            return rejected_shader(failure.message, failure.source)
        if failure.kind == "memory":
            return OutOfMemoryError(f"{self.adapter.name} is out of memory. Use a smaller batch or model.")
        return DeviceError(f"{self.adapter.name} refused some work: {failure.message.strip()}")


async def connect() -> Connection:
    """Raises a `DeviceError` that says why there is no WebGPU, and how to get it."""
    scripts = (Path(__file__).with_name(name) for name in ("browser.js", "browser_timing.js"))
    connect_gpu, timers = (run_js(each.read_text("utf-8")) for each in scripts)
    gpu = await connect_gpu(" ".join(LIMIT_NAMES), " ".join(OPTIONAL_FEATURES), timers)
    if hasattr(gpu, "kind"):
        raise DeviceError(_ABSENCES[gpu.kind].format(gpu.message))
    return Connection(gpu)


class _Object:
    """A GPU object's number. It keeps alive what it uses, and is released with its last reference."""

    __slots__ = ("_release", "_uses", "id")

    def __init__(self, id: int, release: Any, uses: object = None) -> None:
        self.id, self._release, self._uses = id, release, uses

    def __del__(self) -> None:
        self._release(self.id)


class BrowserDevice:
    """Errors come with the next read-back, since a browser reports none sooner."""

    timestamp_period = 1.0

    def __init__(self, connection: Connection, limits: Mapping[str, int]) -> None:
        self.adapter, self.features, self.limits = connection.adapter, connection.features, limits
        self.has_timestamps = connection.has_timestamps
        self._connection = connection
        self._release = connection.gpu.release

    @property
    def lost(self) -> str | None:
        return self._connection.lost

    @lost.setter
    def lost(self, reason: str | None) -> None:
        self._connection.lost = reason

    @property
    def _gpu(self) -> Any:
        if self._connection.lost:
            raise lost_device(self._connection.lost)
        return self._connection.gpu

    def create_buffer(self, nbytes: int) -> Handle:
        return _Object(self._gpu.createBuffer(nbytes), self._release)

    def create_texture(self, width: int, height: int, of_words: bool = False) -> Handle:
        return _Object(self._gpu.createTexture(width, height, of_words), self._release)

    def write(self, buffer: Handle, words: np.ndarray) -> None:
        self._gpu.write(buffer.id, np.ascontiguousarray(words).view(np.uint8))

    def create_pipeline(
        self, source: str, bindings: Sequence[BindingKind], in_background: bool = False
    ) -> Handle:
        """Later work waits for it, unless it is `in_background`. Then it may be used only once `compiled`."""
        return _Object(self._gpu.createPipeline(source, " ".join(bindings), in_background), self._release)

    async def compiled(self, pipeline: Handle) -> Handle:
        if failure := await self._gpu.compiled(pipeline.id):
            raise self._connection.error_for(failure)
        return pipeline

    def begin_background(self) -> None:
        """Until `end_background`, no read takes the errors of other work, and none gets this work's."""
        self._gpu.beginBackground()

    def end_background(self) -> Awaitable[str]:
        """Gives the message of an error in that work, or an empty one."""
        return self._connection.gpu.endBackground()

    def create_bind_group(self, pipeline: Handle, resources: Sequence[Span | Handle]) -> Handle:
        group = self._gpu.createBindGroup(pipeline.id, _listed(resources))
        return _Object(group, self._release, tuple(resources))

    def record(self, commands: Sequence[Command]) -> Handle:
        return _Object(self._gpu.record(_encoded(commands)), self._release, tuple(commands))

    def submit(self, work: Sequence[Command | Handle]) -> None:
        self._gpu.submit(_encoded(work))

    def submit_and_read(self, work: Sequence[Command | Handle], spans: Sequence[Span]) -> _BrowserReadback:
        return _BrowserReadback(self._connection, self._gpu.submitAndRead(_encoded(work), _listed(spans)))

    def submit_and_time(self, dispatches: Sequence[Dispatch], on_host: bool = False) -> _BrowserReadback:
        timed = self._gpu.submitAndTimeOnHost if on_host else self._gpu.submitAndTime
        return _BrowserReadback(self._connection, timed(_encoded(dispatches)))

    def destroy(self) -> None:
        self.lost = "it was destroyed"
        self._connection.gpu.destroy()


def _listed(resources: Sequence[Span | Handle]) -> str:
    return f"[{','.join(map(_resource, resources))}]"


def _resource(resource: Span | Handle) -> str:
    if isinstance(resource, Span):
        return f"[{resource.buffer.id},{resource.offset},{resource.size}]"
    return f"[{resource.id}]"


def _encoded(work: Sequence[Command | Handle]) -> str:
    return f"[{','.join(map(_command, work))}]"


def _command(command: Command | Handle) -> str:
    if isinstance(command, Dispatch):
        return f"[{_DISPATCH},{command.pipeline.id},{command.bind_group.id},{command.x},{command.y}]"
    if isinstance(command, Copy):
        (source, start, _), (target, offset, size) = command
        return f"[{_COPY},{source.id},{target.id},{start},{offset},{size}]"
    return f"[{_RECORDING},{command.id}]"


class _BrowserReadback(NamedTuple):
    connection: Connection
    promise: Awaitable[Any]

    def wait(self) -> bytes:
        return waited(self.wait_async(), "tensor.numpy_async()")

    async def wait_async(self) -> bytes:
        outcome = await self.promise
        if hasattr(outcome, "kind"):
            raise self.connection.error_for(outcome)
        return outcome.to_bytes()
