"""Batch norm in training, in three steps each way: sums over parts of the batch, their totals, and a pass
over the images. That last one is elementwise, so an activation or a residual sum joins it.

The totals come with a table of all that the last step needs of a channel, which takes it one binding.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....ir.dtypes import float32
from ....ir.graph import Input, Node, Operand, Scalar, Value
from ....ir.layout import Layout, Shape, dense
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, as_float, ceil_div, index_along, relaid
from .elementwise import elementwise
from .row_groups import MAX_THREAD_TERMS, WORKGROUP, RowGroups, row_groups_for

MAX_PART = 1024  # terms; short sums stay accurate
MIN_PART = 64
BUSY_ROWS = 2**15  # parts of channels; enough to fill a large GPU


@dataclass(frozen=True)
class ChannelSums(Kernel):
    """Its outer dimensions are the parts and the channels, and its terms all images and their places."""

    name = "batch norm"
    axes = ("term", "term")
    whole_axes = ("term",)

    is_backward: bool
    length: int  # of a part

    def work(self, shape: Shape) -> int:
        return 16 * math.prod(shape[:-2]) * self.length

    def setup(self, call: Call, target: Target) -> Setup:
        rows, across = math.prod(call.outer), call.last_outer
        has_channels_last = call.stride("x", across) == 1
        wide = {}
        if has_channels_last and call.outer[-1] % 4 == 0:
            rows, wide = rows // 4, {name: across for name in call.operands if name != "part"}
        elif call.packs("x", -1):
            wide = {name: len(call.shape) - 1 for name in ("x", "g") if name in call.operands}
        if target.cooperative and has_channels_last:  # few lanes, so that a load spans many channels
            groups = RowGroups(8, WORKGROUP, interleaved=True)
        else:
            groups = row_groups_for(rows, self.length // 4, target)
        options = {"groups": groups, "is_backward": self.is_backward}
        return Setup("batch_norm_sums.wgsl", groups.workgroups(rows), options, wide, {"length": self.length})


@dataclass(frozen=True)
class ChannelTotals(Kernel):
    name = "batch norm"
    axes = whole_axes = ("term",)

    is_backward: bool
    length: int  # of each part but the last
    total: int

    def setup(self, call: Call, target: Target) -> Setup:
        groups = row_groups_for(call.outer[-1], call.shape[-1], target, across_rows=True)
        options = {"groups": groups, "is_backward": self.is_backward}
        uniforms = {"length": self.length, "total": self.total}
        return Setup("batch_norm_totals.wgsl", groups.workgroups(call.outer[-1]), options, {}, uniforms)


def _by_channel(layout: Layout) -> Layout | None:
    """`(N, C, ...)` as `(C, N, places)`, unless that needs a copy."""
    batch, channels, *size = layout.shape
    flat = layout.reshaped((batch, channels, math.prod(size)))
    return flat and flat.permuted([1, 0, 2])


def fits(op: str, operands: Sequence[Operand], target: Target) -> bool:
    images = operands[: 1 + (op == "batch_norm_backward")]
    shape = images[0].layout.shape
    return (
        0 < math.prod(shape) <= min(target.capacity, shape[1] * MAX_PART * MAX_THREAD_TERMS)
        and 4 * shape[1] <= target.capacity
        and all(x.value.size <= target.capacity and _by_channel(x.layout) for x in images)
    )


def _rows(count: int, shape: Shape) -> list[Operand]:
    """Arrays of one shape, in one value."""
    value = Value((count, *shape), float32)
    return [Operand(value, dense(shape)._replace(offset=n * math.prod(shape))) for n in range(count)]


def _summed(
    images: Mapping[str, Operand],
    vectors: Mapping[str, Input],
    totals: Mapping[str, Operand],
    target: Target,
) -> list[Task]:
    """`vectors` and `totals` are what the second step reads and writes for each channel."""
    is_backward, (batch, channels, *size) = "g" in images, images["x"].layout.shape
    count = batch * math.prod(size)
    length = MAX_PART
    while target.cooperative and length > MIN_PART and count * channels < length * BUSY_ROWS:
        length //= 2
    parts = ceil_div(count, length)
    shape = (parts, channels, batch, math.prod(size))
    partials = dict(zip(("first", "second"), _rows(2, (parts, channels)), strict=True))

    def over_terms(layout: Layout) -> Layout:
        return layout.inserted(len(layout.shape)).inserted(len(layout.shape)).expanded(shape)

    reads: dict[str, Input] = {"part": index_along(shape, 0)}
    for name, image in images.items():
        flat = _by_channel(image.layout)
        assert flat
        reads[name] = Operand(image.value, flat.inserted(0, parts))
    if is_backward:
        reads["mean"] = relaid(vectors["mean"], over_terms)
    writes = {name: relaid(x, over_terms) for name, x in partials.items()}
    summing = Task(ChannelSums(is_backward, length), shape, reads, writes)

    reads = {name: relaid(x, lambda at: at.moved_last(0)) for name, x in partials.items()}
    reads |= {name: relaid(x, lambda at: at.inserted(1, parts)) for name, x in vectors.items()}
    writes = {name: relaid(x, lambda at: at.inserted(1, parts)) for name, x in totals.items()}
    return [summing, Task(ChannelTotals(is_backward, length, count), (channels, parts), reads, writes)]


def _table(names: Sequence[str], channels: int) -> dict[str, Operand]:
    return dict(zip(names, _rows(len(names), (channels,)), strict=True))


def _over_images(function: str, images: Sequence[Operand], table: Mapping[str, Operand], out: Value) -> Task:
    def spread(vector: Layout) -> Layout:
        return Layout(out.shape, (0, 1, *[0] * (len(out.shape) - 2)), vector.offset)

    return elementwise(function, [*images, *(relaid(x, spread) for x in table.values())], out.whole())


def forward(node: Node, target: Target) -> list[Task]:
    (x, weight, bias), (out, mean, variance) = node.inputs, node.outputs
    assert isinstance(x, Operand)
    table = _table(("centre", "scale", "shift"), mean.size)
    vectors = {"weight": weight, "bias": bias, "eps": Scalar(as_float(node.attrs["eps"]), float32)}
    totals = {"mean": mean.whole(), "variance": variance.whole(), **table}
    return [*_summed({"x": x}, vectors, totals, target), _over_images("normalise", [x], table, out)]


def backward(node: Node, target: Target) -> list[Task]:
    (g, x, *_), (out, by_weight, by_bias) = node.operands(), node.outputs
    table = _table(("centre", "scale", "shift", "slope"), by_bias.size)
    vectors = dict(zip(("weight", "mean", "variance"), node.inputs[2:], strict=True))
    vectors["eps"] = Scalar(as_float(node.attrs["eps"]), float32)
    totals = {"by_weight": by_weight.whole(), "by_bias": by_bias.whole(), **table}
    sums = _summed({"x": x, "g": g}, vectors, totals, target)
    return [*sums, _over_images("normalise_backward", [g, x], table, out)]


BUILDERS = {"batch_norm": forward, "batch_norm_backward": backward}
