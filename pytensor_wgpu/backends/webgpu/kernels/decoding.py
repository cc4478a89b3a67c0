"""Attention for a few queries, and the writes to a K/V cache: what generating a token needs.

A workgroup takes one query and one block of keys. If there are several blocks, a second dispatch joins them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....ir.graph import Input, Node, Operand, Variable
from ....ir.layout import Layout, Shape, dense
from ..target import Target
from ..tasks import POSITION, Call, Kernel, Setup, Task, as_float, ceil_div, in_memory, index_along, relaid
from .attention import MAX_TILED_HEAD, MIN_QUERIES, UNLIMITED, Space, reach
from .attention_blocks import merged, with_blocks
from .elementwise import THREADS, copy
from .row_groups import MAX_THREAD_TERMS, WORKGROUP

MAX_BLOCK = 2048  # keys, whose scores lie in workgroup memory
SHORT_BLOCK = 512  # a GPU's longest; a longer row has blocks of half this, so that a few heads fill it
KEY_LANES = 4  # threads of a GPU that share a key, and so read 64 neighbouring bytes of it
MAX_HELD_PARTS = 16  # of a query, in registers; more take long to compile
SOFTWARE_THREADS = 8  # one SIMD vector, for which barriers cost little
# A large batch does better in matmuls if its queries can share their keys' loads, or the keys are few.
MANY_ROWS, FEW_KEYS = 256, 64
_VECTORS = ("q", "k", "v", "out", "new_k", "new_v", "stored_k", "stored_v", "q_gain", "k_gain", "cos", "sin")


def _block_length(keys: int, widths: Sequence[int], target: Target) -> int:
    if target.cooperative:
        return SHORT_BLOCK // 2 if keys > SHORT_BLOCK else SHORT_BLOCK
    # Wide heads that are read a feature at a time would pass lavapipe's limit on a thread's loops.
    return SHORT_BLOCK if max(widths) > 64 and any(n % 8 for n in widths) else MAX_BLOCK


def _has_room(rows: int, keys: int, widths: Sequence[int], inputs: Sequence[Input], target: Target) -> bool:
    blocks = ceil_div(keys, _block_length(keys, widths, target))
    return (
        0 < min(widths) <= max(widths) <= MAX_TILED_HEAD
        and 0 < blocks <= MAX_THREAD_TERMS
        and rows * blocks * (max(widths) + 2) <= target.capacity
        and 2 + sum(map(in_memory, inputs)) <= target.storage_buffers
    )


def fits_few_queries(inputs: Sequence[Input], target: Target) -> bool:
    q, _, v, _, _, stream = inputs
    assert isinstance(q, Operand) and isinstance(v, Operand)
    (*_, queries, _, width), (keys, _, values) = q.layout.shape, v.layout.shape[-3:]
    rows = math.prod(q.layout.shape[:-1])
    return (
        queries < MIN_QUERIES
        and not isinstance(stream, Operand)  # dropout
        and (rows <= MANY_ROWS or (queries == 1 and keys >= FEW_KEYS))
        and all(each.value.size <= target.capacity for each in inputs if isinstance(each, Operand))
        and _has_room(rows, keys, (width, values), inputs, target)
    )


def fits_cached(inputs: Sequence[Input], target: Target) -> bool:
    qkv, cache = inputs[:2]
    assert isinstance(qkv, Operand) and isinstance(cache, Operand)
    (queries, heads, width), (*_, keys, _) = qkv.layout.shape, cache.layout.shape
    return (
        queries == 1
        and max(qkv.value.size, 2 * keys * width) <= target.capacity
        and _has_room(heads, keys, (width,), inputs, target)
    )


def fits_rows(base: Operand, target: Target) -> bool:
    return math.prod(base.layout.shape[-2:]) <= target.capacity


@dataclass(frozen=True, eq=False)
class QueryAttention(Kernel):
    name = "attention"
    axes = whole_axes = ("key", "feature")

    widths: tuple[int, int]  # of a query, and of a value
    block: int
    numbers: Mapping[str, float | Variable]

    def _pairs(self, shape: Shape) -> int:
        return math.prod(shape[:-2]) * min(shape[-2], self.block)

    def work(self, shape: Shape) -> int:
        return 16 * self._pairs(shape) * shape[-1]

    def flops(self, shape: Shape) -> int:
        return 2 * self._pairs(shape) * sum(self.widths)

    def setup(self, call: Call, target: Target) -> Setup:
        unit = 8 if "cos" in call.operands else 4  # a rotation pairs the halves of a vector
        lanes = 1 if any(n % unit for n in self.widths) else 4
        options = {
            "width": lanes,
            "parts": tuple(n // lanes for n in self.widths),
            "threads": WORKGROUP if target.cooperative else SOFTWARE_THREADS,
            "max_block": SHORT_BLOCK if target.cooperative else MAX_BLOCK,
            "key_lanes": KEY_LANES if target.cooperative else 1,
            "holds_query": not target.cooperative and self.widths[0] <= MAX_HELD_PARTS * lanes,
        }
        wide = {name: len(call.shape) - 1 for name in _VECTORS if name in call.operands and lanes == 4}
        uniforms = {"block": self.block, **self.numbers}
        return Setup("attention_query.wgsl", math.prod(call.outer), options, wide, uniforms)


def _by_blocks(
    kernel: QueryAttention, shape: Shape, reads: Mapping[str, Input], writes: Mapping[str, Operand]
) -> list[Task]:
    """The operands are over `(..., key, feature)`."""
    task = with_blocks(Task(kernel, shape, reads, writes), ceil_div(shape[-2], kernel.block))
    starts = Operand(POSITION, Layout(task.shape, (*[0] * (len(shape) - 2), kernel.block, 0, 0)))
    return merged(task, {"first_key": starts}, kernel.widths[1])


def few_queries(node: Node, target: Target) -> list[Task]:
    space, (out, statistics) = Space(node), node.outputs
    numbers = {"scale": as_float(node.attrs["scale"]), **reach(node.attrs)}
    kernel = QueryAttention(space.widths, _block_length(space.shape[-2], space.widths, target), numbers)
    results = {"out": space.by("query", out.whole()), **space.statistics(statistics.whole())}
    return _by_blocks(kernel, space.shape, space.inputs(), results)


def cached_attention(node: Node, target: Target) -> list[Task]:
    """The first copy vanishes when the new cache can take the old one's memory."""
    (qkv, old, position, q_gain, k_gain, turns), (out, cache) = node.inputs, node.outputs
    assert isinstance(qkv, Operand)
    (_, heads, width), (key_heads, _, keys, _) = out.shape, cache.shape
    group = heads // key_heads
    shape = (key_heads, group, keys, width)
    _, head, feature = qkv.layout.strides

    def laid(source: Input, strides: tuple[int, ...], skip: int = 0) -> Operand:
        return relaid(source, lambda at: Layout(shape, strides, at.offset + skip))

    def vector(source: Input, skip: int = 0) -> Operand:
        return relaid(source, lambda at: Layout(shape, (0, 0, 0, at.strides[-1]), at.offset + skip))

    k, v = (laid(cache.whole(), (2 * keys * width, 0, width, 1), n * keys * width) for n in range(2))
    reads: dict[str, Input] = {
        "q": laid(qkv, (group * head, head, 0, feature)),
        "new_k": laid(qkv, (head, 0, 0, feature), heads * head),
        "new_v": laid(qkv, (head, 0, 0, feature), (heads + key_heads) * head),
        "k": k,
        "v": v,
        "past": laid(position, (0, 0, 0, 0)),
        "first_query": Operand(POSITION, Layout(shape, (0, 0, 0, 0))),
        "member": index_along(shape, 1),
    }
    if node.attrs["normalises"]:
        reads |= {"q_gain": vector(q_gain), "k_gain": vector(k_gain)}
    if isinstance(turns, Operand):
        reads |= {"cos": vector(turns), "sin": vector(turns, turns.layout.strides[1])}
    numbers = {"scale": width**-0.5, "eps": as_float(node.attrs["eps"]), "behind": UNLIMITED}
    kernel = QueryAttention((width, width), _block_length(keys, (width,), target), numbers)
    writes = {"out": laid(out.whole(), (group * width, width, 0, 1)), "stored_k": k, "stored_v": v}
    return [copy(old, cache.whole()), *_by_blocks(kernel, shape, reads, writes)]


class WriteRows(Kernel):
    name = "writing rows"
    axes = whole_axes = ("row",)
    reads_output = True  # the other rows stay

    def work(self, shape: Shape) -> int:
        return super().work(shape[:-1])

    def setup(self, call: Call, target: Target) -> Setup:
        return Setup("write_rows.wgsl", ceil_div(math.prod(call.outer), THREADS), {"threads": THREADS}, {})


def write_rows(node: Node, target: Target) -> list[Task]:
    """The first copy vanishes when the result can take the base's memory."""
    (base, source, start), (out,) = node.inputs, node.outputs
    assert isinstance(source, Operand)
    shape, (*outer, row, column) = (*source.layout.shape, out.shape[-2]), dense(out.shape).strides
    reads = {
        "x": Operand(source.value, source.layout.inserted(len(shape) - 1, shape[-1])),
        "start": relaid(start, lambda at: at.expanded(shape)),
        "origin": index_along(shape, -3),
    }
    writes = {"out": Operand(out, Layout(shape, (*outer, 0, column, row)))}
    return [copy(base, out.whole()), Task(WriteRows(), shape, reads, writes)]
