"""Our side of the comparison: `python benchmarks/workloads.py W2 W3` prints JSON lines for each workload.

The workloads are described in pytensor_wgpu/bench/workloads.py.
"""

import argparse
import asyncio
import importlib
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from timing import COMPILED, GPT_SIZES, OURS, STEPS_PER_SAMPLE, measure, measure_in_turns

import pytensor_wgpu as pw
from pytensor_wgpu.backends.scope import Scope
from pytensor_wgpu.bench import workloads
from pytensor_wgpu.core.devices import inside, new_scope

assert GPT_SIZES.items() <= workloads.GPT_SIZES.items(), "the peers would time other work"


async def read(result: Any) -> None:
    last = result.flatten()[-1]
    if not np.isfinite(await last.numpy_async() if pw.is_tensor(last) else last.item()):
        raise ArithmeticError("the workload's result is not finite")


def _step_in(scope: Scope, step: workloads.Step) -> Any:
    with inside(scope):
        return step()


async def timed(workload: str, seconds: float, loops: Sequence[str] = OURS) -> list[dict[str, Any]]:
    """A row for each kind of loop. Each has a scope of its own, which counts its memory."""
    scopes, steps = [new_scope() for _ in loops], []
    for loop, scope in zip(loops, scopes, strict=True):
        with inside(scope):
            steps.append(partial(_step_in, scope, workloads.build(workload, pw, compiled=loop == COMPILED)))
    rows = await measure_in_turns(workload, steps, read, seconds)
    for row, loop, scope, step in zip(rows, loops, scopes, steps, strict=True):
        before = pw.stats().dispatches
        await read(step())
        row["dispatches"] = pw.stats().dispatches - before
        row["peak_mb"] = max(memory_counter.peak for memory_counter in scope.memory_counters.values()) / 1e6
        row |= {"contender": loop, "adapter": pw.get_default_device().adapter}
    return rows


async def timed_in_pytorch(workload: str, seconds: float) -> dict[str, Any]:
    return await measure(workload, workloads.build(workload, importlib.import_module("torch")), read, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=STEPS_PER_SAMPLE)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--device", default="webgpu")
    parser.add_argument("--pytorch", action="store_true", help="time PyTorch on the CPU instead")
    parser.add_argument("--only", choices=OURS, help="one kind of loop, and not both in turns")
    arguments = parser.parse_args()
    pw.set_device("cpu" if arguments.pytorch else arguments.device)
    for name in arguments.workloads:
        if arguments.pytorch:
            rows = [asyncio.run(timed_in_pytorch(name, arguments.seconds))]
        else:
            rows = asyncio.run(timed(name, arguments.seconds, [arguments.only] if arguments.only else OURS))
        for row in rows:
            print(json.dumps(row), flush=True)
