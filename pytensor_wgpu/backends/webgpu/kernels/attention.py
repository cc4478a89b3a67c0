"""Attention with an online softmax, and its gradients. The scores are never stored.

A workgroup owns some queries and streams past the keys, or for the keys' gradients the other way round. On a
GPU its threads share tiles of the scores. On a software adapter each thread works alone, on whole vectors.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ....ir.dtypes import float32
from ....ir.graph import Attrs, Input, Node, Operand, Scalar, Value
from ....ir.layout import Layout, Shape, dense
from ....ir.randomness import ATTENTION_BLOCK
from ..target import Target
from ..tasks import POSITION, Call, Kernel, Setup, Task, as_float, ceil_div, in_memory, index_along
from .attention_blocks import merged, with_blocks
from .elementwise import copy, step
from .reduce import reduce_terms

MAX_HEAD = 128  # where a thread keeps whole vectors in registers
MAX_TILED_HEAD = 256
TILE_THREADS = 128
TILE_ACROSS = (8, 16, 32)  # threads that share the features of four places
MAX_OWN_PARTS = 2  # of four features, in a thread's results; more would spill its registers
BUSY_WORKGROUPS = 256  # enough to fill a large GPU
MIN_SHARE = 256  # keys for each of the workgroups that share a run of queries
MIN_QUERIES = 8  # fewer, as in generation, are better shared out by key, as in decoding.py
MAX_LENGTH = 2**15  # a thread's loop; see MAX_THREAD_TERMS
UNLIMITED = 2**30
_VECTORS = ("q", "k", "v", "g", "out", "dq", "dk", "dv")


def fits(inputs: Sequence[Input], target: Target) -> bool:
    q, _, v, *others = inputs[:6]
    assert isinstance(q, Operand) and isinstance(v, Operand)
    (*batch, queries, heads, width), (keys, _, values) = q.layout.shape, v.layout.shape[-3:]
    sizes = [math.prod(batch) * max(queries, keys) * heads * max(width, values, 3)]
    sizes += [each.value.size for each in inputs if isinstance(each, Operand)]
    max_head = MAX_TILED_HEAD if target.cooperative else MAX_HEAD
    return (
        MIN_QUERIES <= queries <= MAX_LENGTH
        and keys <= MAX_LENGTH
        and 0 < min(width, values) <= max(width, values) <= max_head
        and max(sizes) <= target.capacity
        and 6 + sum(map(in_memory, others)) <= target.storage_buffers
    )


def reach(attrs: Attrs) -> dict[str, int]:
    """How many keys a query sees before its own place, and after it."""
    most = min(attrs["window"] or UNLIMITED, UNLIMITED) - 1
    return {"behind": most, "ahead": 0 if attrs["causal"] else most}


def _kept_factor(dropout: float) -> float:
    return 1 / (1 - dropout) if dropout < 1 else 0.0


def _fewest_across(widths: Sequence[int]) -> int:
    """For results of these widths."""
    return next(n for n in TILE_ACROSS if sum(ceil_div(x, 4 * n) for x in widths) <= MAX_OWN_PARTS)


def _workgroups(outer: Sequence[int], places: int, across: int) -> int:
    return math.prod(outer) * ceil_div(places, 4 * TILE_THREADS // across)


@dataclass(frozen=True, eq=False)
class Attention(Kernel):
    name = "attention"
    axes = ("query", "key", "feature")

    own: str  # the axis that threads share out
    widths: tuple[int, int]  # of a query, and of a value
    attrs: Attrs
    bits_per_query: int  # how far the dropout's counter moves from one query to the next
    shares: int = 1  # workgroups that share out the keys which a run of queries sees

    @property
    def whole_axes(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(axis for axis in self.axes if axis != self.own)

    def work(self, shape: Shape) -> int:
        return 8 * math.prod(shape) // self.shares

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape[:-1]) * sum(self.widths) // self.shares

    def _threads_across(self, call: Call) -> int:
        widths = [self.widths[name in ("out", "dv")] for name in _VECTORS if name in call.written]
        across = _fewest_across(widths)
        # For a few long rows, runs of half the length fill more of a GPU. The forward pass has `shares`.
        is_idle = _workgroups(call.outer, call.length("query"), across) < BUSY_WORKGROUPS
        can_halve = "dq" in call.written and widths[0] > 4 * across and across < TILE_ACROSS[-1]
        return 2 * across if is_idle and can_halve and call.length("key") >= 2 * MIN_SHARE else across

    def setup(self, call: Call, target: Target) -> Setup:
        lanes = 1 if any(n % 4 for n in self.widths) else 4
        name = "attention_forward" if "out" in call.operands else "attention_backward"
        options = {"title": name, "own": self.own, "width": lanes, "dropout_block": ATTENTION_BLOCK}
        if target.cooperative:
            across = self._threads_across(call)
            template, run, rereads = f"{name}_tiles.wgsl", 4 * TILE_THREADS // across, {}
            options |= {"threads": TILE_THREADS, "across": across, "features": self.widths}
        else:
            # A software adapter pays for every load, so each serves several vectors if there is enough work.
            each = 2 if math.prod(call.shape) >= 2**20 and max(self.widths) <= 64 else 1
            template, run = f"{name}.wgsl", 8 * each
            rereads = dict.fromkeys("kv" if self.own == "query" else "qg", call.length(self.own) // each)
            options |= {"threads": 8, "each": each, "parts": tuple(n // lanes for n in self.widths)}
        dropout = self.attrs["dropout"]
        uniforms = {
            "scale": as_float(self.attrs["scale"]),
            **reach(self.attrs),
            "dropout": as_float(dropout),
            "kept": as_float(dropout, then=_kept_factor),
            "bits_per_query": self.bits_per_query % 2**32,
        }
        if self.shares > 1:
            uniforms["shares"] = self.shares
        vectors = [name for name in _VECTORS if name in call.operands]
        wide = dict.fromkeys(vectors, len(call.shape) - 1) if lanes == 4 else {}
        workgroups = math.prod(call.outer) * ceil_div(call.length(self.own), run)
        return Setup(template, workgroups, options | {"run": run}, wide, uniforms, rereads)


class Space:
    """Lays operands out over `(*batch, key heads, query heads of each, query, key, feature)`."""

    def __init__(self, node: Node) -> None:
        q, k, v, self._bias, self._past, self._stream = node.inputs[:6]
        assert isinstance(q, Operand) and isinstance(k, Operand) and isinstance(v, Operand)
        (*batch, queries, heads, width), (keys, key_heads, values) = q.layout.shape, v.layout.shape[-3:]
        self.shape = (*batch, key_heads, heads // key_heads, queries, keys, max(width, values))
        self.widths, self._attrs = (width, values), node.attrs
        self.reads = {"q": self.by("query", q), "k": self.by("key", k), "v": self.by("key", v)}
        self.reads |= {"first_query": index_along(self.shape, -3), "first_key": index_along(self.shape, -2)}

    def _laid(self, operand: Operand, strides: Sequence[int], skip: int = 0) -> Operand:
        return Operand(operand.value, Layout(self.shape, tuple(strides), operand.layout.offset + skip))

    def _heads(self, count: int, stride: int) -> tuple[int, int]:
        key_heads, sharing = self.shape[-5:-3]
        return (stride, 0) if count == key_heads else (stride * sharing, stride)

    def by(self, axis: str, x: Operand, only: int | None = None) -> Operand:
        """From `(*batch, place, head, feature)`; `only` takes one of the features."""
        *batch, place, head, feature = x.layout.strides
        places = (place, 0) if axis == "query" else (0, place)
        strides = (*batch, *self._heads(x.layout.shape[-2], head), *places, feature * (only is None))
        return self._laid(x, strides, feature * (only or 0))

    def pairs(self, x: Operand) -> Operand:
        """From `(*batch, head, query, key)`."""
        *batch, head, query, key = x.layout.strides
        return self._laid(x, (*batch, *self._heads(x.layout.shape[-3], head), query, key, 0))

    def inputs(self) -> dict[str, Input]:
        """What every pass reads, but for dropout."""
        fixed = (0,) * len(self.shape)
        past = self._past if isinstance(self._past, Scalar) else self._laid(self._past, fixed)
        bias = {"bias": self.pairs(self._bias)} if isinstance(self._bias, Operand) else {}
        return {**self.reads, "past": past, **bias}

    def task(self, own: str, reads: dict[str, Operand], writes: dict[str, Operand], shares: int = 1) -> Task:
        *outer, _, keys, _ = self.shape
        inputs, fixed = {**self.inputs(), **reads}, (0,) * len(self.shape)
        if isinstance(self._stream, Operand):
            stride = self._stream.layout.strides[0]
            inputs |= {f"stream{n}": self._laid(self._stream, fixed, n * stride) for n in range(3)}
            inputs["bit"] = Operand(
                POSITION, Layout(self.shape, (*dense((*outer, keys)).strides[:-1], 0, 1, 0))
            )
        kernel = Attention(own, self.widths, self._attrs, math.prod(outer) * keys, shares)
        return Task(kernel, self.shape, inputs, writes)

    def statistics(self, value: Operand) -> dict[str, Operand]:
        return {"row_max": self.by("query", value, 0), "inv_sum": self.by("query", value, 1)}


def forward(node: Node, target: Target) -> list[Task]:
    space, (out, statistics) = Space(node), node.outputs
    writes = {"out": space.by("query", out.whole()), **space.statistics(statistics.whole())}
    shares = _shares(space.shape, space.widths[1], target) if target.cooperative else 1
    task = space.task("query", {}, writes, shares)
    if shares == 1:
        return [task]
    task = with_blocks(task, shares)
    return merged(task, {"share": index_along(task.shape, -4)}, space.widths[1])


def _shares(shape: Shape, values: int, target: Target) -> int:
    """Several where the queries alone would leave a GPU idle, as for a prompt after a long cache."""
    *outer, queries, keys, _ = shape
    wanted = BUSY_WORKGROUPS // _workgroups(outer, queries, _fewest_across([values]))
    # Each share has a result of its own. Together they must fit a buffer, and grow no faster than the keys.
    room = min(target.capacity // (math.prod(outer) * (values + 2)), 2 * keys) // queries
    return max(min(wanted, keys // MIN_SHARE, room), 1)


def backward(node: Node, target: Target) -> list[Task]:
    space, (out, statistics, g) = Space(node), node.operands()[-3:]
    rows = g.layout.shape[:-1]
    terms = step("mul", [g, out], Value(g.layout.shape, float32).whole())
    gradients = dict(zip(node.attrs["wanted"], (each.whole() for each in node.outputs), strict=True))
    free = target.storage_buffers - len({x.value for x in (*node.inputs[:6], g) if in_memory(x)})
    passes = _passes(gradients, space.widths, free - 1)
    tasks = []
    if 2 + max(len(names) for _, names in passes) > free:  # all three numbers of a query must share a binding
        joined = Value((*rows, 3), float32).whole()
        tasks.append(copy(statistics, Operand(joined.value, joined.layout.narrowed(len(rows), 0, 2))))
        statistics, expected = joined, Operand(joined.value, joined.layout.narrowed(len(rows), 2, 1))
    else:
        expected = Value((*rows, 1), float32).whole()
    tasks.append(
        reduce_terms("add", terms, Operand(expected.value, expected.layout.replaced(len(rows), (), ())))
    )
    reads = {"g": space.by("query", g), "expected": space.by("query", expected, 0)}
    reads |= space.statistics(statistics)
    for own, names in passes:
        writes = {
            f"d{x}": space.pairs(gradients[x]) if x == "bias" else space.by(own, gradients[x]) for x in names
        }
        tasks.append(space.task(own, reads, writes))
    return tasks


def _passes(wanted: Collection[str], widths: tuple[int, int], bindings: int) -> list[tuple[str, list[str]]]:
    """Each computes the scores again. So it makes two gradients, where bindings and registers allow."""
    passes = []
    for own, pair in (("query", ("q", "bias")), ("key", ("k", "v"))):
        names = [name for name in pair if name in wanted]
        together = bindings > 1 and (own == "query" or 2 * max(widths) <= MAX_TILED_HEAD)
        passes += [(own, names)] if together and names else [(own, [name]) for name in names]
    return passes
