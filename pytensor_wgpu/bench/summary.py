"""The report that `bench` and the Benchmark page end in. It names no user, host or path."""

from __future__ import annotations

import platform
import re
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from .. import __version__
from ..backends.checks import CHECKS
from ..backends.select import device_notice
from ..backends.webgpu.backend import WebGpuBackend
from ..backends.webgpu.self_check import checks_for, run_checks
from ..core.devices import backend_for, get_default_device, inside, new_scope
from ..errors import Error
from . import peaks, suite
from .suite import Row, Tell, without_paths

Report = dict[str, Any]  # what `bench --json` prints

HEADING = "### pytensor-wgpu benchmark"  # static/assets/demo.js copies from here on
IN_BROWSER = sys.platform == "emscripten"


def _system() -> str:
    if IN_BROWSER:
        return str(import_module("js").navigator.userAgent)
    if sys.platform == "darwin":
        return f"macOS {platform.mac_ver()[0]}, {platform.machine()}"
    # Only the number, since a kernel's name may go on with that of its builder.
    number = re.match(r"[\d.]*", platform.version() if sys.platform == "win32" else platform.release())
    return f"{platform.system()} {number and number[0]}, {platform.machine()}"


def _about(pytorch: Any) -> Report:
    device, backend = get_default_device(), backend_for(None)
    versions = {"pytensor-wgpu": __version__, "Python": platform.python_version(), "NumPy": np.__version__}
    about: Report = {"versions": versions, "system": _system()}
    about |= {"device": str(device), "adapter": device.adapter, "kernels": device.kernels}
    if isinstance(backend, WebGpuBackend):
        binding, adapter = "pyodide" if IN_BROWSER else "wgpu", backend.device.adapter
        versions[binding] = import_module(binding).__version__
        about |= {"kind": adapter.kind, "api": adapter.api, "driver": without_paths(adapter.driver)}
        about |= {"features": sorted(backend.device.features), "denied": list(backend.denied)}
        about |= {"tuned_products": backend.tuner.changed_count}
    place = about["pytorch_device"] = pytorch and suite.pytorch_device(pytorch)
    if pytorch:
        versions["PyTorch"] = str(pytorch.__version__)
        cards = place in ("cuda", "xpu") and getattr(pytorch, place)
        about["pytorch_adapter"] = cards.get_device_name() if cards else None
    return about


async def measure(
    seconds: float,
    only: Sequence[str] | None,
    tell: Tell,
    pytorch: Any = None,
    tuning: Mapping[str, float] | None = None,
    notice: str = "",
) -> Report:
    """`tell` gets a line before each part. With `only`, a software adapter runs only the quick checks."""
    workloads, backend = suite.chosen(only), backend_for(None)
    report: Report = _about(pytorch) | {
        "notice": without_paths(notice),
        "tuning": tuning,
        "checks": {},
        "failures": {},
    }

    async def attempt(what: str, work: Callable[[], Awaitable[Any]]) -> Any:
        tell(f"running the {what}" if what == "checks" else f"measuring the {what}")
        try:
            with inside(new_scope()):
                return await work()
        except (Error, MemoryError) as error:
            report["failures"][what] = without_paths(error) or type(error).__name__
            return None

    gflops = bandwidth = None
    with suite.no_background_tuning():
        if isinstance(backend, WebGpuBackend):
            is_gpu, checks = suite.is_on_gpu(), checks_for(backend.device.adapter) if only else CHECKS
            for each in await attempt("checks", lambda: run_checks(backend, checks)) or ():
                report["checks"][each.name] = without_paths(each.fault) or "passed"
            gflops = await attempt("peak arithmetic", lambda: peaks.peak_gflops(seconds, is_gpu))
            bandwidth = await attempt("peak bandwidth", lambda: peaks.peak_gb_per_second(seconds, is_gpu))
        report |= {"peak_gflops": gflops, "peak_gb_per_second": bandwidth, "rows": []}
        for name in workloads:
            tell(f"measuring {suite.TITLES[name]}")
            report["rows"].append(_record(await suite.row_for(name, seconds, pytorch), gflops, bandwidth))
    return report


