"""Up to a few vectors times a weight, which is nearly all the work of generating a token."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from ....ir.dtypes import bfloat16, float32
from ....ir.graph import Operand, Value, Variable
from ....ir.layout import Shape
from ....ir.quantization import Packing
from ..target import Target
from ..tasks import Call, Contraction, Setup, Task, ceil_div, in_memory
from .elementwise import step
from .quantized import weight_options
from .row_groups import RowGroups

MAX_ROWS = 4
MIN_COLUMNS = 8
LARGE_WEIGHT = 2**16  # elements; a smaller one does not repay a longer shader, or one for each batch size
MAX_TERMS = 2**15  # in one pass
GPU_THREADS, SOFTWARE_THREADS = 64, 8
DEPTHS = {"floats": 4, "bfloat16": 8, "int8": 16, "int4": 32}  # terms in a turn


class Norm(NamedTuple):
    """A layer norm or an RMS norm of the one vector `x`, which `normed` applies in the prologue."""

    centred: bool
    eps: float | Variable


@dataclass(frozen=True)
class MatVec(Contraction):
    """The prologue gives the vectors' elements, and does not vary along the columns."""

    name = "matmul"
    combine = "add"
    axes = ("row", "column", "term")
    needs_memory = ("words",)

    packing: Packing | None = None
    pairing: int = 0  # it also sums the column this far after each, which `paired_sum` gives the epilogue
    norm: Norm | None = None

    def work(self, shape: Shape) -> int:
        return 2 * self.flops(shape)  # each multiply-add loads a weight

    def flops(self, shape: Shape) -> int:
        return (4 if self.pairing else 2) * math.prod(shape)

    def block_length(self, shape: Shape, target: Target) -> int:
        return MAX_TERMS

    def _form(self, call: Call) -> str:
        """The words that the kernel unpacks itself, or "floats" if it takes them as any matmul does."""
        if self.packing:
            return f"int{self.packing.bits}" if call.shape[-1] == self.packing.columns else "floats"
        b = call.operands["b"]
        if not (in_memory(b) and b.dtype is bfloat16 and call.packs("b", -1)):
            return "floats"
        is_aligned = not any(n % 8 for n in (call.shape[-1], b.layout.offset, *b.layout.strides[:-1]))
        has_own_binding = sum(x.value is b.value for _, x in call.strided()) == 1
        return "bfloat16" if is_aligned and has_own_binding else "floats"

    def setup(self, call: Call, target: Target) -> Setup:
        *outer, rows, columns, terms = call.shape
        column, term, form = len(outer) + 1, len(outer) + 2, self._form(call)
        turns, span = ceil_div(terms, DEPTHS[form]), 1
        if target.cooperative:
            lanes = min(1 << max(turns.bit_length() - 1, 0), 32 if columns >= 4096 else GPU_THREADS)
            groups, width = RowGroups(lanes, GPU_THREADS, shuffles=target.has_subgroups and lanes > 1), 4
        else:
            groups, width = RowGroups(1, SOFTWARE_THREADS), _software_columns(call.shape, target)
            if self.packing and form != "floats":
                span = 4 * self.packing.group // DEPTHS[form]
        width = max(width // 2, 4) if self.pairing else width
        wide = dict.fromkeys(call.epilogue.operands(), column) if columns % 4 == 0 else {}
        if terms % 4 == 0:
            wide |= dict.fromkeys([*call.prologue.loads, *(["x"] if self.norm else [])], term)
        if form == "floats" and call.packs("b", term):
            wide["b"] = term
        options = weight_options(self.packing, "column") | {
            "form": form,
            "depth": DEPTHS[form],
            "span": span,
            "in_steps": target.cooperative and rows > 1 and form in ("int8", "int4"),
            "norm": self.norm and ("layer" if self.norm.centred else "rms"),
            "is_paired": bool(self.pairing),
            "tile": (rows, width * groups.threads // groups.lanes),
            "groups": groups,
            "wide_result": columns % 4 == 0,
            "wide_terms": terms % 4 == 0,
            "is_ragged": terms % DEPTHS[form] != 0,
        }
        workgroups = math.prod(outer) * groups.workgroups(ceil_div(columns, width))
        raw = () if form == "floats" else ("words" if self.packing else "b",)
        return Setup(
            "matvec.wgsl",
            workgroups,
            options,
            wide,
            {"pairing": self.pairing, "eps": self.norm.eps if self.norm else 0.0},
            raw=raw,
            vectors=call.prologue.loads,
        )


def _software_columns(shape: Shape, target: Target) -> int:
    """For each thread. They share each load of a vector, where those are dear, but take registers."""
    if math.prod(shape[-2:]) < LARGE_WEIGHT or target.style == "shared-rows":
        return 4
    return 16 if shape[-3] == 1 and not target.compiles_slowly else 8


def suits(shape: Shape, b: Operand) -> bool:
    """For a weight of floats. Other layouts and sizes do as well in a reduction or in tiles."""
    *batch, rows, columns, terms = shape
    is_worth_it = rows == 1 or (rows <= MAX_ROWS and columns * terms >= LARGE_WEIGHT)
    return not batch and is_worth_it and columns >= MIN_COLUMNS and b.layout.strides[-1] == 1


def matvec(a: Operand, weight: dict[str, Operand], out: Operand, packing: Packing | None = None) -> Task:
    """`a` and the weight's operands have the shape `(rows, columns, terms)`."""
    shape = a.layout.shape
    vectors = step("copy", [a], Value(shape, float32).whole())
    return Task(MatVec(packing), shape, weight, prologue=(vectors,), result=out)
