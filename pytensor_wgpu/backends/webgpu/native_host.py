"""How adapters are found and checked outside a browser. `browser_host` has the same functions."""

from __future__ import annotations

import hashlib
import json
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import wgpu

from ...errors import DeviceError
from ...ir.graph import Operand
from ...resources import cache_folder
from ..base import Backend
from ..budget import note_adapter
from . import native
from .device import Adapter, Device, chosen_limits
from .self_check import FAMILIES, CheckResult, check_kernels, checks_for, kernels_version

AUTO_TAKES_SOFTWARE = False  # NumPy is faster
_FULL_APIS = ("Vulkan", "D3D12")  # wgpu supports OpenGL only in part


async def find_adapters() -> None:
    """Nothing needs waiting for here."""


def adapters() -> list[Adapter]:
    return [adapter for adapter, _ in native.adapters()]


def absence() -> str:
    advice = "Install your GPU's driver"
    if sys.platform == "linux":
        advice += ", or a software adapter with `sudo apt-get install mesa-vulkan-drivers`"
    return f"no WebGPU adapter was found. {advice}; or choose the device 'cpu'."


def reason_for_numpy() -> str:
    return (
        "no GPU adapter was found, so this runs on the CPU with NumPy. For WebGPU, "
        "install your GPU's driver, or ask for the device 'webgpu' to use a software adapter."
    )


def open_device(position: int, limits: Mapping[str, int]) -> Device:
    adapter, about = native.adapters()[position]
    note_adapter(adapter.kind == "discrete GPU", adapter.limits["max-buffer-size"])
    return native.NativeDevice(adapter, about, limits)


def other_apis(position: int) -> list[int]:
    """The same GPU under Vulkan or D3D12. Equal cards are taken to be in the same order under both."""
    cards = [(about.info["vendor_id"], about.info["device_id"]) for _, about in native.adapters()]
    apis = [adapter.api for adapter in adapters()]

    def equal_cards(api: str) -> list[int]:
        return [n for n, each in enumerate(zip(cards, apis, strict=True)) if each == (cards[position], api)]

    rank = equal_cards(apis[position]).index(position)
    return [n for api in _FULL_APIS if api != apis[position] for n in equal_cards(api)[rank : rank + 1]]


@cache
def check_result(position: int, others: tuple[int, ...]) -> CheckResult:
    """What passed is remembered until the adapter, its driver or a library changes. `others` may stand in."""
    about = [*map(_identity, (position, *others)), kernels_version()]
    note = cache_folder() / "checked adapters" / hashlib.sha256(" ".join(about).encode()).hexdigest()[:32]
    with suppress(OSError, ValueError, TypeError):
        family, notice, denied, api = json.loads(note.read_text("utf-8"))
        if family in FAMILIES:
            return CheckResult(family, notice, tuple(denied), api)
    found = _checked(position, others)
    if found.family:
        with suppress(OSError):
            _write(note, json.dumps(found))
    return found


def remembered_kernels(position: int) -> str:
    """Whatever the cache holds; the caller ignores what it does not know."""
    with suppress(OSError, UnicodeError):
        return _note("tuned adapters", position).read_text("utf-8")
    return ""


def remember_kernels(position: int, kernels: str) -> None:
    _write(_note("tuned adapters", position), kernels)


def remembered_tilings(position: int) -> str:
    with suppress(OSError, UnicodeError):
        return _tilings_note(position).read_text("utf-8")
    return ""


def remember_tilings(position: int, choices: str) -> None:
    _write(_tilings_note(position), choices)


def _tilings_note(position: int) -> Path:
    """Metal names no driver, since that comes with the system."""
    return _note(f"tuned tilings {platform.mac_ver()[0]}".strip(), position)


@cache
def _identity(position: int) -> str:
    about = [dict(native.adapters()[position][1].info), wgpu.__version__, _own_version()]
    return hashlib.sha256(json.dumps(about, default=str, sort_keys=True).encode()).hexdigest()[:32]


def _note(subject: str, position: int) -> Path:
    return cache_folder() / subject / _identity(position)


def _write(note: Path, text: str) -> None:
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(text, "utf-8")


def _own_version() -> str:
    try:
        return version("pytensor-wgpu")
    except PackageNotFoundError:
        return ""


def _checked(position: int, others: tuple[int, ...]) -> CheckResult:
    async def read(backend: Backend, source: Operand) -> np.ndarray:
        return backend.read(source)

    def opened(n: int) -> Device:
        return open_device(n, chosen_limits(None, adapters()[n].limits))

    def those_that_open() -> Iterator[Device]:
        for n in others:
            try:
                yield opened(n)
            except DeviceError:
                continue

    checking = check_kernels(opened(position), checks_for(adapters()[position]), read, those_that_open())
    try:
        checking.send(None)  # it never suspends, so it needs no event loop
    except StopIteration as finished:
        return finished.value
    raise AssertionError("the self-check suspended")
