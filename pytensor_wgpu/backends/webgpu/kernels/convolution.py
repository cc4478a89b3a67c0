"""Convolution and its gradients, as matmuls that find each window in the image: nothing is unfolded.

They read an image that has its padding, and its channels last, so that windows load as `vec4`s. That is a
copy, unless `lowering/channels_last.py` can have the image made there in the first place.
A 1 × 1 convolution reads the image and the filters where they are. Depthwise ones are in `depthwise.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from ....ir.graph import Attrs, Node, Operand, Scalar, Value
from ....ir.layout import Layout, Shape, Window, dense
from ..target import Target
from ..tasks import Task, ceil_div
from . import depthwise
from .elementwise import copy, step
from .matmul import Matmul
from .padding import Padded
from .reduce import reduce_terms


def fits(op: str, first: Operand, second: Operand, attrs: Attrs, target: Target) -> bool:
    """Whether the padded copies and all else lie in one buffer each, where they must.

    If not, the composed form is used.
    """
    if _splits_by_image(op, first, second, attrs, target):
        return True
    image = second if op == "conv_weight_grad" else first
    size = attrs["size"] if op == "conv_input_grad" else image.layout.shape[2:]
    sides = zip(size, attrs["geometry"], strict=True)
    places = image.layout.shape[0] * math.prod(
        w.before + n + w.after + max(w.reach, w.stride) for n, w in sides
    )
    channels = max(first.layout.shape[1], second.layout.shape[1])
    filters = second.layout.size if op == "conv_input_grad" else 0
    largest = max(places * channels, filters, first.value.size, second.value.size)
    return places > 0 and largest <= target.capacity


def _splits_by_image(op: str, images: Operand, weight: Operand, attrs: Attrs, target: Target) -> bool:
    """A kernel that reads its images in place can take a batch that lies in several buffers."""
    geometry, (shape, _, _) = attrs["geometry"], images.layout
    if op == "conv_weight_grad" or images.layout != dense(images.value.shape):
        return False
    if op == "conv":
        made = weight.layout.shape[0] * math.prod(
            w.places(n) for w, n in zip(geometry, shape[2:], strict=True)
        )
    else:
        made = weight.layout.shape[1] * attrs["groups"] * math.prod(attrs["size"])
    is_in_place = depthwise.fits(op, images, weight, attrs) or _only_mixes(geometry)
    return is_in_place and max(made, math.prod(shape[1:]), weight.value.size) <= target.capacity


def _zeroing(value: Value) -> Task:
    return copy(Scalar(0.0, value.dtype), value.whole())


def _padded(image: Operand, size: Shape, starts: Shape, steps: Shape) -> tuple[list[Task], Operand]:
    """A copy of `(N, C, ...)` in a larger image of zeros, at `starts` and `steps` apart."""
    batch, channels, *own = image.layout.shape
    is_spread = max(steps) > 1
    value = Value((batch, *size, channels), image.dtype) if is_spread else Padded(image, size, starts)
    whole = inside = dense(value.shape).permuted([0, len(size) + 1, *range(1, len(size) + 1)])
    for dim, (start, length, gap) in enumerate(zip(starts, own, steps, strict=True), 2):
        inside = inside.narrowed(dim, start, length, gap)
    return [*[_zeroing(value)] * is_spread, copy(image, Operand(value, inside))], Operand(value, whole)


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
    if _is_pointwise(geometry):
        return [], _windows(x, attrs["groups"], places, geometry)
    size = tuple(w.before + n + w.after for n, w in zip(x.layout.shape[2:], geometry, strict=True))
    tasks, image = _padded(x, size, tuple(w.before for w in geometry), (1,) * len(size))
    return tasks, _windows(image, attrs["groups"], places, [w._replace(before=0) for w in geometry])


def _by_group(layout: Layout, groups: int) -> Layout:
    """`(N, C, ...)` as `(groups, C / groups, N, ...)`."""
    split = layout.blocked(1, groups, layout.shape[1] // groups)
    return split.permuted([1, 2, 0, *range(3, len(split.shape))])


def _product(a: Operand, b: Operand, result: Operand, phases: int = 0) -> Task:
    """`(*phases, groups, rows, *terms)` times `(*phases, groups, *columns, *terms)`."""
    rows, *columns = result.layout.shape[phases + 1 :]
    left, terms = a.layout, a.layout.shape[phases + 2 :]
    for n in reversed(columns):
        left = left.inserted(phases + 2, n)
    right = b.layout.inserted(phases + 1, rows)
    reads = {"a": Operand(a.value, left), "b": Operand(b.value, right)}
    kernel = Matmul(("row", *["column"] * len(columns), *["term"] * len(terms)))
    return Task(kernel, left.shape, reads, result=result)


def _filtered(filters: Operand, windows: Operand, out: Value) -> list[Task]:
    """`filters` is `(groups, out, in, *taps)`."""
    reordered = filters.layout.moved_last(2)
    packed = Value(reordered.shape, filters.dtype).whole()
    result = Operand(out, _by_group(dense(out.shape), reordered.shape[0]))
    return [copy(Operand(filters.value, reordered), packed), _product(packed, windows, result)]


def _is_pointwise(geometry: Sequence[Window]) -> bool:
    return all((w.size, w.before, w.after) == (1, 0, 0) for w in geometry)


def _only_mixes(geometry: Sequence[Window]) -> bool:
    return _is_pointwise(geometry) and all(w.stride == 1 for w in geometry)


def _mixed(filters: Operand, image: Operand, out: Value, geometry: Sequence[Window]) -> Task:
    """A 1 × 1 convolution, with filters `(groups, out, in, *ones)`."""
    groups, rank = filters.layout.shape[0], len(geometry)
    matrices = Operand(filters.value, filters.layout.permuted(range(3)))
    windows = _windows(image, groups, out.shape[2:], geometry).layout
    places = range(2, rank + 2) if math.prod(out.shape[2:]) > 1 else ()
    pixels = windows.permuted([0, 1, *places, 2 * rank + 2])  # (groups, N, *places, in)
    result = _by_group(dense(out.shape).permuted([0, 1, *places]), groups)
    mixing = _product(matrices, Operand(image.value, pixels), Operand(out, result))
    if out.size > out.shape[1]:
        return mixing
    terms = step("mul", list(mixing.reads.values()), Value(mixing.shape, out.dtype).whole())
    return reduce_terms("add", terms, Operand(out, result))  # tiles gain nothing with a vector


def _filters(weight: Operand, groups: int) -> Layout:
    return weight.layout.blocked(0, groups, weight.layout.shape[0] // groups)


def forward(node: Node, target: Target) -> list[Task]:
    (x, weight), (out,) = node.operands(), node.outputs
    filters = Operand(weight.value, _filters(weight, node.attrs["groups"]))
    if _is_pointwise(node.attrs["geometry"]):
        return [_mixed(filters, x, out, node.attrs["geometry"])]
    tasks, windows = _input_windows(x, out.shape[2:], node.attrs)
    return [*tasks, *_filtered(filters, windows, out)]


def input_gradient(node: Node, target: Target) -> list[Task]:
    (g, weight), (out,), geometry = node.operands(), node.outputs, node.attrs["geometry"]
    filters = _filters(weight, node.attrs["groups"])
    filters = filters.permuted([0, 2, 1, *range(3, len(filters.shape))])
    if _only_mixes(geometry):
        return [_mixed(Operand(weight.value, filters), g, out, geometry)]
    has_phases = all(w.dilation == 1 for w in geometry)
    return (_by_phase if has_phases else _by_spreading)(g, Operand(weight.value, filters), geometry, out)


def _by_spreading(g: Operand, filters: Operand, geometry: Sequence[Window], out: Value) -> list[Task]:
    """A convolution of the gradient, spread out by the stride, with the filters turned round."""
    size = tuple(
        w.before + n + max(w.after, w.reach - 1) for n, w in zip(out.shape[2:], geometry, strict=True)
    )
    tasks, image = _padded(g, size, tuple(w.reach - 1 for w in geometry), tuple(w.stride for w in geometry))
    turned = filters.layout
    windows = _windows(image, turned.shape[0], out.shape[2:], [w._replace(stride=1) for w in geometry])
    for dim, window in enumerate(geometry, 3):  # a negative stride: addresses wrap round in u32
        turned = turned.narrowed(dim, window.size - 1, window.size, -1)
    return [*tasks, *_filtered(Operand(filters.value, turned), windows, out)]


class _Phases(NamedTuple):
    """Along one side: neighbouring phases that one product can serve. Pairs are a start and a step."""

    first: int
    members: int
    places: int
    taps: int
    in_filter: tuple[int, int]  # once it is turned round
    in_gradient: tuple[int, int]


def _phases(window: Window, length: int) -> list[_Phases]:
    """A phase that no tap reaches is left out."""
    runs: list[_Phases] = []
    for phase in range(min(window.stride, length)):
        shift, tap = divmod(phase + window.before, window.stride)
        counts = ceil_div(length - phase, window.stride), ceil_div(window.size - tap, window.stride)
        if counts[1] < 1:
            continue
        starts = (window.size - 1 - tap) % window.stride, shift - counts[1] + 1
        if runs and (run := runs[-1]).first + run.members == phase and (run.places, run.taps) == counts:
            lines = list(zip((run.in_filter, run.in_gradient), starts, strict=True))
            if run.members == 1 or all(start + run.members * gap == own for (start, gap), own in lines):
                in_filter, in_gradient = ((start, (own - start) // run.members) for (start, _), own in lines)
                runs[-1] = _Phases(run.first, run.members + 1, *counts, in_filter, in_gradient)
                continue
        runs.append(_Phases(phase, 1, *counts, (starts[0], 0), (starts[1], 0)))
    return runs


def _in_phases(layout: Layout, runs: Sequence[_Phases], steps: Sequence[int], units: Shape) -> Layout:
    """With a dimension in front for the phases of each side, which lie `steps` of `units` apart."""
    strides = [gap * unit for gap, unit in zip(steps, units, strict=False)]
    return Layout((*(run.members for run in runs), *layout.shape), (*strides, *layout.strides), layout.offset)


def _by_phase(g: Operand, filters: Operand, geometry: Sequence[Window], out: Value) -> list[Task]:
    """Spreading would multiply mostly zeros. Places with one phase, their offset within the stride, meet the
    same taps: so each phase is a convolution of the gradient as it is, with only those."""
    groups, rank = filters.layout.shape[0], len(geometry)
    sides = [_phases(w, n) for w, n in zip(geometry, out.shape[2:], strict=True)]
    if not all(sides):
        return [_zeroing(out)]
    starts = tuple(max(0, *(-run.in_gradient[0] for run in runs)) for runs in sides)
    ends = (
        max(
            own,
            *(x.in_gradient[0] + (x.members - 1) * x.in_gradient[1] + x.places + x.taps - 1 for x in runs),
        )
        for own, runs in zip(g.layout.shape[2:], sides, strict=True)
    )
    tasks, image = _padded(g, tuple(map(sum, zip(starts, ends, strict=True))), starts, (1,) * rank)
    turned = filters.layout.moved_last(2)  # (groups, in, *taps, out)
    for dim, window in enumerate(geometry, 2):  # a negative stride: addresses wrap round in u32
        turned = turned.narrowed(dim, window.size - 1, window.size, -1)
    packed = Value(turned.shape, filters.dtype).whole()
    tasks.append(copy(Operand(filters.value, turned), packed))
    if math.prod(sum(run.members * run.places for run in runs) for runs in sides) < math.prod(out.shape[2:]):
        tasks.append(_zeroing(out))

    for runs in product(*sides):
        whole = _by_group(dense(out.shape), groups)
        taps, result, slides = packed.layout, whole, []
        for side, (run, w, start) in enumerate(zip(runs, geometry, starts, strict=True)):
            taps = taps.narrowed(side + 2, run.in_filter[0], run.taps, w.stride)
            result = result.narrowed(side + 3, run.first, run.places, w.stride)
            slides.append(Window(run.taps, 1, 1, start + run.in_gradient[0], 0))
        windows = _windows(image, groups, tuple(run.places for run in runs), slides).layout
        taps = _in_phases(taps, runs, [run.in_filter[1] for run in runs], packed.layout.strides[2:])
        windows = _in_phases(windows, runs, [run.in_gradient[1] for run in runs], image.layout.strides[2:])
        result = _in_phases(result, runs, [1] * rank, whole.strides[3:])
        a, b = Operand(packed.value, taps), Operand(image.value, windows)
        tasks.append(_product(a, b, Operand(out, result), rank))
    return tasks


def weight_gradient(node: Node, target: Target) -> list[Task]:
    (g, x), (out,), groups = node.operands(), node.outputs, node.attrs["groups"]
    places = g.layout.shape[2:]
    tasks, (image, windows) = _input_windows(x, places, node.attrs)
    rank = len(places)
    taps_first = windows.permuted([0, *range(rank + 2, 2 * rank + 3), *range(1, rank + 2)])
    result = Operand(out, _filters(out.whole(), groups).moved_last(2))
    a = Operand(g.value, _by_group(g.layout, groups))
    return [*tasks, _product(a, Operand(image, taps_first), result)]


_AS_MATMULS = {"conv": forward, "conv_input_grad": input_gradient, "conv_weight_grad": weight_gradient}


def convolution(node: Node, target: Target) -> list[Task]:
    first, second = node.operands()
    builders = depthwise.BUILDERS if depthwise.fits(node.op, first, second, node.attrs) else _AS_MATMULS
    return builders[node.op](node, target)


BUILDERS = dict.fromkeys(_AS_MATMULS, convolution)
