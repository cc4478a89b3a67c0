"""From a graph to a recipe: the dispatches that compute it, and the scratch memory that they need.

nodes ─ simplify, schedule ─► tasks ─ elide, fuse, reorder, place ─► calls ─ split, bundle ─► launches

A pending graph, or a single op, takes the same road as a whole training step.
"""

from __future__ import annotations

from collections.abc import Collection

from ....ir.graph import Graph, Value
from ...scheduler import yielding
from ..kernels import BUILDERS
from ..kernels.elementwise import copy_whole, write_texels
from ..target import Target, Tiled
from .bundling import bundled
from .channels_last import with_channels_last
from .copy_elision import with_copies_elided
from .fusion import fused
from .launches import Recipe, drafted, launch, with_shared_scratch
from .matvec_fusion import with_matvecs_fused
from .placement import placed
from .pooled_gradients import with_pooled_gradients
from .scratch_textures import with_textures
from .simplify import simplified, with_constants_inlined, with_early_updates
from .split_reductions import in_passes
from .splitting import pieces, reading_tiles


def lower(graph: Graph, target: Target, in_textures: Collection[Value] = ()) -> Recipe:
    """The recipe's outside memory is the graph's arguments, then its state, then one for each result."""
    results = [Value(each.shape, each.dtype) for each in graph.results]
    graph = with_early_updates(with_pooled_gradients(simplified(graph, target)))
    tasks = []
    for node in yielding(graph.nodes):
        for task in BUILDERS[node.op](node, target):
            if 0 not in task.shape:
                task.path = node.path
                tasks.append(task)

    deliveries = list(zip(graph.results, results, strict=True))
    for state, final in graph.writes.items():
        if final in graph.writes:  # it may be overwritten before it is delivered
            old, final = final, Value(final.shape, final.dtype)
            tasks.append(copy_whole(old, final))
        deliveries.append((final, state))
    deliveries = [(value, home) for value, home in deliveries if value.size]
    kept = {value for value, _ in deliveries}
    tiled = {value: Tiled(value.shape, value.dtype) for value in in_textures}

    tasks = fused(with_copies_elided(with_constants_inlined(tasks, kept), kept, target), kept, target)
    tasks = with_channels_last(with_matvecs_fused(tasks, kept, tiled, target), kept, target)
    tasks += [
        write_texels(value, tiled[home]) if home in tiled else copy_whole(value, home)
        for value, home in deliveries
    ]
    tasks = [each for task in yielding(reading_tiles(tasks, tiled)) for each in in_passes(task, target)]
    outside = [tiled.get(value, value) for value in [*graph.arguments, *graph.state, *results]]
    calls = placed(tasks, set(outside), {x: home for x, home in deliveries if home not in tiled}, target)
    drafts = [drafted(piece, target) for call in yielding(calls) for piece in pieces(call, target)]
    drafts, packs = bundled(
        drafts, set(graph.arguments), set(outside) & set(graph.state), set(results), target
    )
    drafts, textures = with_textures(drafts, set(outside).union(*packs), target)
    launches = [launch(draft, textures, target) for draft in yielding(drafts)]
    return with_shared_scratch(launches, outside, textures, packs, target)
