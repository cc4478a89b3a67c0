"""The parts of `torch.cuda` and `torch.accelerator` that `pytensor_wgpu.cuda` leaves out."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ... import amp, cuda
from ...backends.scope import current_scope
from ...backends.select import DEVICE_VARIABLE
from ...core import conversions
from ...core.devices import Device, cuda_device
from ...core.modes import Mode
from ...errors import ArgumentError, OutOfMemoryError
from ...ir.dtypes import DType, float16

__all__ = [
    "Event", "Stream", "OutOfMemoryError", "current_stream", "default_stream", "stream", "device", "init",
    "is_initialized", "get_device_capability", "get_device_properties", "mem_get_info", "memory_reserved",
    "memory_cached", "max_memory_cached",
    "max_memory_reserved", "reset_max_memory_allocated", "is_current_stream_capturing", "ipc_collect",
    "memory_stats", "get_arch_list", "_initialized",
]  # fmt: skip

Where = str | int | None

for _name, _kind in vars(conversions).items():  # FloatTensor and the like
    if isinstance(_kind, conversions.TypedTensorClass):
        globals()[_name] = type(_kind)(_name, (), {"dtype": _kind.dtype, "is_cuda": True})
        __all__.append(_name)


class _IsInitialized:
    """Reversible networks test this flag to learn whether the GPU's random state needs saving."""

    def __bool__(self) -> bool:
        return cuda.is_available()


is_initialized, _initialized = cuda.is_available, _IsInitialized()
memory_reserved, max_memory_reserved = cuda.memory_allocated, cuda.max_memory_allocated
memory_cached, max_memory_cached = memory_reserved, max_memory_reserved
reset_max_memory_allocated = cuda.reset_peak_memory_stats
ipc_collect = cuda.empty_cache


def set_default_device(device: Where) -> None:
    """None is the device that the program was started on."""
    named = os.environ.get(DEVICE_VARIABLE, "auto") if device is None else device
    current_scope().backend = Device(named)._backend  # type: ignore[arg-type]


def init() -> None:
    cuda_device(None)


def get_device_capability(device: Where = None) -> tuple[int, int]:
    """(0, 0), so that a program picks none of its kernels for NVIDIA's cards."""
    cuda_device(device)
    return 0, 0


def get_device_properties(device: Where = None) -> SimpleNamespace:
    """WebGPU does not tell how much memory there is, so `total_memory` is the budget."""
    name, budget = cuda_device(device).adapter, current_scope().memory_budget()
    return SimpleNamespace(name=name, total_memory=budget, major=0, minor=0, multi_processor_count=1)


def mem_get_info(device: Where = None) -> tuple[int, int]:
    total = get_device_properties(device).total_memory
    return total - cuda.memory_allocated(device), total


def memory_stats(device: Where = None) -> dict[str, int]:
    counts = {"current": cuda.memory_allocated(device), "peak": cuda.max_memory_allocated(device)}
    kinds = ("allocated", "active", "reserved")
    return {f"{kind}_bytes.all.{when}": count for kind in kinds for when, count in counts.items()}


def get_arch_list() -> list[str]:
    return []


def is_current_stream_capturing() -> bool:
    return False


@contextmanager
def device(device: Where) -> Iterator[None]:
    if device not in (None, -1):
        cuda_device(device)
    yield


class Event:
    """A point in time. With `enable_timing`, `record` waits for the device, so that the time is true."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._is_timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        if self._is_timed:
            cuda.synchronize()
            self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        if self._time is None or end_event._time is None:
            raise ArgumentError("elapsed_time: make both events with enable_timing=True, and record them")
        return 1000 * (end_event._time - self._time)

    def synchronize(self) -> None:
        cuda.synchronize()

    def query(self) -> bool:
        cuda.synchronize()
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """Work runs in the order that it was given, so there is nothing to wait for."""


class Stream:
    """WebGPU has one queue, and every stream is that queue."""

    def __init__(self, device: Where = None, priority: int = 0) -> None:
        self.device = cuda_device(device)

    def synchronize(self) -> None:
        cuda.synchronize()

    def wait_stream(self, stream: Stream) -> None:
        """Work runs in the order that it was given."""

    def wait_event(self, event: Event) -> None:
        """Work runs in the order that it was given."""

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


current_stream = default_stream = Stream


def stream(stream: Stream | None) -> Stream:
    return stream or Stream()


# torch.cuda.amp


def autocast(enabled: bool = True, dtype: DType = float16, cache_enabled: bool = True) -> Mode:
    return amp.autocast("cuda", dtype, enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


# torch.cuda.nvtx: marks for NVIDIA's profiler, which sees nothing here


def range_push(message: str = "") -> None:
    pass


range_pop = mark = range_push


# torch.accelerator


def current_accelerator(check_available: bool = False) -> Device | None:
    return cuda_device(None) if cuda.is_available() else None


current_device_index = current_device_idx = cuda.current_device
set_device_index = set_device_idx = cuda.set_device
