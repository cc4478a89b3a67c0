"""Prepares a graph for fusion: drops repeated ops, needless copies and constants, and moves updates up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from ....ir.dtypes import float32
from ....ir.graph import Graph, Input, Node, Operand, Scalar, Value
from ....ir.layout import dense
from ...scheduler import yielding
from ..kernels.elementwise import ELEMENTWISE, FUNCTIONS
from ..target import Target
from ..tasks import POSITION, FusedOp, Task


def input_key(source: Input) -> Hashable:
    return (repr(source.number), source.dtype) if isinstance(source, Scalar) else source  # 0.0 is not -0.0


def simplified(graph: Graph, target: Target) -> Graph:
    same: dict[Value, Value] = {}
    behind_barrier: dict[Value, Value] = {}  # the same too, but only once repeats have been merged
    seen: dict[Hashable, Node] = {}
    for node in yielding(graph.nodes):
        node = _renamed(node, same)
        if _changes_nothing(node, target):
            (behind_barrier if node.op == "barrier" else same)[node.outputs[0]] = node.operands()[0].value
            continue
        specs = tuple((value.shape, value.dtype) for value in node.outputs)
        key = (node.op, tuple(map(input_key, node.inputs)), tuple(node.attrs.items()), specs)
        first = seen.setdefault(node if node.op == "barrier" else key, node)
        if first is not node:
            same.update(zip(node.outputs, first.outputs, strict=True))
    for copy, source in behind_barrier.items():
        behind_barrier[copy] = behind_barrier.get(source, source)
    same = behind_barrier | {old: behind_barrier.get(new, new) for old, new in same.items()}
    writes = {state: same.get(final, final) for state, final in graph.writes.items()}
    return replace(
        graph,
        nodes=[_renamed(node, behind_barrier) for node in seen.values()],
        results=[same.get(value, value) for value in graph.results],
        writes={state: final for state, final in writes.items() if final is not state},
    )


def _renamed(node: Node, same: dict[Value, Value]) -> Node:
    if same.keys().isdisjoint([x.value for x in node.inputs if isinstance(x, Operand)]):
        return node
    inputs = (
        x if isinstance(x, Scalar) else Operand(same.get(x.value, x.value), x.layout) for x in node.inputs
    )
    return Node(node.op, tuple(inputs), node.attrs, node.outputs, node.path)


def _changes_nothing(node: Node, target: Target) -> bool:
    """A copy of a whole value, or a cast of one to float32 from a half, which every kernel can load."""
    if node.op not in ("copy", "barrier", "cast") or isinstance(source := node.inputs[0], Scalar):
        return False
    (out,) = node.outputs
    if not source.layout.covers(source.value.size):
        return False
    if source.dtype.is_half and out.dtype is float32:
        return out.size <= target.capacity
    return target.stores_alike(source.value, out)


def with_constants_inlined(tasks: list[Task], kept: set[Value]) -> list[Task]:
    """Readers of `full` and `arange` get the number or the position itself. Tasks left unread are dropped."""
    constants: dict[Value, Input] = {}

    def inlined(source: Input) -> Input:
        if isinstance(source, Scalar) or source.value not in constants:
            return source
        constant = constants[source.value]
        return constant if isinstance(constant, Scalar) else Operand(POSITION, source.layout)

    def inlined_steps(steps: tuple[FusedOp, ...]) -> tuple[FusedOp, ...]:
        return tuple(step._replace(inputs=tuple(map(inlined, step.inputs))) for step in steps)

    changed = []
    for task in yielding(tasks):
        if not constants.keys().isdisjoint(task.values_read()):
            reads = {n: x if n in task.kernel.needs_memory else inlined(x) for n, x in task.reads.items()}
            task = replace(task, reads=reads).with_steps(*map(inlined_steps, (task.prologue, task.epilogue)))
        changed.append(task)
        for output in task.outputs():
            constants.pop(output.value, None)
        if task.kernel is ELEMENTWISE and task.epilogue[0].function.startswith("copy_"):
            ((_, (source,), (value, layout)),) = task.epilogue
            if layout == dense(value.shape) and (isinstance(source, Scalar) or source == (POSITION, layout)):
                constants[value] = source

    needed, alive = set(kept), []
    for task in reversed(changed):
        if any(output.value in needed for output in task.outputs()):
            alive.append(_writing_only(needed, task))
            needed |= task.values_read()
    return alive[::-1]


def _writing_only(needed: set[Value], task: Task) -> Task:
    writes = {
        n: x for n, x in task.writes.items() if x.value in needed or n not in task.kernel.optional_writes
    }
    return task if len(writes) == len(task.writes) else replace(task, writes=writes)


_LIGHT = frozenset((*FUNCTIONS, "cat", "iota", "relu_backward"))


def with_early_updates(graph: Graph) -> Graph:
    """Moves each update of state up to where its inputs are ready, to fuse with the gradient's kernel.

    Only elementwise ops move, and only those on which no other kind of op depends.
    """
    movable: dict[Value, Node] = {}
    needed = set(graph.results)
    for node in yielding(reversed(graph.nodes)):
        if node.op in _LIGHT and node.outputs[0] not in needed:
            movable[node.outputs[0]] = node
        else:
            needed.update(each.value for each in node.operands())

    ready: dict[Value, int] = defaultdict(int)  # after how many of the fixed nodes
    last_read: dict[Value, int] = defaultdict(int)
    fixed: list[Node] = []
    for node in yielding(graph.nodes):
        if node.outputs[0] in movable:
            ready[node.outputs[0]] = max((ready[each.value] for each in node.operands()), default=0)
            continue
        fixed.append(node)
        ready.update(dict.fromkeys(node.outputs, len(fixed)))
        last_read.update((each.value, len(fixed)) for each in node.operands())

    due: dict[int, list[Value]] = defaultdict(list)
    for state, final in graph.writes.items():  # not before the old value's last use, so as to work in place
        time = max(ready[final], last_read[state])
        while time < len(fixed) and fixed[time].op in _LIGHT:  # that use may move here, with its epilogue
            time += 1
        due[time].append(final)
    place = {node: number for number, node in enumerate(graph.nodes)}
    nodes: list[Node] = []
    for time in range(len(fixed) + 1):
        nodes += fixed[time - 1 : time] if time else []
        taken, waiting = [], due[time]
        while waiting:
            if (value := waiting.pop()) in movable:
                taken.append(movable.pop(value))
                waiting += (each.value for each in taken[-1].operands())
        nodes += sorted(taken, key=place.__getitem__)
    return replace(graph, nodes=[*nodes, *sorted(movable.values(), key=place.__getitem__)])
