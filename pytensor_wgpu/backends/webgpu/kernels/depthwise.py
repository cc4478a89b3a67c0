"""Depthwise convolution and its gradients, in which each filter sees one channel.

A thread takes a *run* of neighbouring places in one *line* of the image, whose windows share most of their
loads. On a GPU the lines are columns, so that neighbouring threads read neighbouring memory. On a software
adapter they are rows, and a thread takes four channels at once. The image is read in place, with no padding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....ir.dtypes import float32
from ....ir.graph import Attrs, Node, Operand, Value
from ....ir.layout import Layout, Shape, Window, dense
from ....ir.ops import is_depthwise
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div, index_along
from .reduce import reduce_last
from .row_groups import MAX_THREAD_TERMS, WORKGROUP, row_groups_for

MAX_UNROLLED_TAPS = 7
MAX_TURNS = 2048  # runs that one row group sums for a filter's gradient, so that the sum stays accurate
_SINGLE = Window(1, 1, 1, 0, 0)


def fits(op: str, first: Operand, second: Operand, attrs: Attrs) -> bool:
    geometry, groups = attrs["geometry"], attrs["groups"]
    multiplier = first.layout.shape[1] // groups  # where it adds to a thread's terms
    terms = multiplier * math.prod(w.size for w in geometry)
    return is_depthwise(op, second.layout.shape, groups) and len(geometry) <= 2 and terms <= MAX_THREAD_TERMS


class _Sliding(NamedTuple):
    """Place `n` and tap `k` meet at `n * stride + k * dilation - before`, once zeros `spread` the image."""

    stride: int
    dilation: int
    before: int
    spread: int = 1

    def unrolled(self, taps: int) -> int:
        """How many taps share a run's loads. With 1, the stride and the dilation are uniforms."""
        return taps if taps <= MAX_UNROLLED_TAPS and self.dilation == 1 and self.stride <= 2 else 1


def _settings(
    line: _Sliding, run: _Sliding, taps: int, length: int
) -> tuple[dict[str, object], dict[str, int]]:
    """The options and the uniforms of `depthwise_macros.wgsl`."""
    options: dict[str, object] = {"length": length, "taps": taps, "stride": run.stride if taps > 1 else None}
    options |= {"line_spread": line.spread, "run_spread": run.spread}
    sides = {"line": line, "run": run}
    names = ("stride", "dilation", "before")
    return options, {
        f"{side}_{name}": getattr(x, name) % 2**32 for side, x in sides.items() for name in names
    }


def _wide(call: Call, target: Target) -> dict[str, int]:
    if target.cooperative or call.outer[-1] % 4:
        return {}
    return {name: call.last_outer for name in call.operands if not name.endswith("_index")}


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Its terms are a channel's filters, the image's two sides, and the filter's two. Few of them meet."""

    name = "depthwise"
    axes = ("line", "run", *["term"] * 5)
    whole_axes = ("line", "run", "term")

    line: _Sliding
    run: _Sliding

    def work(self, shape: Shape) -> int:
        return 4 * self.flops(shape)

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod([*shape[:-4], *shape[-2:]]) // (self.line.spread * self.run.spread)

    def setup(self, call: Call, target: Target) -> Setup:
        lines, places = call.length("line"), call.length("run")
        length = 1 if places == 1 else 4 if target.cooperative else 7  # many networks' sides are 7 × 2ⁿ
        options, uniforms = _settings(self.line, self.run, self.run.unrolled(call.shape[-1]), length)
        wide, threads = _wide(call, target), WORKGROUP if target.cooperative else 16
        width = 4 if wide else 1
        has_channels_last = call.stride("x", call.last_outer) == 1
        uniforms["side_by_side"] = call.outer[-1] // width if has_channels_last else 1
        items = math.prod(call.outer) // width * lines * ceil_div(places, length)
        return Setup(
            "depthwise.wgsl", ceil_div(items, threads), options | {"threads": threads}, wide, uniforms
        )


@dataclass(frozen=True)
class DepthwiseWeightGradient(Kernel):
    """Its terms are the batch, the gradient's two sides and the image's two."""

    name = "depthwise weight gradient"
    axes = ("tap", *["term"] * 5)
    whole_axes = ("tap", "term")

    line: _Sliding
    run: _Sliding
    length: int
    parts: int  # of the batch's runs

    def work(self, shape: Shape) -> int:
        return 4 * self.flops(shape)

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape[:-2]) // self.parts

    def setup(self, call: Call, target: Target) -> Setup:
        options, uniforms = _settings(self.line, self.run, call.length("tap"), self.length)
        uniforms["turns"] = turns = ceil_div(_runs(call.shape[-5:-2], self.length), self.parts)
        wide = _wide(call, target)
        rows = math.prod(call.outer) // (4 if wide else 1)
        options["groups"] = groups = row_groups_for(rows, turns, target)
        return Setup("depthwise_weight_gradient.wgsl", groups.workgroups(rows), options, wide, uniforms)


