"""Runs the workloads on the default device: first checks each against NumPy, then times it."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..backends.webgpu import opening
from ..backends.webgpu.backend import WebGpuBackend
from ..backends.webgpu.target import ALL_KERNELS, family_of
from ..core.devices import Device, backend_for, get_default_device, inside, new_scope, set_device
from ..core.ops.checks import expect_choice
from ..errors import DeviceError, Error
from ..profiler import profile, tune_async
from .timing import milliseconds, tail, taken
from .workloads import Step, build

TITLES = {
    "W1-512": "matmul 512³",
    "W1-1024": "matmul 1024³",
    "W1-4096": "matmul 4096³",
    "add": "add 4M floats",
    "W4": "tiny MLP step",
    "W2": "MLP step",
    "CNN": "CNN step",
    "ResNet": "ResNet step",
    "W3": "GPT step",
    "GPT-7M": "7M GPT step",
    "attention": "attention 256",
    "attention-large": "attention 1024",
    "generation": "16 tokens, 1M",
    "generation-large": "64 tokens, 34M",
}
ON_SOFTWARE = ("W1-512", "W1-1024", "add", "W4", "W2", "CNN", "W3", "attention", "generation")
ON_GPU = ("W1-1024", "W1-4096", "W4", "W2", "ResNet", "W3", "GPT-7M", "attention-large", "generation-large")
_RATES = {f"W1-{n}": (2 * n**3, "GFLOP/s") for n in (512, 1024, 4096)} | {"add": (12 * 2**22, "GB/s")}
TOLERANCE = 1e-3  # of the largest value, after two steps
MARGIN = 0.95  # a style must take less than this share of the present one's time to replace it

Tell = Callable[[str], object]


class Row(NamedTuple):
    work: str
    ms: float | None = None
    rate: float | None = None
    unit: str = ""
    error: float | None = None  # against NumPy
    pytorch_ms: float | None = None
    flops: int | None = None  # of a step, as its plan counts them
    bytes: int | None = None
    failure: str = ""  # why it could not run
    pytorch_failure: str = ""

    @property
    def result(self) -> str:
        return "failed" if self.error is None else "right" if self.error <= TOLERANCE else "WRONG"


def without_paths(message: object) -> str:
    """Its first line. A compiler's message may name a user's folder, with spaces in it."""
    line = str(message).strip().partition("\n")[0]
    return re.sub(r"(?<!\w)(?:[A-Za-z]:|~)?[\\/].*", "…", line)[:200]


def is_on_gpu() -> bool:
    backend = backend_for(None)
    return isinstance(backend, WebGpuBackend) and backend.device.adapter.is_hardware


def chosen(only: Sequence[str] | None) -> Sequence[str]:
    for name in only or ():
        expect_choice("bench", "each of only", name, TITLES)
    return only or (ON_GPU if is_on_gpu() else ON_SOFTWARE)


@contextmanager
def no_background_tuning() -> Iterator[None]:
    """It would take its time in the middle of a sample."""
    backend = backend_for(None)
    if not (isinstance(backend, WebGpuBackend) and backend.tuner.is_automatic):
        yield
        return
    backend.tuner.is_automatic = False
    try:
        yield
    finally:
        backend.tuner.is_automatic = True


async def _after_two_steps(step: Step) -> np.ndarray:
    await taken(step)
    return await tail(await taken(step))


def _ours(workload: str, is_reference: bool = False) -> Step:
    return build(workload, importlib.import_module(__name__.partition(".")[0]), is_reference=is_reference)


async def _measured(name: str, seconds: float) -> Row:
    with inside(new_scope("cpu")):
        expected = await _after_two_steps(_ours(name, is_reference=True))
    with inside(new_scope()):
        step = _ours(name)
        error = float(abs(await _after_two_steps(step) - expected).max() / abs(expected).max())
        ms = await milliseconds(step, seconds)
        amount, unit = _RATES.get(name, (None, ""))
        row = Row(
            TITLES[name], ms, amount and amount / ms / 1e6, unit, math.inf if math.isnan(error) else error
        )
        if not get_default_device().kernels:
            return row
        with profile() as profiled:
            await tail(await taken(step))
        kernels = await profiled.kernels_async()
    return row._replace(flops=sum(x.flops for x in kernels), bytes=sum(x.bytes for x in kernels))


async def row_for(name: str, seconds: float, pytorch: Any = None) -> Row:
    """`pytorch` is that module, to time it too. A failure of either is noted in the row."""
    try:
        row = await _measured(name, seconds)
    except (Error, MemoryError) as error:
        row = Row(TITLES[name], failure=without_paths(error) or type(error).__name__)
    if pytorch is None:
        return row
    try:
        return row._replace(
            pytorch_ms=await milliseconds(build(name, pytorch, pytorch_device(pytorch)), seconds)
        )
    except (RuntimeError, MemoryError) as error:
        return row._replace(pytorch_failure=type(error).__name__)


def pytorch_device(pytorch: Any) -> str:
    """The first GPU that it has, or "cpu"."""
    modules = {"cuda": pytorch.cuda, "mps": pytorch.backends.mps, "xpu": getattr(pytorch, "xpu", None)}
    return next((name for name, module in modules.items() if module and module.is_available()), "cpu")


def describe(device: Device) -> str:
    return f"{device.adapter}, kernels {device.kernels}" if device.kernels else "NumPy on the CPU"


async def tune(
    seconds: float = 0.5, workload: str | Sequence[str] | None = None, tell: Tell = print
) -> dict[str, float]:
    """Tunes the default device for the workloads, and keeps the choices. `tell` gets a line for each.

    On a GPU that chooses each product's tiles, and gives each workload's milliseconds before and after. On a
    software adapter it chooses one style of kernels, and gives the first workload's milliseconds with each.
    """
    device, only = get_default_device(), [workload] if isinstance(workload, str) else workload
    if not device.kernels:
        raise DeviceError("NumPy has no kernels to tune; choose the device 'webgpu'")
    if family_of(device.kernels) == "software":
        return await _tune_style(device, chosen(only or ["W3"])[0], seconds)
    with no_background_tuning():
        return await _tune_tiles(chosen(only), seconds, tell)


async def _tune_tiles(workloads: Sequence[str], seconds: float, tell: Tell) -> dict[str, float]:
    times, backend = {}, backend_for(None)
    assert isinstance(backend, WebGpuBackend)
    for name in workloads:
        backend.tuner.forget_work()
        try:
            with inside(new_scope()):
                step = _ours(name)
                await _after_two_steps(step)
                before = await milliseconds(step, seconds)
                products = await tune_async()
                for each in products:
                    tell(f"{TITLES[name]}: {each}")
                if products:
                    times[f"{TITLES[name]}, before"] = before
                    times[f"{TITLES[name]}, tuned"] = await milliseconds(step, seconds)
        except (Error, MemoryError) as error:
            tell(f"{TITLES[name]} could not be tuned: {without_paths(error)}")
    return times


async def _tune_style(device: Device, workload: str, seconds: float) -> dict[str, float]:
    times = {}
    for kernels in (each for each in ALL_KERNELS if family_of(each) == "software"):
        with inside(new_scope(kernels=kernels)):
            row = await row_for(workload, seconds)
        if row.ms is not None and row.result == "right":
            times[kernels] = row.ms
    if not times:
        raise DeviceError(
            f"{device.adapter} gave wrong results with every style of kernels; update its driver"
        )
    best = min(times, key=lambda kernels: times[kernels] * (MARGIN if kernels == device.kernels else 1))
    backend = opening.with_kernels(backend_for(device), best)
    opening.remember_kernels(backend)
    set_device(Device(backend))
    return times
