"""A convolution and its gradients on recent lavapipe, where a thread takes a *run* of places in one line.

Their windows overlap, so the run takes few loads.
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
GRADIENT_TILE = (8, 4)  # a thread's filters and channels; more are slower, since they spill
GRADIENT_THREADS = 8  # one SIMD vector


def setup_for(call: Call, target: Target) -> Setup | None:
    is_windowed = call.kernel.axes.count("term") > 1 and call.kernel.axes.count("column") > 1
    if target.style != "shared-rows" or not is_windowed or math.prod(call.shape) < MIN_WORK:
        return None
    return _convolution(call) or _filter_gradient(call)


def _convolution(call: Call) -> Setup | None:
    """None unless the windows overlap along a line, and the filters and the result have their rows last."""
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


def _filter_gradient(call: Call) -> Setup | None:
    """None unless both images have their channels last, and the windows move by one tap."""
    row, channel = call.innermost("row"), call.innermost("column")
    taps, step = call.shape[channel - 1], call.stride("b", -1)
    rows, channels = GRADIENT_TILE
    is_sliding = taps == 3 and call.stride("b", channel - 1) == step
    length = next((n for n in RUN_LENGTHS if call.shape[-1] % n == 0), 0)
    is_whole = length and call.shape[row] % rows == 0 and call.shape[channel] % channels == 0
    if not (is_sliding and is_whole and call.packs("a", row) and call.packs("b", channel)):
        return None
    tiles = math.prod(call.shape[: channel + 1]) // (rows * taps * channels)
    if tiles < GRADIENT_THREADS:
        return None
    return Setup(
        "filter_gradient_runs.wgsl",
        ceil_div(tiles, GRADIENT_THREADS),
        {"threads": GRADIENT_THREADS, "rows": rows, "channels": channels, "taps": taps, "length": length},
        {"a": row} | dict.fromkeys(["b", *call.epilogue.operands()], channel),
    )