def _record(row: Row, gflops: float | None, bandwidth: float | None) -> dict[str, Any]:
    def share(amount: int | None, peak: float | None) -> float | None:
        return amount / row.ms / 1e6 / peak if amount is not None and row.ms and peak else None

    shares = {"arithmetic_share": share(row.flops, gflops), "bandwidth_share": share(row.bytes, bandwidth)}
    return row._asdict() | {"result": row.result} | shares


def _figure(number: float | None) -> str:
    return "-" if number is None else f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def _device_lines(report: Report) -> list[str]:
    if not report["kernels"]:
        return ["Device: NumPy on the CPU", *filter(None, [report["notice"]])]
    driver = f", driver {report['driver']}" if report["driver"] else ""
    denied = f"; the self-check ruled out {', '.join(report['denied'])}" if report["denied"] else ""
    tuned = f", with tuned tiles for {count} products" if (count := report["tuned_products"]) else ""
    names = defaultdict(list)
    for name, outcome in report["checks"].items():
        names[outcome].append(name)
    passed = names.pop("passed", [])
    failed = [f"FAILED with {fault}: {', '.join(each)}" for fault, each in names.items()]
    gflops, bandwidth = _figure(report["peak_gflops"]), _figure(report["peak_gb_per_second"])
    return [
        f"Adapter: {report['adapter'].strip()}; {report['kind']}, {report['api']}{driver}",
        f"Features: {', '.join(report['features']) or 'none'}{denied}",
        f"Kernels: {report['kernels']}{tuned}",
        f"Checks: {len(passed)} of {len(report['checks'])} passed" + f" ({', '.join(passed)})" * bool(passed),
        *failed,
        f"Measured peaks: {gflops} GFLOP/s in float32, {bandwidth} GB/s",
    ]


def _table(report: Report) -> list[str]:
    columns: dict[str, Callable[[dict[str, Any]], str]] = {
        "work": lambda row: row["work"],
        "ms": lambda row: _figure(row["ms"]),
    }
    if report["kernels"]:
        columns["compute"] = lambda row: _percent(row["arithmetic_share"])
        columns["memory"] = lambda row: _percent(row["bandwidth_share"])
    else:
        columns["rate"] = lambda row: f"{_figure(row['rate'])} {row['unit']}".strip()
    if report["pytorch_device"]:
        columns["PyTorch ms"] = lambda row: _figure(row["pytorch_ms"])
    columns["result"] = lambda row: row["result"]
    cells = [list(columns), *([cell(row) for cell in columns.values()] for row in report["rows"])]
    first, *widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    return [f"| {' | '.join([work.ljust(first), *map(str.rjust, rest, widths)])} |" for work, *rest in cells]


def _tuning_in_words(tuning: Mapping[str, float]) -> str:
    figures = defaultdict(list)
    for what, ms in tuning.items():
        figures[what.removesuffix(", before").removesuffix(", tuned")].append(_figure(ms))
    return "; ".join(f"{what} {' -> '.join(each)}" for what, each in figures.items())


def as_text(report: Report) -> str:
    """Markdown that also reads well as plain text."""
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    lines = [f"Versions: {versions}", f"System: {report['system']}", *_device_lines(report)]
    if place := report["pytorch_device"]:
        card = f" ({report['pytorch_adapter']})" if report["pytorch_adapter"] else ""
        lines.append(f"PyTorch: eager, in float32, on {'the CPU' if place == 'cpu' else place}{card}")
    if report["tuning"]:
        lines.append(f"Tuning, in ms: {_tuning_in_words(report['tuning'])}")
    lines += [f"FAILED: {what}: {why}" for what, why in report["failures"].items()]
    for row in report["rows"]:
        whys = {row["work"]: row["failure"], f"PyTorch's {row['work']}": row["pytorch_failure"]}
        lines += [f"FAILED: {what}: {why}" for what, why in whys.items() if why]
    legend = ["", "Compute and memory are shares of the peak GFLOP/s and GB/s."] * bool(report["kernels"])
    return "\n".join([HEADING, "", *(f"- {line}" for line in lines), "", *_table(report), *legend])


async def report(
    seconds: float = 0.5, only: Sequence[str] | None = None, tuning: Mapping[str, float] | None = None
) -> None:
    """Checks and times the default device, and prints a report to paste. `tuning` is what `tune` gave."""
    notice = device_notice() if IN_BROWSER else ""
    found = await measure(seconds, only, lambda line: print(line, flush=True), tuning=tuning, notice=notice)
    print(f"\n{as_text(found)}")
