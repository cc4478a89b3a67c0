"""Runs the checks against NumPy before an adapter is trusted, and finds a way round a driver's fault."""

from __future__ import annotations

import contextvars
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import DeviceError
from ...ir.graph import Operand
from ...resources import resource_folder
from ..base import Backend
from ..budget import GIB
from ..checks import CHECKS, Check
from ..cpu.backend import CpuBackend
from ..scope import Scope, active_scope
from .backend import WebGpuBackend
from .device import Adapter, Device
from .target import STYLES

FAMILIES = tuple(STYLES)
FAMILY_VARIABLE = "PYTENSOR_WGPU_KERNELS"
WRONG_RESULT = "a wrong result"

Reader = Callable[[Backend, Operand], Awaitable[np.ndarray]]


class Outcome(NamedTuple):
    name: str
    fault: str  # "a wrong result" or "an error (...)"; empty if the check passed

    @property
    def passed(self) -> bool:
        return not self.fault


class CheckResult(NamedTuple):
    family: str | None  # None if neither can be trusted
    notice: str = ""
    denied: tuple[str, ...] = ()  # see `WebGpuBackend.denied`
    api: str = ""  # of the same GPU, if that one must be used instead


def checks_for(adapter: Adapter) -> list[Check]:
    """A software adapter compiles on the user's time, and the tests run it on all kernels anyway."""
    return [each for each in CHECKS if adapter.is_hardware or each.is_basic]


def kernels_version() -> str:
    """Changes with any shader's template, and with the list of checks."""
    digest = hashlib.sha256(" ".join(each.name for each in CHECKS).encode())
    for path in sorted(resource_folder("wgsl").rglob("*")):
        if path.suffix in (".wgsl", ".py"):  # a static site has them compiled
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def read_async(backend: Backend, source: Operand) -> Awaitable[np.ndarray]:
    return backend.read_async(source)


async def run_checks(
    backend: Backend, checks: Sequence[Check] = CHECKS, read: Reader = read_async
) -> list[Outcome]:
    """How each check went on this backend. It raises only if the device is lost or out of memory."""
    outcomes = await _run_together(backend, checks, read)  # so that a browser compiles side by side
    if len(checks) > 1 and any(each.fault not in ("", WRONG_RESULT) for each in outcomes):
        # A browser reports an error with the next read, whichever check caused it.
        return [outcome for check in checks for outcome in await _run_together(backend, [check], read)]
    return outcomes


async def _run_together(backend: Backend, checks: Sequence[Check], read: Reader) -> list[Outcome]:
    scope, reference = Scope(backend, GIB), Scope(CpuBackend(), GIB)  # on nobody's account
    started: dict[Check, Sequence[Operand]] = {}
    faults: dict[Check, str] = {}
    for check in checks:
        try:
            started[check] = _started(check, scope)
        except DeviceError as error:
            faults[check] = _as_fault(error, backend)
    outer = active_scope.set(scope)  # a read must not take the caller's deferred errors
    try:
        for check, results in started.items():
            assert reference.backend
            expected = [reference.backend.read(each) for each in _started(check, reference)]
            try:
                found = [await read(backend, each) for each in results]
            except DeviceError as error:
                faults[check] = _as_fault(error, backend)
                continue
            if not all(_agree(*pair, check.tolerance) for pair in zip(found, expected, strict=True)):
                faults[check] = WRONG_RESULT
    finally:
        active_scope.reset(outer)
    return [Outcome(check.name, faults.get(check, "")) for check in checks]


def _started(check: Check, scope: Scope) -> Sequence[Operand]:
    """In an empty context, so that the caller's grad mode, autocast and recording do not apply."""

    def start() -> Sequence[Operand]:
        active_scope.set(scope)
        with np.errstate(all="ignore"):
            return check.run()

    return contextvars.Context().run(start)


def _as_fault(error: DeviceError, backend: Backend) -> str:
    if backend.is_lost:  # which says nothing of the kernels
        raise error
    return f"an error ({str(error).splitlines()[0]})"


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    found, expected = found.astype(np.float32), expected.astype(np.float32)
    size = abs(expected[np.isfinite(expected)]).mean()
    with np.errstate(all="ignore"):
        return np.allclose(found, expected, 0, tolerance * size, equal_nan=True)


class _Attempt(NamedTuple):
    without: tuple[str, ...]  # features
    failed: list[Outcome]


async def _attempts(device: Device, family: str, checks: Sequence[Check], read: Reader) -> list[_Attempt]:
    """With all features, and then without each that may be at fault, until all checks pass."""
    of_float16 = {each.name for each in checks if each.uses_float16}
    attempts: list[_Attempt] = []
    without: tuple[str, ...] = ()
    while True:
        outcomes = await run_checks(WebGpuBackend(device, family, without), checks, read)
        failed = [each for each in outcomes if not each.passed]
        attempts.append(_Attempt(without, failed))
        suspects = ["shader-f16"] if {each.name for each in failed} <= of_float16 else []
        suspects += ["subgroups"] if family == "gpu" else []
        untried = [each for each in suspects if each in device.features and each not in without]
        if not (failed and untried):
            return attempts
        without += (untried[0],)


async def check_kernels(
    device: Device, checks: Sequence[Check], read: Reader, other_apis: Iterable[Device] = ()
) -> CheckResult:
    """The fastest way to use a GPU that passes. `other_apis` opens it anew, and only if asked."""
    adapter = device.adapter
    (other,) = set(FAMILIES) - {adapter.family}
    first, *_ = attempts = await _attempts(device, adapter.family, checks, read)
    if not first.failed:
        return CheckResult(adapter.family)
    found = f"In a self-check, {adapter.name} gave {first.failed[0].fault} for {first.failed[0].name}"

    def passing(
        family: str, attempt: _Attempt, change: str = "", lost: str = "", api: str = ""
    ) -> CheckResult:
        lacking = f"without {' and '.join(attempt.without)}" if attempt.without else ""
        how = " ".join(filter(None, (change, lacking)))
        notice = f"{found}, so it runs {how}, which passed; a newer driver may mend this."
        return CheckResult(family, notice, (*filter(None, [lost]), *attempt.without), api)

    if not attempts[-1].failed:
        return passing(adapter.family, attempts[-1])
    for twin in other_apis:
        if not (last := (await _attempts(twin, adapter.family, checks, read))[-1]).failed:
            api = twin.adapter.api
            return passing(adapter.family, last, f"on {api} instead of {adapter.api}", adapter.api, api)
    if not (last := (await _attempts(device, other, checks, read))[-1]).failed:
        return passing(other, last, "on slower kernels", f"the {adapter.family} kernels")
    return CheckResult(None, f"{found}, and its other kernels failed too. Update your GPU's driver.")
