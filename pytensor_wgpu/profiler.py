"""`pw.profile`, the time of each kernel and each layer, and `pw.tune`."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .backends.base import KernelTime, Timing, Tuned, timings
from .core.devices import backend_for
from .core.modes import setting
from .core.ops.checks import expect_choice
from .core.pending import flush


class Profile:
    """The kernels that ran in a `with pw.profile()` block, in order."""

    def __init__(self, pending: list[Timing]) -> None:
        self._pending = pending
        self._kernels: list[KernelTime] = []

    def kernels(self) -> list[KernelTime]:
        """Each has `name`, `layer`, `ms`, its WGSL `source`, `workgroups`, `flops` and `bytes`."""
        while self._pending:
            self._kernels += self._pending.pop(0).wait()
        return list(self._kernels)

    async def kernels_async(self) -> list[KernelTime]:
        """`kernels` without blocking. After it, the other methods wait for nothing."""
        while self._pending:
            self._kernels += await self._pending.pop(0).wait_async()
        return list(self._kernels)

    def table(self, by: str = "kernel", rows: int = 20) -> str:
        """Times summed by "kernel" or by "layer", longest first."""
        expect_choice("table", "by", by, ("kernel", "layer"))
        kernels = self.kernels()
        groups = _grouped(kernels, lambda each: each.name if by == "kernel" else each.layer or "(no layer)")
        if len(groups) > rows:
            groups[rows:] = [
                (f"{len(groups) - rows} others", [x for _, group in groups[rows:] for x in group])
            ]
        groups.append(("total", kernels))
        total, width = sum(each.ms for each in kernels), max(len(by), *(len(name) for name, _ in groups))
        lines = [f"{by:{width}}  {'calls':>6} {'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7}"]
        for name, group in groups:
            ms = sum(each.ms for each in group)
            flops, nbytes = (
                sum(getattr(x, part) for x in group) / (ms or math.inf) / 1e6 for part in ("flops", "bytes")
            )
            share = ms / (total or 1)
            figures = f"{ms:9.3f} {share:6.1%} {flops:8.1f} {nbytes:7.1f}" if ms > 0 else f"{'-':>9}"
            lines.append(f"{name:{width}}  {len(group):6} {figures}")
        if any(each.is_host_timed for each in kernels):
            lines[-1] += "  (timed on the host)"
        return "\n".join([*lines, *missing_times(kernels)])

    def chrome_trace(self) -> str:
        """JSON for chrome://tracing or Perfetto, with the kernels back to back."""
        events, clock = [], 0.0
        for kernel in self.kernels():
            length = 0.0 if math.isnan(kernel.ms) else kernel.ms * 1e3
            details = {name: getattr(kernel, name) for name in ("layer", "workgroups", "flops", "bytes")}
            event = {"name": kernel.name, "cat": kernel.layer, "ph": "X", "pid": 0, "tid": 0, "args": details}
            events.append(event | {"ts": clock, "dur": length})
            clock += length
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.chrome_trace(), "utf-8")


def missing_times(kernels: Sequence[KernelTime]) -> list[str]:
    """Why some kernels have no time, as sentences."""
    reasons = []
    if any(math.isnan(each.ms) for each in kernels):
        reasons.append("The adapter lost some timestamps. Time it again, and the host's clock is used.")
    if any(each.ms == 0 for each in kernels):
        reasons.append("A kernel that is shorter than one tick of the clock has no time.")
    return reasons


def _grouped(
    kernels: Sequence[KernelTime], key: Callable[[KernelTime], str]
) -> list[tuple[str, list[KernelTime]]]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[key(kernel)].append(kernel)
    return sorted(groups.items(), key=lambda item: -sum(each.ms for each in item[1]))


@contextmanager
def profile() -> Iterator[Profile]:
    """Times every kernel in the block and yields a `Profile`. No result changes.

    It uses the device's own clock if that works, and otherwise the host's, which the table then says.
    Kernels know their layer only inside a compiled function. Run it once beforehand: some drivers finish
    compiling a shader on its first use.
    """
    pending: list[Timing] = []
    flush()
    with setting(timings, pending):
        yield Profile(pending)
        flush()


def tune(device: str | None = None) -> list[Tuned]:
    """Finds the fastest tiles for the matrix products and convolutions that have run since the last call.

    Call it after a step of your model. Later steps and later programs use the choices, and no result changes.
    Gives a record for each product that takes at least 2% of the work; none on NumPy or a software adapter.
    """
    flush()
    return backend_for(device).tune()


async def tune_async(device: str | None = None) -> list[Tuned]:
    """`tune(device)` without blocking."""
    flush()
    return await backend_for(device).tune_async()
