"""Reads and writes views whose offset changes between runs of a plan. Each value must fit one buffer."""

from __future__ import annotations

import math

from ....ir.dtypes import int32
from ....ir.graph import Input, Node, Operand, Scalar
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div
from .elementwise import copy

THREADS = 64
_STAYS = Scalar(0, int32)


class ShiftedCopy(Kernel):
    name = "shifted_copy"

    def setup(self, call: Call, target: Target) -> Setup:
        return Setup("shifted_copy.wgsl", ceil_div(math.prod(call.shape), THREADS), {"threads": THREADS}, {})


def _task(source: Input, source_shift: Input, out: Operand, out_shift: Input) -> Task:
    reads = {"x": source, "x_shift": source_shift, "out_shift": out_shift}
    return Task(ShiftedCopy(), out.layout.shape, reads, {"out": out})


def copy_at(node: Node, target: Target) -> list[Task]:
    source, offset = node.inputs
    return [_task(source, offset, node.outputs[0].whole(), _STAYS)]


def assign_at(node: Node, target: Target) -> list[Task]:
    """The first copy vanishes when the result can take the base's memory."""
    (base, source, offset), (out,) = node.inputs, node.outputs
    return [copy(base, out.whole()), _task(source, _STAYS, Operand(out, node.attrs["layout"]), offset)]
