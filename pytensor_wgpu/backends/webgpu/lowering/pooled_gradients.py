"""Does work on the small side of a max pooling's gradient, since all but the winners get zeros."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ....ir.graph import Graph, Input, Node, Value
from ...scheduler import yielding


def with_pooled_gradients(graph: Graph) -> Graph:
    if not any(node.op == "max_pool_backward" for node in graph.nodes):
        return graph
    uses = Counter(x.value for node in graph.nodes for x in node.operands())
    uses.update([*graph.results, *graph.writes.values()])
    makers: dict[Input, Node] = {}  # of whole values
    nodes: list[Node] = []
    for node in yielding(graph.nodes):
        spreading = makers.get(node.inputs[0]) if node.op in ("relu_backward", "sum") else None
        changed = [node]
        if spreading and spreading.op == "max_pool_backward":
            pooling = makers.get(spreading.inputs[1])
            if node.op == "sum":
                changed = _summed_first(node, spreading)
            elif pooling and pooling.op == "max_pool" and uses[spreading.outputs[0]] == 1:
                changed = _masked_first(node, spreading, pooling)
        nodes += changed
        makers.update((value.whole(), each) for each in changed for value in each.outputs)
    return replace(graph, nodes=nodes).without_dead_nodes()


def _masked_first(mask: Node, spreading: Node, pooling: Node) -> list[Node]:
    """A ReLU before the pooling passes a winner's gradient if the pooled value is positive."""
    if mask.inputs[1] != pooling.inputs[0]:
        return [mask]
    (g, chosen), pooled = spreading.inputs, pooling.outputs[0]
    masked = Value(pooled.shape, g.dtype)
    return [
        replace(mask, inputs=(g, pooled.whole()), outputs=(masked,)),
        replace(spreading, inputs=(masked.whole(), chosen), outputs=mask.outputs),
    ]


def _summed_first(total: Node, spreading: Node) -> list[Node]:
    """A sum over whole planes, as for a bias. A dilated window may miss the image, and have no winner."""
    g, geometry, rank = spreading.inputs[0], spreading.attrs["geometry"], len(spreading.outputs[0].shape)
    is_whole = set(range(rank - len(geometry), rank)) <= set(total.attrs["dims"])
    if is_whole and all(w.dilation == 1 for w in geometry):
        return [replace(total, inputs=(g,))]
    return [total]
