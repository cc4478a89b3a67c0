"""Sums, products and extremes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ....ir.dtypes import DType, summed_as
from ....ir.graph import Node, Operand, Value
from ....ir.layout import Shape, coalesce, dense
from ..target import Target
from ..tasks import WGSL_TYPES, Call, Contraction, FusedOp, Setup, Task
from .elementwise import copy, step
from .row_groups import row_groups_for

COMBINERS = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
BUSY_ROWS = 2**14  # their threads fill a large GPU, whichever way memory runs
CACHE_LINE = 32  # elements
SHORT_PROLOGUE = 8  # lines; a longer one is not repeated in the shader


@dataclass(frozen=True)
class Reduce(Contraction):
    name = "reduce"
    axes = ("term",)

    op: str
    dtype: DType

    @property
    def combine(self) -> str:
        return self.op

    def block_length(self, shape: Shape, target: Target) -> int:
        # Short blocks also keep a float32 sum accurate.
        if not target.cooperative:
            return 1024
        rows, terms = math.prod(shape[:-1]), shape[-1]
        if rows == 1:
            return terms if terms <= 4096 else 2048
        return terms if terms <= 1024 else min(max(rows * terms // BUSY_ROWS, 256), 4096)

    def setup(self, call: Call, target: Target) -> Setup:
        loads, across = call.prologue.loads, call.last_outer
        # By size, since a row's statistics are few beside the matrix that they belong to.
        sizes = {name: x.layout.unexpanded().size for name, x in call.strided() if name in loads}
        runs_along, runs_across = (
            sum(size for name, size in sizes.items() if call.stride(name, dim) == 1) for dim in (-1, across)
        )
        across_rows = runs_across > runs_along and call.outer[-1] > 1
        rows, wide = math.prod(call.outer), {}
        takes_fours = not target.is_small(call.shape)
        if takes_fours and across_rows and call.outer[-1] % 4 == 0:
            rows, wide = rows // 4, dict.fromkeys(call.operands, across)
        elif takes_fours and call.shape[-1] % 4 == 0:
            wide = dict.fromkeys(loads, len(call.shape) - 1)
        wide_result = across in wide.values()
        neighbours = min(call.outer[-1], CACHE_LINE) // (4 if wide_result else 1)
        groups = row_groups_for(rows, call.shape[-1], target, across_rows, neighbours)
        turns = call.shape[-1] // groups.lanes // (4 if wide and not wide_result else 1)
        is_short = len(call.prologue.lines) <= SHORT_PROLOGUE and not call.prologue.stores
        options = {
            "groups": groups,
            "combine": self.op,
            "type": WGSL_TYPES[self.dtype],
            "wide_terms": bool(wide),
            "wide_result": wide_result,
            "in_fours": target.cooperative and is_short and turns >= 4,
        }
        return Setup("reduce.wgsl", groups.workgroups(rows), options, wide)


def reduce_terms(combine: str, terms: FusedOp, result: Operand) -> Task:
    return Task(Reduce(combine, result.dtype), terms.output.layout.shape, prologue=(terms,), result=result)


def reduce_last(combine: str, source: Operand, result: Operand) -> Task:
    terms = Value(source.layout.shape, source.dtype).whole()
    return reduce_terms(combine, step("copy", [source], terms), result)


def reduction(node: Node, target: Target) -> list[Task]:
    """One task for each run of reduced dimensions that memory does not let merge with the next."""
    (source,), (out,), dims = node.operands(), node.outputs, sorted(node.attrs["dims"])
    shape, strides, _ = source.layout
    kept = [d for d in range(len(shape)) if d not in dims]
    dims.sort(key=lambda d: -strides[d])
    (merged,) = coalesce([source.layout.permuted([*dims, *kept])], keep_last=len(kept))
    count = len(merged.shape) - len(kept)
    source = Operand(source.value, merged.permuted([*range(count, len(merged.shape)), *range(count)]))
    if not count:
        return [copy(source, Operand(out, dense(source.layout.shape)))]
    tasks = []
    for remaining in reversed(range(count)):
        space = source.layout.shape[:-1]
        result = Operand(Value(space, summed_as(out.dtype)) if remaining else out, dense(space))
        tasks.append(reduce_last(COMBINERS[node.op], source, result))
        source = result
    return tasks
