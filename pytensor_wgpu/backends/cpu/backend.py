"""Runs ops on NumPy, one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...ir.dtypes import DType
from ...ir.graph import Attrs, Graph, Input, Node, Operand, Spec
from ...ir.layout import Shape
from ..base import Backend, Memory, Plan
from .foreach import Formula, Member
from .kernels import KERNELS, bound_kernel
from .memory import Array, view_of
from .plan import CpuPlan
from .running import run_calls


class CpuBackend(Backend):
    name = "cpu"
    adapter = "NumPy"
    has_int64 = True

    def supports(self, op: str, inputs: Sequence[Input], attrs: Attrs) -> bool:
        return op in KERNELS

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        return Array(self, shape, dtype)

    def upload(self, array: np.ndarray, dtype: DType) -> Memory:
        memory = self.allocate(array.shape, dtype)
        memory.array[...] = array
        return memory

    def overwrite(self, memory: Memory, array: np.ndarray) -> None:
        view_of(memory.whole())[...] = array

    def update_each(self, formula: Formula, coefficients: Operand, members: Sequence[Member]) -> None:
        """See `core/foreach.py`."""
        self.dispatches += 1
        operands = tuple(each for _, tensors in members for each in tensors)
        call = partial(formula.update_each, view_of(coefficients), members)
        run_calls([call], lambda: [Node("foreach", operands, {}, (operands[-1].value,))])

    def run(self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]) -> list[Memory]:
        (spec,) = results
        result = self.allocate(*spec)
        if result.size:
            self.dispatches += 1
            call = bound_kernel(op, [view_of(each) for each in inputs], result.array, attrs)
            run_calls([call], lambda: [Node(op, tuple(inputs), attrs, (result,))])
        return [result]

    def assign(self, target: Operand, source: Input) -> None:
        self.dispatches += 1
        values = view_of(source)
        overlapping = isinstance(source, Operand) and source.value is target.value
        view_of(target)[...] = values.copy() if overlapping else values

    def read(self, source: Operand) -> np.ndarray:
        self.readbacks += 1
        return view_of(source).copy()

    async def read_async(self, source: Operand) -> np.ndarray:
        return self.read(source)

    def lower(self, graph: Graph, state: Sequence[Memory]) -> Plan:
        return CpuPlan(self, graph, state)
