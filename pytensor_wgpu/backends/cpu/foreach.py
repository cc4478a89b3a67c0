"""One elementwise formula over many tensors, in place. Small ones are joined, and large ones cut."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ...ir.graph import Graph, Operand, Scalar
from .kernels import BLOCK, KERNELS
from .memory import Array, view_of

Member = tuple[int, Sequence[Operand]]  # a row of coefficients, and whole tensors of one size


class Formula:
    """Made from a graph of elementwise ops on vectors and single numbers.

    Its arguments are the coefficients and then a member's tensors. Its results replace the last of those.
    """

    def __init__(self, graph: Graph) -> None:
        registers = {value: n for n, value in enumerate(graph.arguments)}
        last_reader = {x.value: node for node in graph.nodes for x in node.operands()}
        self._registers: list[np.ndarray | None] = [None] * len(registers)
        self._steps = []
        for node in graph.nodes:
            (out,), inputs = node.outputs, []
            for each in node.inputs:
                if isinstance(each, Scalar):
                    self._registers.append(view_of(each))
                inputs.append(len(self._registers) - 1 if isinstance(each, Scalar) else registers[each.value])
            # Taking over an input's register frees its array, so that few are in the processor's cache.
            spent = (x.value for x in node.operands() if last_reader[x.value] is node)
            old = next((x for x in spent if x not in graph.results), None)
            if old is None:
                self._registers.append(None)
            registers[out] = len(self._registers) - 1 if old is None else registers[old]
            self._steps.append((KERNELS[node.op], inputs, registers[out], bool(out.shape), out.dtype.numpy))
        self._results = [registers[value] for value in graph.results]

    def _computed(self, arguments: list[np.ndarray]) -> list[np.ndarray]:
        registers, size = self._registers.copy(), arguments[-1].size
        registers[: len(arguments)] = arguments
        for kernel, inputs, output, is_vector, dtype in self._steps:
            out = np.empty(size if is_vector else (), dtype)
            kernel(*[registers[n] for n in inputs], out=out)
            registers[output] = out
        return [registers[n] for n in self._results]  # type: ignore[misc]

    def update_each(self, coefficients: np.ndarray, members: Sequence[Member]) -> None:
        alike: dict[bytes, list[list[np.ndarray]]] = defaultdict(list)
        for row, tensors in members:
            alike[coefficients[row].tobytes()].append([_vector(each) for each in tensors])
        for row_bytes, vectors in alike.items():
            numbers = np.frombuffer(row_bytes, coefficients.dtype)
            singles = [numbers[n, ...] for n in range(len(numbers))]
            for block in _blocks(vectors):
                columns = list(zip(*block, strict=True))
                joined = [np.concatenate(each) if len(each) > 1 else each[0] for each in columns]
                results = self._computed([*singles, *joined])
                for column, result in zip(columns[-len(results) :], results, strict=True):
                    end = 0
                    for vector in column:
                        vector[:] = result[end : (end := end + vector.size)]


def _vector(source: Operand) -> np.ndarray:
    assert isinstance(source.value, Array)
    return source.value.array.reshape(-1)


def _blocks(members: list[list[np.ndarray]]) -> Iterator[list[list[np.ndarray]]]:
    block, room = [], BLOCK
    for vectors in members:
        size = vectors[0].size
        if size > BLOCK // 4:
            yield from ([[x[start : start + BLOCK] for x in vectors]] for start in range(0, size, BLOCK))
            continue
        block.append(vectors)
        room -= size
        if room <= 0:
            yield block
            block, room = [], BLOCK
    if block:
        yield block
