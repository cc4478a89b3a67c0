"""A stable merge sort, in which every element finds its own place."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ....ir.dtypes import int32
from ....ir.graph import Node, Operand, Value
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div, index_along
from .elementwise import elementwise

WAYS = 8  # runs that one pass merges
THREADS = 64


@dataclass(frozen=True)
class Merge(Kernel):
    name = "sorting a row"
    axes = whole_axes = ("column",)

    run: int
    ways: int

    def setup(self, call: Call, target: Target) -> Setup:
        workgroups = ceil_div(math.prod(call.shape), THREADS)
        return Setup("sort.wgsl", workgroups, {"threads": THREADS}, {}, {"run": self.run, "ways": self.ways})


def sorted_rows(keys: Operand, order: Value | None = None) -> tuple[list[Task], Operand, Operand]:
    """Tasks that sort integers along the last dimension; the sorted integers; and where each came from."""
    shape = keys.layout.shape
    origins, tasks, run = index_along(shape, -1), [], 1
    while True:
        # Single elements need no search, and a wider last pass is cheaper than one more.
        runs = ceil_div(shape[-1], run)
        ways = min(runs, 4 * WAYS) if run == 1 or runs <= 4 * WAYS else WAYS
        is_last = run * ways >= shape[-1]
        new_keys = Value(shape, int32).whole()
        new_origins = (order if order and is_last else Value(shape, int32)).whole()
        reads, writes = {"key": keys, "origin": origins}, {"new_key": new_keys, "new_origin": new_origins}
        tasks.append(Task(Merge(run, ways), shape, reads, writes))
        keys, origins, run = new_keys, new_origins, run * ways
        if is_last:
            return tasks, keys, origins


def argsort(node: Node, target: Target) -> list[Task]:
    (out,) = node.outputs
    keys = Value(out.shape, int32).whole()
    keying = elementwise("descending_key" if node.attrs["descending"] else "ascending_key", node.inputs, keys)
    return [keying, *sorted_rows(keys, out)[0]]
