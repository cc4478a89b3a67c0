"""Moves each update of state up to where its inputs are ready, to fuse with the gradient's kernel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ....ir.graph import Graph, Node, Value
from ...scheduler import yielding
from ..kernels.elementwise import FUNCTIONS

_LIGHT = frozenset((*FUNCTIONS, "cat", "iota"))


def with_early_updates(graph: Graph) -> Graph:
    """Only elementwise ops move, and only those on which no other kind of op depends."""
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
