"""Turns a device's name into a backend. Nothing is opened until a tensor needs it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from ..errors import ArgumentError, DeviceError
from .base import Backend
from .cpu.backend import CpuBackend
from .meta import META
from .scope import PROCESS_SCOPE, current_scope

DEVICE_NAMES = ("auto", "webgpu", "cpu")
DEVICE_VARIABLE = "PYTENSOR_WGPU_DEVICE"
Limits = str | Mapping[str, int] | None

CPU = CpuBackend()
_opening = threading.RLock()


class Placement:
    """How the process treats tensors on different devices. `install_as_torch` sets it."""

    # Picks the device for an op whose tensors are apart. Without it, that op is an error.
    choose: Callable[[Sequence[Any]], Backend] | None = None
    has_named_gpu = False  # until then, PyTorch would have all of the program's tensors on the CPU


PLACEMENT = Placement()
_ADVICE = {
    "mps": "Use 'cuda', which means WebGPU, on Apple's GPUs too.",
    "xpu": "Use 'cuda', which means WebGPU, on Intel's GPUs too.",
    "meta": "For tensors without values, pass device='meta', or use `with pw.device('meta'):`.",
}
PYTORCH_DEVICES = ("cuda", *_ADVICE)


def open_backend(name: str, *, limits: Limits = None, adapter: str | None = None) -> Backend:
    """Opens the backend for a device name. The same arguments return the same backend each time."""
    if str(name).partition(":")[0] == "cuda" and limits is None and adapter is None:
        return _as_cuda(name)
    if name in ("cpu", "cpu:0"):
        return CPU
    if name not in DEVICE_NAMES:
        choices, advice = ", ".join(map(repr, DEVICE_NAMES)), _ADVICE.get(str(name).partition(":")[0])
        raise ArgumentError(
            f"unknown device {name!r}: choose from {choices}{f'. {advice}' if advice else ''}"
        )
    from .webgpu import opening  # late, so that importing the library loads no driver

    with _opening:
        if name == "auto" and adapter is None and (reason := opening.reason_for_numpy()):
            _say_once(reason)
            return CPU
        backend = opening.open_webgpu(limits, adapter)
        _say_once(opening.self_check_notice(adapter))
        return backend


def _as_cuda(name: str) -> Backend:
    """PyTorch programs call their GPU "cuda"."""
    if default_backend().name != "webgpu" and PLACEMENT.choose:
        if os.environ.get(DEVICE_VARIABLE) == "cpu":
            raise DeviceError(
                f"the program asks for the device {name!r}, which means WebGPU, but it was started with the "
                "device 'cpu'. Leave out --device cpu, or give the program its own option for the CPU."
            )
    elif default_backend().name != "webgpu":
        raise DeviceError(
            f"the device {name!r} means WebGPU where that is in use, but tensors are on NumPy here. Ask "
            'pw.cuda.is_available() first, or call pw.set_device("webgpu").'
        )
    if name not in ("cuda", "cuda:0"):
        raise DeviceError(f"there is no device {name!r}, only 'cuda:0'; pw.set_device chooses its adapter")
    PLACEMENT.has_named_gpu = True
    return backend_named("webgpu")


def with_kernels(backend: Backend, kernels: str) -> Backend:
    """The same device with another style of its family of kernels, if `kernels` names one."""
    if not kernels or not backend.kernels:
        return backend
    from .webgpu import opening

    with _opening:
        return opening.with_kernels(backend, kernels)


def reopen_backend(lost: Backend) -> Backend:
    from .webgpu import opening

    with _opening:
        return opening.reopen(lost)


async def find_adapters() -> None:
    """Finds the adapters in advance, so that `open_backend` does not block, even in a browser."""
    from .webgpu import opening

    await opening.host.find_adapters()


def device_notice() -> str:
    """Why the device "auto" is NumPy or has slower kernels, or an empty string."""
    from .webgpu import opening

    with _opening:
        return opening.reason_for_numpy() or opening.self_check_notice(None)


@cache
def _say_once(notice: str) -> None:
    if notice:
        print(f"pytensor-wgpu: {notice}", file=sys.stderr)


def default_backend() -> Backend:
    backend = current_scope().backend or PROCESS_SCOPE.backend
    if backend is None:
        backend = PROCESS_SCOPE.backend = open_backend(os.environ.get(DEVICE_VARIABLE) or "auto")
    return backend


def backend_named(name: str) -> Backend:
    """For a `device=` argument: "webgpu" means the WebGPU device in use, with its limits and adapter."""
    if type(name) is int:  # a GPU's number
        name = f"cuda:{name}"
    for chosen in (current_scope().backend, PROCESS_SCOPE.backend):
        if chosen is not None and chosen.name == name and not chosen.is_lost:
            return chosen
    return META if name == "meta" else open_backend(name)
