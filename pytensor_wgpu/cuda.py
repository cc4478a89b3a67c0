"""`torch.cuda`, for programs that choose their device by it. "cuda" is WebGPU, where that is in use."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .amp import GradScaler
from .backends.select import default_backend
from .core.devices import cuda_device
from .core.generator import default_generator
from .core.modes import Mode, autocast
from .core.ops.creation import zeros
from .core.pending import flush
from .ir.dtypes import DType, float16

# fmt: off
__all__ = [
    "amp", "current_device", "device_count", "empty_cache", "get_device_name", "is_available",
    "is_bf16_supported", "manual_seed", "manual_seed_all", "max_memory_allocated", "memory_allocated",
    "reset_peak_memory_stats", "set_device", "synchronize",
]
# fmt: on


def is_available() -> bool:
    """Whether new tensors are made on WebGPU."""
    return default_backend().name == "webgpu"


def device_count() -> int:
    """1 if new tensors are made on WebGPU, and otherwise 0."""
    return int(is_available())


def current_device() -> int:
    """0, the index of the only device. It is an error unless `is_available()`."""
    cuda_device(None)
    return 0


def set_device(device: str | int) -> None:
    """Checks that `device` is the one in use, and changes nothing. `pw.set_device` chooses an adapter."""
    cuda_device(device)


def get_device_name(device: str | int | None = None) -> str:
    """The name of the WebGPU adapter."""
    return cuda_device(device).adapter


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """True if `including_emulation`: bfloat16 is a way to store, and kernels compute in float32."""
    return including_emulation


def synchronize(device: str | int | None = None) -> None:
    """Waits for all work so far, and raises any error that it ran into."""
    zeros((), device=cuda_device(device)).item()


def manual_seed(seed: int) -> None:
    """Seeds the default generator if `is_available()`. Unlike in PyTorch, CPU tensors draw from it too."""
    if is_available():
        default_generator().manual_seed(seed)


manual_seed_all = manual_seed


def memory_allocated(device: str | int | None = None) -> int:
    """The bytes in use on the WebGPU device, or 0 without one."""
    return cuda_device(device)._backend.stats().live_bytes if is_available() else 0


def max_memory_allocated(device: str | int | None = None) -> int:
    """The peak of `memory_allocated`."""
    return cuda_device(device)._backend.stats().peak_bytes if is_available() else 0


def reset_peak_memory_stats(device: str | int | None = None) -> None:
    """Starts `max_memory_allocated` again from what is in use on the `device` now."""
    if is_available():
        flush()
        counter = cuda_device(device)._backend.memory_counter
        counter.peak = counter.live


def empty_cache() -> None:
    """Does nothing: the buffer pool releases idle memory by itself."""


def _autocast(enabled: bool = True, dtype: DType = float16) -> Mode:
    return autocast("cuda", dtype, enabled)


def _grad_scaler(*args: Any, **kwargs: Any) -> GradScaler:
    return GradScaler("cuda", *args, **kwargs)


amp = SimpleNamespace(autocast=_autocast, GradScaler=_grad_scaler)
amp.__doc__ = "`autocast` and `GradScaler` as in `torch.cuda.amp`, which take no device argument."
