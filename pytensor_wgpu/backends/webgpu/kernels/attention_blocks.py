"""Attention whose keys are shared out among workgroups, and the second dispatch that joins their results."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ....ir.dtypes import float32
from ....ir.graph import Input, Operand, Value
from ....ir.layout import Layout, dense
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div, index_along, relaid
from .elementwise import THREADS


class Merge(Kernel):
    name = "attention"
    axes = whole_axes = ("block",)

    def setup(self, call: Call, target: Target) -> Setup:
        workgroups = ceil_div(math.prod(call.outer), THREADS)
        return Setup("attention_merge.wgsl", workgroups, {"threads": THREADS}, {})


def with_blocks(task: Task, blocks: int) -> Task:
    """With a last outer dimension of this length, along which no operand varies yet."""
    dim = len(task.shape) - len(task.kernel.axes)
    reads, writes = (
        {name: relaid(x, lambda at: at.inserted(dim, blocks)) for name, x in operands.items()}
        for operands in (task.reads, task.writes)
    )
    return Task(task.kernel, (*task.shape[:dim], blocks, *task.shape[dim:]), reads, writes)


def merged(task: Task, place: Mapping[str, Input], values: int) -> list[Task]:
    """Each block of `with_blocks` gets its own result, of `values` features. `place` tells it which it is."""
    dim = len(task.shape) - len(task.kernel.axes) - 1
    rows, blocks = (*task.shape[:dim], *task.shape[dim + 1 : -2]), task.shape[dim]
    reads = {**task.reads, **place}
    if blocks == 1:
        return [Task(task.kernel, task.shape, reads, task.writes)]

    partials = Value((*rows, blocks, values + 2), float32)  # one binding for a result and its statistics
    *outer, block, _ = dense(partials.shape).strides
    parts = {"out": (1, 0), "row_max": (0, values), "inv_sum": (0, values + 1)}  # strides and offsets
    written = {
        name: Operand(partials, Layout(task.shape, (*outer[:dim], block, *outer[dim:], 0, n), at))
        for name, (n, at) in parts.items()
    }
    merging = (*rows, values, blocks)
    read: dict[str, Input] = {
        name: Operand(partials, Layout(merging, (*outer, n, block), at))
        for name, (n, at) in zip(("block_out", "block_max", "block_inv_sum"), parts.values(), strict=True)
    }
    results = {
        name: Operand(value, Layout(merging, (*strides[:dim], *strides[dim + 1 : -2], strides[-1], 0), at))
        for name, (value, (_, strides, at)) in task.writes.items()
        if name in parts
    }
    return [
        Task(task.kernel, task.shape, reads, {**task.writes, **written}),
        Task(Merge(), merging, read | {"feature": index_along(merging, -2)}, results),
    ]
