"""A compiled function on NumPy: each value has its place, so a replay is a list of ready calls."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...ir.dtypes import bool_
from ...ir.graph import Graph, Input, Node, Operand, Scalar, Value
from ..base import Memory
from ..scheduler import yielding
from .kernels import bound_kernel, strided
from .memory import view_of
from .running import run_calls

if TYPE_CHECKING:
    from .backend import CpuBackend


class CpuPlan:
    def __init__(self, backend: CpuBackend, graph: Graph, state: Sequence[Memory]) -> None:
        self._backend = backend
        nodes, originals = _without_plain_copies(graph)
        sizes, slots = _slots_by_lifetime(graph, nodes, originals)
        self._memories = [*(backend.allocate((size,), bool_) for size in sizes), *state]
        arrays = {value: view_of(memory.whole()) for value, memory in zip(graph.state, state, strict=True)}
        for value, slot in yielding(slots.items()):
            raw = view_of(self._memories[slot].whole())[: _nbytes(value)]
            arrays[value] = raw.view(value.dtype.numpy).reshape(value.shape)

        def seen(source: Input) -> np.ndarray:
            if isinstance(source, Scalar):
                return view_of(source)
            return strided(arrays[originals.get(source.value, source.value)], source.layout)

        self._arguments = [arrays[value] for value in graph.arguments]
        self._nodes = [node for node in nodes if node.outputs[0].size]
        self._calls = [
            bound_kernel(node.op, [seen(each) for each in node.inputs], arrays[node.outputs[0]], node.attrs)
            for node in yielding(self._nodes)
        ]
        self._results = [(seen(value.whole()), value.dtype) for value in graph.results]
        self._writes = [
            (arrays[target], seen(Operand(final, target.whole().layout)))
            for target, final in graph.writes.items()
        ]

    def run(self, arguments: Sequence[Operand]) -> list[Memory]:
        backend = self._backend
        for own, given in zip(self._arguments, arguments, strict=True):
            own[...] = view_of(given)
        run_calls(self._calls, lambda: self._nodes)
        results = [backend.upload(*result) for result in self._results]
        for target, final in self._writes:
            target[...] = final
        backend.dispatches += len(self._calls) + len(self._writes)
        backend.submits += 1
        return results


def _nbytes(value: Value) -> int:
    return value.size * value.dtype.numpy.itemsize


def _without_plain_copies(graph: Graph) -> tuple[list[Node], dict[Value, Value]]:
    """The nodes that must run, and for each copy of a whole value, that value.

    Copies of state stay, because the state is overwritten at the end.
    """
    nodes, originals, state = [], dict[Value, Value](), set(graph.state)
    for node in yielding(graph.nodes):
        source = node.inputs[0] if node.op == "copy" else None
        if (
            isinstance(source, Operand)
            and source.layout.covers(source.value.size)
            and source.value not in state
        ):
            originals[node.outputs[0]] = originals.get(source.value, source.value)
        else:
            nodes.append(node)
    return nodes, originals


def _slots_by_lifetime(
    graph: Graph, nodes: Sequence[Node], originals: dict[Value, Value]
) -> tuple[list[int], dict[Value, int]]:
    """Sizes in bytes of some slots, and each value's slot. Values that never live at once may share one."""
    last_reader = {originals.get(x.value, x.value): node for node in yielding(nodes) for x in node.operands()}
    for value in [*graph.results, *graph.writes.values()]:
        last_reader.pop(originals.get(value, value), None)
    sizes = [_nbytes(value) for value in graph.arguments]
    slots = {value: slot for slot, value in enumerate(graph.arguments)}
    free: list[tuple[int, int]] = []  # sizes and slots, in order
    for node in yielding(nodes):
        needed = _nbytes(node.outputs[0])
        at = bisect_left(free, (needed, 0))
        if at < len(free) and free[at][0] <= 2 * needed:
            _, slot = free.pop(bisect_left(free, (free[at][0] + 1, 0)) - 1)
        elif at and free[at - 1][0] >= needed // 2:
            _, slot = free.pop(at - 1)
            sizes[slot] = needed
        else:
            slot = len(sizes)
            sizes.append(needed)
        slots[node.outputs[0]] = slot
        for value in dict.fromkeys(originals.get(x.value, x.value) for x in node.operands()):
            if value in slots and last_reader.get(value) is node:
                insort(free, (sizes[slots[value]], slots[value]))
    return sizes, slots
