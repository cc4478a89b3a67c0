"""Times kernels for the profiler: by the device's timestamps where they work, and otherwise on the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base import KernelTime, Timing
from .device import Device, Dispatch, Readback, Span
from .lowering.launches import Launch

_TRIAL = """@group(0) @binding(0) var<storage, read_write> count: u32;
@compute @workgroup_size(1) fn main() { count += 1u; }"""


def try_timestamps(device: Device) -> Readback:
    """Times an idle kernel. A user's cannot be run again if its timestamps turn out to be zero."""
    pipeline = device.create_pipeline(_TRIAL, ["storage"])
    group = device.create_bind_group(pipeline, [Span(device.create_buffer(4), 0, 4)])
    return device.submit_and_time([Dispatch(pipeline, group, 1, 1)] * 4)


def _ticks(data: bytes) -> np.ndarray:
    """For each dispatch, or NaN. A timestamp that was not written is zero, or on Metal all ones."""
    start, end = np.frombuffer(data, np.int64).reshape(-1, 2).T
    return np.where((start > 0) & (end >= start), end - start, math.nan)


def are_timestamps(data: bytes) -> bool:
    return not np.isnan(_ticks(data)).any()


class _Timestamps(NamedTuple):
    device: Device
    readback: Readback
    kernels: list[KernelTime]

    def wait(self) -> list[KernelTime]:
        return self._timed(self.readback.wait())

    async def wait_async(self) -> list[KernelTime]:
        return self._timed(await self.readback.wait_async())

    def _timed(self, data: bytes) -> list[KernelTime]:
        if not are_timestamps(data):
            self.device.has_timestamps = False
        times = (_ticks(data) * self.device.timestamp_period / 1e6).tolist()
        return [kernel._replace(ms=ms) for kernel, ms in zip(self.kernels, times, strict=True)]


def submit_timed(device: Device, dispatches: Sequence[Dispatch], launches: Sequence[Launch]) -> Timing:
    on_host = not device.has_timestamps
    kernels = [
        KernelTime(x.name, x.path, math.nan, x.shader.source, math.prod(x.grid), x.flops, x.nbytes, on_host)
        for x in launches
    ]
    return _Timestamps(device, device.submit_and_time(dispatches, on_host), kernels)