def _runs(places: Shape, length: int) -> int:
    return math.prod(places[:-1]) * ceil_div(places[-1], length)


def _in_lines(layout: Layout, target: Target) -> Layout:
    """`(a, b, *sides)` as `(a, b, lines, places in a line)`."""
    layout = layout if len(layout.shape) == 4 else layout.inserted(2)
    return layout.permuted([0, 1, 3, 2]) if target.cooperative else layout


def _windows(geometry: Sequence[Window], target: Target) -> Sequence[Window]:
    """Across the lines, and along them."""
    both = [_SINGLE, *geometry][-2:]
    return both[::-1] if target.cooperative else both


def _split(layout: Layout, dim: int, groups: int) -> Layout:
    return layout.blocked(dim, groups, layout.shape[dim] // groups)


def _over(shape: Shape, value: Value, layout: Layout, dims: Sequence[int]) -> Operand:
    """An operand of that shape, whose own dimensions become `dims`."""
    strides = dict(zip(dims, layout.strides, strict=True))
    return Operand(
        value, Layout(shape, tuple(strides.get(dim, 0) for dim in range(len(shape))), layout.offset)
    )


def forward(node: Node, target: Target) -> list[Task]:
    (x, weight), (out,), groups = node.operands(), node.outputs, node.attrs["groups"]
    image = _in_lines(x.layout, target)
    filters = _split(_in_lines(weight.layout, target), 0, groups)  # (C, multiplier, 1, *taps)
    result = _split(_in_lines(dense(out.shape), target), 1, groups)
    shape = (*result.shape, 1, *image.shape[2:], *filters.shape[3:])
    reads = {
        "x": _over(shape, x.value, image, (0, 1, 6, 7)),
        "w": _over(shape, weight.value, filters, (1, 2, 5, 8, 9)),
    }
    kernel = Depthwise(*(_Sliding(*w[1:4]) for w in _windows(node.attrs["geometry"], target)))
    return [Task(kernel, shape, reads, result=Operand(out, result))]


def input_gradient(node: Node, target: Target) -> list[Task]:
    """A convolution of the gradient, spread out by the stride, with the filters turned round."""
    (g, weight), (out,), groups = node.operands(), node.outputs, node.attrs["groups"]
    image, result = _split(_in_lines(g.layout, target), 1, groups), _in_lines(dense(out.shape), target)
    filters = _split(_in_lines(weight.layout, target), 0, groups).replaced(2, (), ())
    for dim in (2, 3):  # a negative stride: addresses wrap round in u32
        filters = filters.narrowed(dim, filters.shape[dim] - 1, filters.shape[dim], -1)
    shape = (*result.shape, *image.shape[2:], *filters.shape[2:])
    reads = {
        "x": _over(shape, g.value, image, (0, 1, 4, 5, 6)),
        "w": _over(shape, weight.value, filters, (1, 4, 7, 8)),
    }
    sides = (
        _Sliding(1, w.dilation, w.reach - 1 - w.before, w.stride)
        for w in _windows(node.attrs["geometry"], target)
    )
    return [Task(Depthwise(*sides), shape, reads, result=Operand(out, result))]


def weight_gradient(node: Node, target: Target) -> list[Task]:
    """Sums over parts of the batch, and then over those."""
    (g, x), (out,), groups = node.operands(), node.outputs, node.attrs["groups"]
    gradient, image = _split(_in_lines(g.layout, target), 1, groups), _in_lines(x.layout, target)
    across, along = _windows(node.attrs["geometry"], target)
    line, run = _Sliding(*across[1:4]), _Sliding(*along[1:4])
    places, taps = (gradient.shape[0], *gradient.shape[3:]), run.unrolled(along.size)
    length = 1 if places[-1] == 1 else 4
    parts = ceil_div(_runs(places, length), MAX_TURNS)

    partials = Value((parts, *out.shape), float32)
    sums = _split(_in_lines(dense(out.shape), target), 0, groups).replaced(2, (), ())
    sums = _split(sums, 3, along.size // taps)  # (C, multiplier, taps across, blocks of taps along, taps)
    sums = Layout((parts, *sums.shape), (out.size, *sums.strides))
    shape = (parts, across.size, along.size // taps, *gradient.shape[1:3], taps, *places, *image.shape[2:])
    reads = {
        "g": _over(shape, g.value, gradient, (6, 3, 4, 7, 8)),
        "x": _over(shape, x.value, image, (6, 3, 9, 10)),
        **{f"{name}_index": index_along(shape, dim) for dim, name in enumerate(("part", "across", "along"))},
    }
    writes = {"out": _over(shape, partials, sums, (0, 3, 4, 1, 2, 5))}
    summing = Task(DepthwiseWeightGradient(line, run, length, parts), shape, reads, writes)
    return [summing, reduce_last("add", Operand(partials, dense(partials.shape).moved_last(0)), out.whole())]


BUILDERS = {"conv": forward, "conv_input_grad": input_gradient, "conv_weight_grad": weight_gradient}
