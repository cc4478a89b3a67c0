"""Finds adapters and opens devices. Equal settings share one device."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Mapping
from functools import partial

from ...errors import ArgumentError, DeviceError
from ..base import Backend
from .backend import WebGpuBackend
from .device import Adapter, Device, chosen_limits
from .self_check import FAMILIES, FAMILY_VARIABLE, CheckResult
from .target import ALL_KERNELS, default_kernels, family_of
from .tuning.tuner import Note

if sys.platform == "emscripten":
    from . import browser_host as host
else:
    from . import native_host as host

_devices: dict[tuple[object, ...], Device] = {}
_backends: dict[tuple[Device, str, tuple[str, ...]], WebGpuBackend] = {}


def list_adapters() -> list[Adapter]:
    """Best first."""
    return host.adapters()


def reason_for_numpy() -> str:
    """Why the device "auto" is not WebGPU, or nothing if it is."""
    if not any(adapter.is_hardware or host.AUTO_TAKES_SOFTWARE for adapter in list_adapters()):
        return host.reason_for_numpy()
    check_result = _check_result(None)
    return "" if check_result.family else f"This runs on the CPU with NumPy. {check_result.notice}"


def self_check_notice(wanted: str | None) -> str:
    return _check_result(wanted).notice


def open_webgpu(limits: str | Mapping[str, int] | None, wanted: str | None) -> WebGpuBackend:
    position = position_of(wanted)
    family, notice, denied, api = _check_result(wanted)
    position = next((n for n in host.other_apis(position) if list_adapters()[n].api == api), position)
    chosen = chosen_limits(limits, list_adapters()[position].limits)
    if family is None:
        raise DeviceError(f"{notice} Or choose the device 'cpu'; {FAMILY_VARIABLE}=gpu skips the check.")
    key = (position, *chosen.values())
    if key not in _devices or _devices[key].lost:
        _forget_lost()
        _devices[key] = host.open_device(position, chosen)
    tuned = host.remembered_kernels(position)
    kernels = tuned if tuned in ALL_KERNELS and family_of(tuned) == family == "software" else family
    return _backend(_devices[key], kernels, denied)


def reopen(lost: Backend) -> Backend:
    """On the same adapter, with the same limits and kernels. A browser may offer another adapter."""
    assert isinstance(lost, WebGpuBackend)
    adapter, limits = lost.device.adapter, lost.device.limits
    wanted = next((f"#{n}" for n, each in enumerate(list_adapters(), 1) if each is adapter), None)
    has_own_limits = limits == chosen_limits(None, adapter.limits)
    return with_kernels(open_webgpu(None if has_own_limits else limits, wanted), lost.kernels)


def _forget_lost() -> None:
    """Frees their memory, which the next device may need."""
    for each in [each for each in _backends if each[0].lost]:
        _backends.pop(each).release_all()
    for key in [key for key, device in _devices.items() if device.lost]:
        _devices.pop(key).destroy()
        gc.collect()  # a trainer and its tensors are in reference cycles


def _backend(device: Device, kernels: str, denied: tuple[str, ...]) -> WebGpuBackend:
    kernels = kernels if kernels in ALL_KERNELS else default_kernels(device.adapter, kernels)
    if (device, kernels, denied) not in _backends:
        backend, position = WebGpuBackend(device, kernels, denied), _position_of_device(device)
        backend.tuner.use(
            Note(partial(host.remembered_tilings, position), partial(host.remember_tilings, position))
        )
        _backends[device, kernels, denied] = backend
    return _backends[device, kernels, denied]


def _position_of_device(device: Device) -> int:
    """Two equal cards have equal adapters, and share their notes."""
    adapters = list_adapters()
    return adapters.index(device.adapter) if device.adapter in adapters else 0


def with_kernels(backend: Backend, kernels: str) -> Backend:
    """Only within the family, which is the one that passed the self-check."""
    assert isinstance(backend, WebGpuBackend)
    is_offered = kernels in ALL_KERNELS and family_of(kernels) == family_of(backend.kernels)
    return _backend(backend.device, kernels, backend.denied) if is_offered else backend


def remember_kernels(backend: Backend) -> None:
    """Makes this backend's kernels its adapter's default from now on."""
    assert isinstance(backend, WebGpuBackend)
    host.remember_kernels(_position_of_device(backend.device), backend.kernels)


def position_of(wanted: str | None) -> int:
    """`wanted` is part of a name, or a number such as "#2", which tells two equal cards apart."""
    names = list(map(_full_name, list_adapters()))
    if not names:
        raise DeviceError(host.absence())
    for position in range(len(names)):
        if _is_named(position, wanted):
            return position
    raise ArgumentError(f"no adapter's name contains {wanted!r}. This machine has: {'; '.join(names)}")


def _full_name(adapter: Adapter) -> str:
    return f"{adapter.name} ({adapter.api})"


def _is_named(position: int, wanted: str | None) -> bool:
    name = _full_name(list_adapters()[position])
    return wanted in (None, f"#{position + 1}") or str(wanted).lower() in name.lower()


def _check_result(wanted: str | None) -> CheckResult:
    """A family that the user forces is taken on trust. No adapter is tried that the user has ruled out."""
    position = position_of(wanted)
    forced = os.environ.get(FAMILY_VARIABLE)
    if forced and forced not in (*FAMILIES, *ALL_KERNELS):
        choices = ", ".join((*FAMILIES, *ALL_KERNELS))
        raise ArgumentError(f"{FAMILY_VARIABLE} must be one of {choices}; not {forced!r}")
    if forced:
        return CheckResult(forced)
    return host.check_result(position, tuple(n for n in host.other_apis(position) if _is_named(n, wanted)))
