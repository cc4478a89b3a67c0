"""The device protocol on wgpu-py."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakSet, finalize

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._api import GPUShaderModule, ffi, lib, libf, new_struct_p, to_c_string_view

from ...errors import DeviceError, Error, OutOfMemoryError
from .device import (
    END_OF_USER_SOURCE,
    FORKED,
    LIMIT_NAMES,
    OPTIONAL_FEATURES,
    Adapter,
    BindingKind,
    Command,
    Copy,
    Dispatch,
    Handle,
    Readback,
    Span,
    has_software_name,
    lost_device,
    rejected_shader,
)
from .native_queue import NativeQueue
from .panics import PanicError
from .timing import are_timestamps, try_timestamps

_KINDS = {"DiscreteGPU": "discrete GPU", "IntegratedGPU": "integrated GPU", "CPU": "software"}
_PREFERENCE = ("discrete GPU", "integrated GPU", "GPU", "software")

_FEW_CORES = 4
_FEATURE_NAMES = {"subgroups": "subgroup"}  # where wgpu has its own
_TEXTURE_LAYOUTS = {
    "texture": {"texture": {"sample_type": "unfilterable-float"}},
    "storage-texture": {"storage_texture": {"access": "write-only", "format": "rgba32float"}},
    "word-texture": {"texture": {"sample_type": "uint"}},
    "storage-word-texture": {"storage_texture": {"access": "write-only", "format": "rgba32uint"}},
}
_USAGE = wgpu.BufferUsage
_SMALL_READ = 4096  # staging buffers of this size are kept


@cache
def adapters() -> list[tuple[Adapter, Any]]:
    """Each with its wgpu-py object, best first."""
    if sys.platform == "linux":
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # or Mesa prints a complaint
        # Linux often wakes two of lavapipe's threads on one core. With more threads, no core then idles.
        if (cores := len(os.sched_getaffinity(0))) <= _FEW_CORES:
            os.environ.setdefault("LP_NUM_THREADS", str(2 * cores))
    logging.getLogger("wgpu").setLevel(logging.ERROR)  # it warns of each API that a machine lacks
    found = []
    for each in wgpu.gpu.enumerate_adapters_sync():
        name = each.info["device"]
        kind = "software" if has_software_name(name) else _KINDS.get(each.info["adapter_type"], "GPU")
        limits = {limit: each.limits[limit] for limit in LIMIT_NAMES}
        if limits["max-storage-buffers-per-shader-stage"] >= 8:  # old OpenGL has no compute shaders
            driver = f"{each.info['vendor']} {each.info['description']}".strip()
            found.append((Adapter(name, kind, each.info["backend_type"], limits, driver), each))
    return sorted(found, key=lambda pair: (_PREFERENCE.index(pair[0].kind), "GL" in pair[0].api))


def _cause(error: Exception) -> str:
    if isinstance(error, PanicError):
        return "its driver has failed or was reset"
    return str(error).strip().splitlines()[-1].strip()


class _Pipeline(NamedTuple):
    compiled: Any
    layout: Any


_opened: WeakSet[NativeDevice] = WeakSet()
_inherited: list[NativeDevice] = []


def _after_fork() -> None:
    """The driver's threads are not copied, so a wait for it would never end."""
    for device in _opened:
        device.lost = FORKED
        device._closing.detach()
        _inherited.append(device)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class NativeDevice:
    def __init__(self, adapter: Adapter, native: Any, limits: Mapping[str, int]) -> None:
        if _inherited:
            raise lost_device(FORKED)
        self.adapter, self.limits = adapter, limits
        self.lost: str | None = None
        names = {each: _FEATURE_NAMES.get(each, each) for each in OPTIONAL_FEATURES}
        self.features = frozenset(each for each, name in names.items() if name in native.features)
        asked = {"required_limits": dict(limits), "required_features": [names[x] for x in self.features]}
        try:
            self._queue = NativeQueue(partial(native.request_device_sync, **asked))
        except (RuntimeError, wgpu.GPUError, PanicError) as error:
            raise DeviceError(f"the adapter {adapter.name} could not be opened: {_cause(error)}") from None
        self._device = self._queue.device
        # wgpu-py has no name for this, and a tick is not a nanosecond on AMD's and Intel's GPUs.
        self.timestamp_period: float = libf.wgpuQueueGetTimestampPeriod(self._device.queue._internal) or 1.0
        self._has_timestamps: bool | None = None  # until they have been tried
        self._layouts: dict[tuple[BindingKind, ...], tuple[Any, Any]] = {}
        self._idle_staging: deque[Any] = deque(maxlen=8)
        self._closing = finalize(self, self._queue.close)  # also when Python exits
        _opened.add(self)

    @contextmanager
    def _driver(self) -> Iterator[None]:
        """Turns wgpu's errors and panics into ours. After the first sign of loss, wgpu is called no more."""
        if self.lost:
            raise lost_device(self.lost)
        try:
            yield
        except (RuntimeError, wgpu.GPUError, PanicError) as error:
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> Error:
        cause = _cause(error)
        # A write panics only if it gets no memory for its commands.
        is_full = isinstance(error, PanicError) and self._queue.is_writing
        is_full |= isinstance(error, wgpu.GPUOutOfMemoryError) or "memory" in cause.lower()
        if not self.lost and (isinstance(error, PanicError) or not self._is_valid()):
            self.lost = "it ran out of memory" if is_full else cause
        if is_full:
            advice = f"{self.adapter.name} is out of memory. Use a smaller batch or model."
            return OutOfMemoryError(f"{advice} Also, {lost_device(self.lost)}" if self.lost else advice)
        if self.lost:
            return lost_device(self.lost)
        return DeviceError(f"{self.adapter.name} refused some work: {cause}")

    def _is_valid(self) -> bool:
        """wgpu gives a device up after most errors of its driver, and then refuses even this."""
        try:
            self._device.create_bind_group_layout(entries=[])
        except wgpu.GPUError:
            return False
        return True

    def create_buffer(self, nbytes: int) -> Handle:
        with self._driver():
            usage = _USAGE.STORAGE | _USAGE.UNIFORM | _USAGE.COPY_SRC | _USAGE.COPY_DST
            return self._device.create_buffer(size=nbytes, usage=usage)

    def create_texture(self, width: int, height: int, of_words: bool = False) -> Handle:
        with self._driver():
            usage = wgpu.TextureUsage.TEXTURE_BINDING | wgpu.TextureUsage.STORAGE_BINDING
            format = "rgba32uint" if of_words else "rgba32float"
            texture = self._device.create_texture(size=(width, height, 1), format=format, usage=usage)
            return texture.create_view()

    def write(self, buffer: Handle, words: np.ndarray) -> None:
        with self._driver():
            self._queue.write(buffer, words)

    def create_pipeline(self, source: str, bindings: Sequence[BindingKind]) -> Handle:
        with self._driver():
            group_layout, layout = self._layout(tuple(bindings))
            code = source.replace("enable subgroups;", "")  # Chrome needs this line, and wgpu rejects it
            try:
                stage = {"module": self._shader_module(code), "entry_point": "main"}
                return _Pipeline(
                    self._device.create_compute_pipeline(layout=layout, compute=stage), group_layout
                )
            except wgpu.GPUValidationError as error:
                if not self._is_valid():  # which is no fault of the shader
                    raise
                message = str(error)
        raise rejected_shader(message, source)

    def _shader_module(self, code: str) -> Any:
        """wgpu adds a counter to every loop, which costs a GPU registers. Only users' loops need it."""
        if END_OF_USER_SOURCE in code or not self.adapter.is_hardware:
            return self._device.create_shader_module(code=code)
        wgsl = new_struct_p("WGPUShaderSourceWGSL *", code=to_c_string_view(code))
        wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        about = new_struct_p(
            "WGPUShaderModuleDescriptor *", nextInChain=ffi.cast("WGPUChainedStruct *", wgsl)
        )
        checks = lib.WGPUShaderRuntimeChecks_BoundsChecks
        module = libf.wgpuDeviceCreateShaderModuleTrusted(self._device._internal, about, checks)
        return GPUShaderModule("", module, self._device)

    def _layout(self, bindings: tuple[BindingKind, ...]) -> tuple[Any, Any]:
        if bindings not in self._layouts:
            entries = [
                {"binding": n, "visibility": wgpu.ShaderStage.COMPUTE}
                | _TEXTURE_LAYOUTS.get(kind, {"buffer": {"type": kind}})
                for n, kind in enumerate(bindings)
            ]
            group = self._device.create_bind_group_layout(entries=entries)
            self._layouts[bindings] = group, self._device.create_pipeline_layout(bind_group_layouts=[group])
        return self._layouts[bindings]

    def create_bind_group(self, pipeline: Handle, resources: Sequence[Span | Handle]) -> Handle:
        entries = [
            {"binding": n, "resource": each._asdict() if isinstance(each, Span) else each}
            for n, each in enumerate(resources)
        ]
        with self._driver():
            return self._device.create_bind_group(layout=pipeline.layout, entries=entries)

    def record(self, commands: Sequence[Command]) -> Handle:
        return list(commands)  # a command buffer cannot be submitted twice

    def submit(self, work: Sequence[Command | Handle]) -> None:
        with self._driver():
            self._queue.submit(self._encoded(work))

    def _encoded(self, work: Sequence[Command | Handle]) -> Any:
        encoder = self._device.create_command_encoder()
        compute = pipeline = None
        for command in (each for part in work for each in (part if isinstance(part, list) else [part])):
            if isinstance(command, Dispatch):
                if compute is None:
                    compute, pipeline = encoder.begin_compute_pass(), None
                # Past wgpu-py's wrappers, which cost more than the calls. Errors come when the pass ends.
                if command.pipeline is not pipeline:
                    pipeline = command.pipeline
                    lib.wgpuComputePassEncoderSetPipeline(compute._internal, pipeline.compiled._internal)
                lib.wgpuComputePassEncoderSetBindGroup(
                    compute._internal, 0, command.bind_group._internal, 0, ffi.NULL
                )
                lib.wgpuComputePassEncoderDispatchWorkgroups(compute._internal, command.x, command.y, 1)
                continue
            if compute is not None:
                compute.end()
                compute = None
            source, target = command
            encoder.copy_buffer_to_buffer(source.buffer, source.offset, *target)
        if compute is not None:
            compute.end()
        return encoder.finish()

    def submit_and_read(self, work: Sequence[Command | Handle], spans: Sequence[Span]) -> _NativeReadback:
        nbytes = sum(span.size for span in spans)
        with self._driver():
            if nbytes <= _SMALL_READ and self._idle_staging:
                staging = self._idle_staging.pop()
            else:
                usage = _USAGE.MAP_READ | _USAGE.COPY_DST
                staging = self._device.create_buffer(size=max(nbytes, _SMALL_READ), usage=usage)
        offsets = accumulate((span.size for span in spans), initial=0)
        copies = [Copy(s, Span(staging, at, s.size)) for s, at in zip(spans, offsets, strict=False)]
        with self._driver():
            index = self._queue.submit(self._encoded([*work, *copies]))
        return _NativeReadback(self, staging, index, nbytes)

    @property
    def has_timestamps(self) -> bool:
        """Lavapipe 22 writes one without waiting for the work, and a wait costs a software adapter little."""
        if self._has_timestamps is None:
            is_offered = self.adapter.is_hardware and "timestamp-query" in self.features
            self._has_timestamps = is_offered and are_timestamps(try_timestamps(self).wait())
        return self._has_timestamps

    @has_timestamps.setter
    def has_timestamps(self, do_work: bool) -> None:
        self._has_timestamps = do_work

    def submit_and_time(self, dispatches: Sequence[Dispatch], on_host: bool = False) -> Readback:
        if on_host or not self.adapter.is_hardware:
            return self._timed_by_host(dispatches)
        count = 2 * len(dispatches)
        with self._driver():
            clocks = self._device.create_query_set(type="timestamp", count=count)
            times = self._device.create_buffer(size=8 * count, usage=_USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC)
            encoder = self._device.create_command_encoder()
            for n, (pipeline, group, x, y) in enumerate(dispatches):
                marks = {"beginning_of_pass_write_index": 2 * n, "end_of_pass_write_index": 2 * n + 1}
                compute = encoder.begin_compute_pass(timestamp_writes={"query_set": clocks, **marks})
                compute.set_pipeline(pipeline.compiled)
                compute.set_bind_group(0, group)
                compute.dispatch_workgroups(x, y, 1)
                compute.end()
            # On macOS 26, timestamps are zero unless they are resolved after their work has ended.
            self._queue.wait(self._queue.submit(encoder.finish()))
            encoder = self._device.create_command_encoder()
            encoder.resolve_query_set(clocks, 0, count, times, 0)
            self._queue.submit(encoder.finish())
        return self.submit_and_read([], [Span(times, 0, 8 * count)])

    def _timed_by_host(self, dispatches: Sequence[Dispatch]) -> Readback:
        times = []
        for work in ([], *([each] for each in dispatches)):
            with self._driver():
                commands = self._encoded(work)
                times.append(time.perf_counter_ns())
                self._queue.wait(self._queue.submit(commands))
                times.append(time.perf_counter_ns())
        return _Known((np.array(times[2:]) / self.timestamp_period).astype(np.int64).tobytes())

    def destroy(self) -> None:
        self.lost = self.lost or "it was destroyed"
        if self.lost != FORKED:
            self._queue.finish()


class _Known(NamedTuple):
    data: bytes

    def wait(self) -> bytes:
        return self.data

    async def wait_async(self) -> bytes:
        return self.data


class _NativeReadback(NamedTuple):
    device: NativeDevice
    staging: Any
    submit: int
    nbytes: int

    def wait(self) -> bytes:
        with self.device._driver():
            data = self.device._queue.read(self.staging, self.nbytes, self.submit)
        if self.nbytes <= _SMALL_READ:
            self.device._idle_staging.append(self.staging)
        return data

    async def wait_async(self) -> bytes:
        return await asyncio.to_thread(self.wait)
