"""Our side of the comparison: `python benchmarks/workloads.py W2 W3` prints a JSON line for each workload.

The workloads are described in pytensor_wgpu/bench/workloads.py.
"""

import argparse
import asyncio
import importlib
import json
from typing import Any

import numpy as np
from timing import GPT_SIZES, STEPS_PER_SAMPLE, measure

import pytensor_wgpu as pw
from pytensor_wgpu.bench import workloads
from pytensor_wgpu.core.devices import inside, new_scope

assert GPT_SIZES == workloads.GPT_SIZES, "the peers would time other work"


async def read(result: Any) -> None:
    last = result.flatten()[-1]
    if not np.isfinite(await last.numpy_async() if pw.is_tensor(last) else last.item()):
        raise ArithmeticError("the workload's result is not finite")


async def timed(workload: str, seconds: float, compiled: bool = True) -> dict[str, Any]:
    with inside(scope := new_scope()):
        step = workloads.build(workload, pw, compiled=compiled)
        row = await measure(workload, step, read, seconds)
        before = pw.stats().dispatches
        await read(step())
        return row | {
            "dispatches": pw.stats().dispatches - before,
            "peak_mb": max(ledger.peak for ledger in scope.ledgers.values()) / 1e6,
            "adapter": pw.get_default_device().adapter,
        }


async def timed_in_pytorch(workload: str, seconds: float) -> dict[str, Any]:
    return await measure(workload, workloads.build(workload, importlib.import_module("torch")), read, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=STEPS_PER_SAMPLE)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--device", default="webgpu")
    parser.add_argument("--pytorch", action="store_true", help="time PyTorch on the CPU instead")
    parser.add_argument("--plain", action="store_true", help="without `compile`")
    arguments = parser.parse_args()
    pw.set_device("cpu" if arguments.pytorch else arguments.device)
    for name in arguments.workloads:
        if arguments.pytorch:
            row = asyncio.run(timed_in_pytorch(name, arguments.seconds))
        else:
            row = asyncio.run(timed(name, arguments.seconds, not arguments.plain))
        print(json.dumps(row), flush=True)
