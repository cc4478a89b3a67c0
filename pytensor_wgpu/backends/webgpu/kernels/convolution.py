"""Convolution and its gradients, as matmuls that find each window in the image: nothing is unfolded.

The image is first copied with its padding, and with its channels last, so that windows load as `vec4`s.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....ir.graph import Attrs, Node, Operand, Scalar, Value
from ....ir.layout import Layout, Shape, dense
from ....ir.windows import Window
from ..target import Target
from ..tasks import Task
from .elementwise import copy
from .matmul import Matmul


def fits(op: str, first: Operand, second: Operand, attrs: Attrs, target: Target) -> bool:
    """Whether the padded copy and all else lie in one buffer each. If not, the composed form is used."""
    image = second if op == "conv_weight_grad" else first
    size = attrs["size"] if op == "conv_input_grad" else image.layout.shape[2:]
    sides = zip(size, attrs["geometry"], strict=True)
    places = image.layout.shape[0] * math.prod(w.before + n + w.after + w.reach for n, w in sides)
    channels = max(first.layout.shape[1], second.layout.shape[1])
    largest = max(places * channels, first.value.size, second.value.size)
    return places > 0 and largest <= target.capacity


def _padded(image: Operand, size: Shape, starts: Shape, steps: Shape) -> tuple[list[Task], Operand]:
    """A copy of `(N, C, ...)` in a larger image of zeros, at `starts` and `steps` apart."""
    batch, channels, *own = image.layout.shape
    value = Value((batch, *size, channels), image.dtype)
    whole = inside = dense(value.shape).permuted([0, len(size) + 1, *range(1, len(size) + 1)])
    for dim, (start, length, step) in enumerate(zip(starts, own, steps, strict=True), 2):
        inside = inside.narrowed(dim, start, length, step)
    zeros = [copy(Scalar(0.0, image.dtype), value.whole())] if inside.size < value.size else []
    return [*zeros, copy(image, Operand(value, inside))], Operand(value, whole)


def _windows(image: Operand, groups: int, places: Shape, geometry: Sequence[Window]) -> Operand:
    """`(N, C, ...)` as `(groups, N, *places, *taps, C / groups)`. Each window starts `before` elements in."""
    (batch, channels, *_), (per_image, per_channel, *strides), offset = image.layout
    sides = list(zip(geometry, strides, strict=True))
    layout = Layout(
        (groups, batch, *places, *(w.size for w in geometry), channels // groups),
        (
            per_channel * channels // groups,
            per_image,
            *(w.stride * stride for w, stride in sides),
            *(w.dilation * stride for w, stride in sides),
            per_channel,
        ),
        offset + sum(w.before * stride for w, stride in sides),
    )
    return Operand(image.value, layout)


def _input_windows(x: Operand, places: Shape, attrs: Attrs) -> tuple[list[Task], Operand]:
    geometry = attrs["geometry"]
    size = tuple(w.before + n + w.after for n, w in zip(x.layout.shape[2:], geometry, strict=True))
    tasks, image = _padded(x, size, tuple(w.before for w in geometry), (1,) * len(size))
    return tasks, _windows(image, attrs["groups"], places, [w._replace(before=0) for w in geometry])


def _by_group(layout: Layout, groups: int) -> Layout:
    """`(N, C, ...)` as `(groups, C / groups, N, ...)`."""
    split = layout.blocked(1, groups, layout.shape[1] // groups)
    return split.permuted([1, 2, 0, *range(3, len(split.shape))])


def _product(a: Operand, b: Operand, result: Operand) -> Task:
    """`(groups, rows, *terms)` times `(groups, *columns, *terms)`."""
    _, rows, *columns = result.layout.shape
    left, terms = a.layout, a.layout.shape[2:]
    for n in reversed(columns):
        left = left.inserted(2, n)
    reads = {"a": Operand(a.value, left), "b": Operand(b.value, b.layout.inserted(1, rows))}
    kernel = Matmul(("row", *["column"] * len(columns), *["term"] * len(terms)))
    return Task(kernel, left.shape, reads, result=result)


def _filtered(filters: Operand, windows: Operand, out: Value) -> list[Task]:
    """`filters` is `(groups, out, in, *taps)`."""
    reordered = filters.layout.moved_last(2)
    packed = Value(reordered.shape, filters.dtype).whole()
    result = Operand(out, _by_group(dense(out.shape), reordered.shape[0]))
    return [copy(Operand(filters.value, reordered), packed), _product(packed, windows, result)]


def _filters(weight: Operand, groups: int) -> Layout:
    return weight.layout.blocked(0, groups, weight.layout.shape[0] // groups)


def forward(node: Node, target: Target) -> list[Task]:
    (x, weight), (out,) = node.operands(), node.outputs
    tasks, windows = _input_windows(x, out.shape[2:], node.attrs)
    return [*tasks, *_filtered(Operand(weight.value, _filters(weight, node.attrs["groups"])), windows, out)]


def input_gradient(node: Node, target: Target) -> list[Task]:
    """A convolution of the gradient, spread out by the stride, with the filters turned round."""
    (g, weight), (out,), geometry = node.operands(), node.outputs, node.attrs["geometry"]
    size = tuple(
        w.before + n + max(w.after, w.reach - 1) for n, w in zip(out.shape[2:], geometry, strict=True)
    )
    tasks, image = _padded(g, size, tuple(w.reach - 1 for w in geometry), tuple(w.stride for w in geometry))
    windows = _windows(image, node.attrs["groups"], out.shape[2:], [w._replace(stride=1) for w in geometry])
    filters = _filters(weight, node.attrs["groups"])
    for dim, window in enumerate(geometry, 3):  # the one negative stride: addresses wrap round in u32
        filters = filters.narrowed(dim, window.size - 1, window.size, -1)
    turned = filters.permuted([0, 2, 1, *range(3, len(filters.shape))])
    return [*tasks, *_filtered(Operand(weight.value, turned), windows, out)]


def weight_gradient(node: Node, target: Target) -> list[Task]:
    (g, x), (out,), groups = node.operands(), node.outputs, node.attrs["groups"]
    places = g.layout.shape[2:]
    tasks, (image, windows) = _input_windows(x, places, node.attrs)
    rank = len(places)
    taps_first = windows.permuted([0, *range(rank + 2, 2 * rank + 3), *range(1, rank + 2)])
    result = Operand(out, _filters(out.whole(), groups).moved_last(2))
    a = Operand(g.value, _by_group(g.layout, groups))
    return [*tasks, _product(a, Operand(image, taps_first), result)]


BUILDERS = {"conv": forward, "conv_input_grad": input_gradient, "conv_weight_grad": weight_gradient}
