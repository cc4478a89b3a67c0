"""A pending graph's structure, and the graph that it stands for once its offsets are known.

An offset that stays the same is built into the plan. One that moves, as in `data[i : i + 32]`, must not be,
or each step would need a new plan: that view is copied, from a place that is given at run time.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from ..backends.base import DeferringBackend
from ..ir.dtypes import DType, int32
from ..ir.graph import Graph, Input, Node, Operand, Scalar, Spec, Value, Variable
from ..ir.layout import Layout, Shape

SMALL_SLICE = 2**18  # elements; copying these costs less than a second plan

# Its name, operands, settings and results. An operand is a view `(value id, shape, strides)`, or the dtype of
# a number. A setting that is a float stands as the type `float`. The first operand of "write" is its target.
Op = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...], tuple[Spec, ...]]


class Structure(NamedTuple):
    inputs: tuple[tuple[Shape, DType, type], ...]
    ops: tuple[Op, ...]
    results: tuple[tuple[int, Shape], ...]
    writes: tuple[tuple[int, int], ...]  # an input's id, and that of what it holds afterwards


class Slice(NamedTuple):
    """A run of an input's elements that is one of the graph's arguments."""

    input: int
    view: int  # whose offset it starts at
    length: int


class GraphBuilder:
    """Views are numbered in the order of the ops' operands. `histories` has each one's offsets so far.

    The graph's variables are the `numbers` given at run time, and then the offsets of `shifted` views.
    """

    def __init__(
        self,
        backend: DeferringBackend,
        structure: Structure,
        histories: Sequence[tuple[int, ...]],
        numbers: Sequence[float],
        copies_views: bool = True,
    ) -> None:
        self.fixed_numbers: list[int] = []  # built in, since a composed form may branch on them
        self.slices: list[Slice] = []
        self.shifted: list[int] = []
        self.fixed: list[int] = []  # views whose latest offset is built in
        self.followers: list[tuple[int, int]] = []  # a view, and an earlier one whose copy it uses
        self._backend, self._histories, self._numbers = backend, histories, numbers
        self._capacity = backend.capacity if copies_views else 0
        self._inputs = [Value(shape, dtype) for shape, dtype, _ in structure.inputs]
        self._values = {~n: value for n, value in enumerate(self._inputs)}
        self._written = {target for target, _ in structure.writes}
        self._arguments: list[Value] = []
        self._nodes: list[Node] = []
        self._copies: dict[Hashable, tuple[int, Value]] = {}
        self._views, self._variables, self._ids = count(), count(), count()
        for op in structure.ops:
            self._add(*op)
        results = [self._shaped(self._values[value_id], shape) for value_id, shape in structure.results]
        writes = {self._values[target]: self._values[final] for target, final in structure.writes}
        self.graph = Graph(self._arguments, self._inputs, self._nodes, results, writes).with_checks()

    def _shaped(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        result = Value(shape, value.dtype)
        self._nodes.append(Node("copy", (Operand(value, result.whole().layout),), {}, (result,)))
        return result

    def _add(self, op: str, operands: Sequence[Any], attrs: Any, specs: Sequence[Spec]) -> None:
        outputs = tuple(Value(*spec) for spec in specs)
        if op == "write":
            (value_id, shape, strides), view = operands[0], next(self._views)
            base, (source,) = self._values[value_id], self._inputs_for(operands[1:])
            outputs = (Value(base.shape, base.dtype),)
            inputs: tuple[Input, ...] = (base.whole(), source)
            if self._has_moved(view) and base.size <= self._capacity and self._fits(source):
                op, offset, inputs = "assign_at", 0, (*inputs, self._shift(view))
            else:
                op, offset = "assign", self._fix(view)
            self._nodes.append(Node(op, inputs, {"layout": Layout(shape, strides, offset)}, outputs))
        else:
            inputs = tuple(self._inputs_for(operands))
            settings = {name: Variable(next(self._variables)) if x is float else x for name, x in attrs}
            if not self._backend.supports(op, inputs, settings):
                inputs = tuple(
                    x._replace(number=self._known(x.number)) if isinstance(x, Scalar) else x for x in inputs
                )
                settings = {name: self._known(x) for name, x in settings.items()}
            self._nodes.append(Node(op, inputs, settings, outputs))
        self._values.update((next(self._ids), value) for value in outputs)

    def _known(self, thing: Any) -> Any:
        if not isinstance(thing, Variable):
            return thing
        self.fixed_numbers.append(thing.index)
        return self._numbers[thing.index]

    def _fits(self, source: Input) -> bool:
        return isinstance(source, Scalar) or source.value.size <= self._capacity

    def _inputs_for(self, operands: Sequence[Any]) -> Iterator[Input]:
        for each in operands:
            if isinstance(each, DType):
                yield Scalar(Variable(next(self._variables)), each)
            else:
                yield self._read(each[0], Layout(each[1], each[2]), next(self._views))

    def _read(self, value_id: int, layout: Layout, view: int) -> Operand:
        value, has_moved = self._values[value_id], self._has_moved(view)
        if 0 in layout.shape:
            return Operand(value, layout)
        if value_id < 0 and (has_moved or value_id not in self._written):
            length, distinct = layout.last + 1, layout.unexpanded().size
            may_move = 4 * length <= value.size and length <= SMALL_SLICE  # as a batch of a data set does
            if (has_moved or may_move) and length <= min(2 * distinct, self._capacity):
                return Operand(self._slice(value_id, view, length), layout)
        if has_moved and value.size <= self._capacity:
            distinct_layout = layout.unexpanded()
            copy = self._copy(value, distinct_layout, view)
            return Operand(copy, copy.whole().layout.expanded(layout.shape))
        return Operand(value, layout._replace(offset=self._fix(view)))

    def _has_moved(self, view: int) -> bool:
        history = self._histories[view]
        return history.count(history[0]) < len(history)

    def _fix(self, view: int) -> int:
        self.fixed.append(view)
        return self._histories[view][-1]

    def _shift(self, view: int) -> Scalar:
        self.shifted.append(view)
        return Scalar(Variable(len(self._numbers) + len(self.shifted) - 1), int32)

    def _earlier_copy(self, key: Hashable, view: int) -> Value | None:
        if key not in self._copies:
            return None
        leader, copy = self._copies[key]
        self.followers.append((view, leader))
        return copy

    def _slice(self, value_id: int, view: int, length: int) -> Value:
        key = value_id, length, self._histories[view]
        if (argument := self._earlier_copy(key, view)) is None:
            argument = Value((length,), self._values[value_id].dtype)
            self._copies[key] = view, argument
            self._arguments.append(argument)
            self.slices.append(Slice(~value_id, view, length))
        return argument

    def _copy(self, value: Value, layout: Layout, view: int) -> Value:
        key = value, layout, self._histories[view]
        if (copy := self._earlier_copy(key, view)) is None:
            copy = Value(layout.shape, value.dtype)
            self._copies[key] = view, copy
            self._nodes.append(Node("copy_at", (Operand(value, layout), self._shift(view)), {}, (copy,)))
        return copy
