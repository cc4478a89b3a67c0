"""A convolution's product on recent lavapipe, where a thread takes a *run* of places in one line.

Their windows overlap, so the run takes few loads. The filters come from workgroup memory.
"""

from __future__ import annotations

import math

from ..target import Target
from ..tasks import Call, Setup, ceil_div

THREADS = 64
ROWS = 16  # filters that a workgroup takes
RUN_LENGTHS = (8, 7, 4)
MIN_WORK = 2**20  # multiply-adds that make a shader of its own worth its time to compile
MIN_BUSY = 0.75  # of the threads


def setup_for(call: Call, target: Target) -> Setup | None:
    """None unless the windows overlap along a line, and the filters and the result have their rows last."""
    is_windowed = call.kernel.axes.count("term") > 1 and call.kernel.axes.count("column") > 1
    if target.style != "shared-rows" or not is_windowed or math.prod(call.shape) < MIN_WORK:
        return None
    row, side = call.innermost("row"), call.innermost("column")
    taps, places, step = call.shape[-2], call.shape[side], call.stride("b", -2)
    stride = next((n for n in (1, 2) if step and call.stride("b", side) == n * step), 0)
    is_deep = call.packs(
        "b", -1
    )  # it has channels in fours, which make a turn of the loop four times as long
    if not 0 < 2 * stride <= taps <= (5 if is_deep else 7):
        return None
    length = min(RUN_LENGTHS, key=lambda n: ceil_div(places, n) * (n * stride + taps))
    runs = call.length("column") // places * ceil_div(places, length)
    run_groups, row_tiles = ceil_div(runs, THREADS), ceil_div(call.shape[row], ROWS)
    if runs < MIN_BUSY * run_groups * THREADS or not all(
        call.packs(x, row) for x in ("a", min(call.written))
    ):
        return None

    columns = range(row + 1, side + 1)
    per_row = tuple(x for x in call.epilogue.loads if not any(call.stride(x, dim) for dim in columns))
    options = {"threads": THREADS, "rows": min(call.shape[row], ROWS), "per_row": per_row}
    wide = dict.fromkeys(["a", *call.epilogue.operands()], row)
    return Setup(
        "convolution_runs.wgsl",
        math.prod(call.outer) * run_groups * row_tiles,
        options | {"length": length, "taps": taps, "stride": stride},
        wide | ({"b": len(call.shape) - 1} if is_deep else {}),
        {"row_tiles": row_tiles, "run_groups": run_groups},
    )
