"""Measures the most arithmetic, and the most memory traffic, that the default device can do."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..backends.scope import current_scope
from ..core import Tensor
from ..core.compile import compile
from ..core.devices import stats
from ..core.ops.creation import zeros
from ..custom import custom_op
from ..errors import DeviceError
from .timing import milliseconds, tail

CHAINS, UNROLLED = 8, 8  # independent vec4s, which hide an instruction's latency; and steps of each in a turn
GPU_THREADS, SOFTWARE_THREADS = 2**19, 2**12
MAX_TURNS = 4096  # lavapipe 22 ends a loop after 65,535
LONG_ENOUGH = 20.0  # milliseconds for a dispatch, against which starting it hardly counts
GPU_BYTES, SOFTWARE_BYTES = 2**29, 2**28  # the largest cache of a GPU holds 128 MiB
ARRAYS = 4

# x * x + c is not linear, so no compiler can merge two steps, whatever it assumes of floats.
_STEPS = "".join(f"    x{n} = fma(x{n}, x{n}, c);\n" for n in range(CHAINS)) * UNROLLED
_MULTIPLY_ADD = f"""
fn element(index: u32) -> f32 {{
  let first = start(index) + vec4(0.0, 0.01, 0.02, 0.03);
  let c = vec4(addend);
{"".join(f"  var x{n} = first + {0.04 * n:.2f};{chr(10)}" for n in range(CHAINS))}
  for (var turn = 0; turn < i32(turns); turn++) {{
{_STEPS}  }}
  return dot({" + ".join(f"x{n}" for n in range(CHAINS))}, vec4(1.0));
}}
"""
_multiply_add = custom_op("multiply_add", _MULTIPLY_ADD, lambda start, addend, turns: start.shape)


def _distance_left(turns: int) -> float:
    """With c = 1/4, x creeps toward 1/2. So the distance that is left shows how many steps were taken."""
    x = np.arange(4 * CHAINS) / 100
    for _ in range(turns * UNROLLED):
        x = x * x + 0.25
    return float((0.5 - x).sum())


async def peak_gflops(seconds: float, is_hardware: bool) -> float:
    """Of float32 multiply-adds in registers."""
    start = zeros(GPU_THREADS if is_hardware else SOFTWARE_THREADS)

    def step(turns: int) -> Tensor:
        result = _multiply_add(start, 0.25, turns)
        stats()  # runs it, which dropping the result would not
        return result

    turns = 16
    if not np.allclose(2 * CHAINS - await tail(step(turns)), _distance_left(turns), rtol=0.01):
        raise DeviceError("the multiply-add kernel gave a wrong result")
    while turns < MAX_TURNS and await milliseconds(partial(step, turns), seconds / 10) < LONG_ENOUGH:
        turns *= 4
    flops = 2 * 4 * CHAINS * UNROLLED * turns * start.numel()
    return flops / await milliseconds(partial(step, turns), seconds) / 1e6


async def peak_gb_per_second(seconds: float, is_hardware: bool) -> float:
    """Reads and writes together, over more memory than a cache holds."""
    nbytes = min(GPU_BYTES if is_hardware else SOFTWARE_BYTES, current_scope().memory_budget() // 2)
    arrays = [zeros(nbytes // ARRAYS // 16 * 4) for _ in range(ARRAYS)]

    @compile
    def step() -> Tensor:
        for each in arrays:
            each.add_(1)
        return arrays[-1][-4:].clone()

    return 2 * sum(4 * each.numel() for each in arrays) / await milliseconds(step, seconds) / 1e6
