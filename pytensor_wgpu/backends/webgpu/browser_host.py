"""How the adapter is found and checked in a browser. `native_host` has the same functions."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import DeviceError
from ..budget import note_adapter
from ..checks import CHECKS
from .backend import WebGpuBackend
from .browser import BrowserDevice, Connection, connect, waited
from .device import Adapter, Device
from .self_check import CheckResult, check_kernels, checks_for, kernels_version, read_async, run_checks
from .timing import are_timestamps, try_timestamps

AUTO_TAKES_SOFTWARE = True  # NumPy has no BLAS here


class _Search(NamedTuple):
    connection: Connection | None
    check_result: CheckResult  # without a connection, its notice says why


_search: asyncio.Task[_Search] | None = None
_has_lost_one = False


async def _checked(connection: Connection) -> CheckResult:
    """A full pass is remembered. The basic checks run at every load, as a page cannot see the driver."""
    device, version = BrowserDevice(connection, connection.adapter.limits), kernels_version()
    if connection.checked == version:
        backend = WebGpuBackend(device, device.adapter.family)
        if all(each.passed for each in await run_checks(backend, [x for x in CHECKS if x.is_basic])):
            return CheckResult(device.adapter.family)
    found = await check_kernels(device, checks_for(device.adapter), read_async)
    connection.gpu.rememberCheck("" if found.notice else version)
    return found


async def _has_timestamps(connection: Connection) -> bool:
    """Tried now, since a profile may begin where nothing can wait."""
    if "timestamp-query" not in connection.features:
        return False
    try:
        readback = try_timestamps(BrowserDevice(connection, connection.adapter.limits))
        return are_timestamps(await readback.wait_async())
    except DeviceError:
        if connection.lost:
            raise
        return False


async def _searched() -> _Search:
    try:
        connection = await connect()
        note_adapter(False, connection.adapter.limits["max-buffer-size"])
        found = await _checked(connection)
        connection.has_timestamps = await _has_timestamps(connection)
    except DeviceError as error:
        return _Search(None, CheckResult(None, str(error)))
    # At once, so that a new device is there for code that cannot wait for one.
    connection.loss.add_done_callback(_after_loss)
    return _Search(connection, found)


def _after_loss(_: object) -> None:
    global _has_lost_one
    _has_lost_one = True
    _current_search()


def _current_search() -> asyncio.Task[_Search]:
    global _search
    if _search is None or (_search.done() and _is_spent(_search)):
        _search = contextvars.Context().run(asyncio.ensure_future, _searched())
    return _search


def _is_spent(search: asyncio.Task[_Search]) -> bool:
    if search.cancelled() or search.exception():
        return True
    connection = search.result().connection
    return bool(connection and connection.lost)


async def find_adapters() -> None:
    global _search
    if _has_lost_one and _search and _search.done() and not (_is_spent(_search) or _found().connection):
        _search = None  # the GPU may have come back since
    await asyncio.shield(_current_search())


def _found() -> _Search:
    search = _current_search()
    return search.result() if search.done() else waited(search, "pw.set_device_async()")


def adapters() -> list[Adapter]:
    connection = _found().connection
    return [connection.adapter] if connection else []


def absence() -> str:
    return _found().check_result.notice


def reason_for_numpy() -> str:
    return f"This runs on the CPU with NumPy. {absence()}"


def _connection() -> Connection:
    connection = _found().connection
    assert connection
    return connection


def open_device(position: int, limits: Mapping[str, int]) -> Device:
    return BrowserDevice(_connection(), limits)


def other_apis(position: int) -> list[int]:
    return []


def check_result(position: int, others: tuple[int, ...]) -> CheckResult:
    return _found().check_result


def remembered_kernels(position: int) -> str:
    return _connection().tuned


def remember_kernels(position: int, kernels: str) -> None:
    _connection().tuned = kernels
    _connection().gpu.rememberKernels(kernels)


def remembered_tilings(position: int) -> str:
    return _connection().tilings


def remember_tilings(position: int, choices: str) -> None:
    _connection().tilings = choices
    _connection().gpu.rememberTilings(choices)
