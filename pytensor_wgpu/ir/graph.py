"""The recorded graph: whole ops over immutable values, with no mention of a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .dtypes import DType
from .layout import Layout, Shape, dense

Attrs = Mapping[str, Any]
Spec = tuple[Shape, DType]

CHECKS = ("require", "in_range")  # ops that raise for a wrong value


class Value:
    """A dense array that some op makes, or that enters a graph. Values compare by identity."""

    __slots__ = ("dtype", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    def whole(self) -> Operand:
        return Operand(self, dense(self.shape))


class Operand(NamedTuple):
    """A value seen through a layout. Views are operands, not ops, so they cost nothing."""

    value: Value
    layout: Layout

    @property
    def dtype(self) -> DType:
        return self.value.dtype


@dataclass(frozen=True, slots=True)
class Variable:
    """A number that is not known until the graph runs: the one at `index` among those given then."""

    index: int
    then: Callable[[float], float] | None = None  # is applied to it


class Scalar(NamedTuple):
    """A Python number where an op takes a tensor."""

    number: Any  # or a `Variable`
    dtype: DType


Input = Operand | Scalar


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: tuple[Input, ...]
    attrs: Attrs
    outputs: tuple[Value, ...]
    path: str = ""  # of the module whose forward or backward pass this belongs to

    def operands(self) -> list[Operand]:
        return [each for each in self.inputs if isinstance(each, Operand)]


@dataclass
class Graph:
    """`results, writes = nodes(arguments, state)`, with nodes in an order that can be run."""

    arguments: list[Value]
    state: list[Value]
    nodes: list[Node]
    results: list[Value]
    writes: dict[Value, Value]  # a member of `state` -> what it holds after the call

    def without_dead_nodes(self) -> Graph:
        needed = {*self.results, *self.writes.values()}
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(operand.value for operand in node.operands())
        return replace(self, nodes=kept[::-1])

    def with_checks(self) -> Graph:
        """Without dead nodes, but for checks of values: those that nothing needs become further results."""
        alive = set(self.without_dead_nodes().nodes)
        checks = [node.outputs[0] for node in self.nodes if node.op in CHECKS and node not in alive]
        return replace(self, results=[*self.results, *checks]).without_dead_nodes()
