"""Convolution and its gradients, as matmuls that find each window in the image: nothing is unfolded.

The image is first copied with its padding, and with its channels last, so that windows load as `vec4`s.
A 1 × 1 convolution reads the image and the filters where they are. Depthwise ones are in `depthwise.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....ir.graph import Attrs, Node, Operand, Scalar, Value
from ....ir.layout import Layout, Shape, Window, dense
from ..target import Target
from ..tasks import Task, ceil_div
from . import depthwise
from .elementwise import copy, step
from .matmul import Matmul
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
    taps = math.prod(ceil_div(w.size, w.stride) * w.stride for w in attrs["geometry"])
    filters = math.prod(second.layout.shape[:2]) * taps if op == "conv_input_grad" else 0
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


def _filling(source: Operand, part: Operand) -> list[Task]:
    """Copies into a part of a value, and zeroes the rest."""
    is_whole = part.layout.size == part.value.size
    return [*([] if is_whole else [copy(Scalar(0.0, part.dtype), part.value.whole())]), copy(source, part)]


def _padded(image: Operand, size: Shape, starts: Shape, steps: Shape) -> tuple[list[Task], Operand]:
    """A copy of `(N, C, ...)` in a larger image of zeros, at `starts` and `steps` apart."""
    batch, channels, *own = image.layout.shape
    value = Value((batch, *size, channels), image.dtype)
    whole = inside = dense(value.shape).permuted([0, len(size) + 1, *range(1, len(size) + 1)])
    for dim, (start, length, gap) in enumerate(zip(starts, own, steps, strict=True), 2):
        inside = inside.narrowed(dim, start, length, gap)
    return _filling(image, Operand(value, inside)), Operand(value, whole)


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
    """`(*phases, groups, rows, *terms)` times `(groups, *columns, *terms)`."""
    rows, *columns = result.layout.shape[phases + 1 :]
    left, terms = a.layout, a.layout.shape[phases + 2 :]
    for n in reversed(columns):
        left = left.inserted(phases + 2, n)
    right = b.layout.inserted(1, rows).expanded(left.shape)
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


def _mixed(filters: Operand, image: Operand, out: Value, geometry: Sequence[Window], target: Target) -> Task:
    """A 1 × 1 convolution, with filters `(groups, out, in, *ones)`."""
    groups, rank = filters.layout.shape[0], len(geometry)
    matrices = Operand(filters.value, filters.layout.permuted(range(3)))
    windows = _windows(image, groups, out.shape[2:], geometry).layout
    pixels = windows.permuted([*range(rank + 2), 2 * rank + 2])  # (groups, N, *places, in)
    result, places = _by_group(dense(out.shape), groups), math.prod(out.shape[2:])
    # A GPU loads four neighbouring places at once, which a whole plane allows more often than its rows do.
    plane = (places,) if places > 1 else ()
    if (target.cooperative or not plane) and (
        merged := pixels.reshaped((*pixels.shape[:2], *plane, pixels.shape[-1]))
    ):
        pixels, result = merged, _by_group(dense((*out.shape[:2], *plane)), groups)
    product = _product(matrices, Operand(image.value, pixels), Operand(out, result))
    if out.size > out.shape[1]:
        return product
    terms = step("mul", list(product.reads.values()), Value(product.shape, out.dtype).whole())
    return reduce_terms("add", terms, Operand(out, result))  # tiles gain nothing with a vector


def _filters(weight: Operand, groups: int) -> Layout:
    return weight.layout.blocked(0, groups, weight.layout.shape[0] // groups)


def forward(node: Node, target: Target) -> list[Task]:
    (x, weight), (out,) = node.operands(), node.outputs
    filters = Operand(weight.value, _filters(weight, node.attrs["groups"]))
    if _is_pointwise(node.attrs["geometry"]):
        return [_mixed(filters, x, out, node.attrs["geometry"], target)]
    tasks, windows = _input_windows(x, out.shape[2:], node.attrs)
    return [*tasks, *_filtered(filters, windows, out)]


def input_gradient(node: Node, target: Target) -> list[Task]:
    (g, weight), (out,), geometry = node.operands(), node.outputs, node.attrs["geometry"]
    filters = _filters(weight, node.attrs["groups"])
    filters = filters.permuted([0, 2, 1, *range(3, len(filters.shape))])
    if _only_mixes(geometry):
        return [_mixed(Operand(weight.value, filters), g, out, geometry, target)]
    has_phases = all(w.dilation == 1 for w in geometry) and any(w.stride > 1 for w in geometry)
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


def _by_phase(g: Operand, filters: Operand, geometry: Sequence[Window], out: Value) -> list[Task]:
    """Spreading would multiply mostly zeros. Places with one phase, their offset within the stride, meet the
    same taps: so each phase is a convolution of the gradient as it is, with only those."""
    groups, rank = filters.layout.shape[0], len(geometry)
    taps = tuple(ceil_div(w.size, w.stride) for w in geometry)
    places = tuple(ceil_div(w.before + n, w.stride) for n, w in zip(out.shape[2:], geometry, strict=True))
    size = tuple(max(n, own) + k - 1 for n, own, k in zip(places, g.layout.shape[2:], taps, strict=True))
    padding, image = _padded(g, size, tuple(k - 1 for k in taps), (1,) * rank)
    windows = _windows(image, groups, places, [Window(k, 1, 1, 0, 0) for k in taps])
    packing, phased = _filters_by_phase(filters, geometry, taps)

    uncropped = Value(
        (*out.shape[:2], *(n * w.stride for n, w in zip(places, geometry, strict=True))), out.dtype
    )
    cropped, result = dense(uncropped.shape), _by_group(dense(uncropped.shape), groups)
    for dim, (w, n) in reversed(list(enumerate(zip(geometry, places, strict=True), 2))):
        cropped = cropped.narrowed(dim, w.before, out.shape[dim])
        result = result.blocked(dim + 1, n, w.stride)
    product = _product(phased, windows, Operand(uncropped, _phases_first(result, 4, rank)), rank)
    return [*padding, *packing, product, copy(Operand(uncropped, cropped), out.whole())]


def _filters_by_phase(
    filters: Operand, geometry: Sequence[Window], taps: Shape
) -> tuple[list[Task], Operand]:
    """`(groups, in, out, *size)` turned round, as `(*phases, groups, in, *taps, out)`. Zeros fill it up."""
    source = filters.layout.moved_last(2)
    size = (k * w.stride for k, w in zip(taps, geometry, strict=True))
    value = Value((*source.shape[:2], *size, source.shape[-1]), filters.dtype)
    inside = phased = dense(value.shape)
    for dim, (w, k) in reversed(list(enumerate(zip(geometry, taps, strict=True), 2))):
        inside = inside.narrowed(dim, k * w.stride - 1, w.size, -1)
        phased = phased.blocked(dim, k, w.stride).narrowed(dim + 1, w.stride - 1, w.stride, -1)
    tasks = _filling(Operand(filters.value, source), Operand(value, inside))
    return tasks, Operand(value, _phases_first(phased, 3, len(taps)))


def _phases_first(layout: Layout, first: int, count: int) -> Layout:
    """The phases are every second dimension, from `first`."""
    phases = range(first, first + 2 * count, 2)
    return layout.permuted([*phases, *(dim for dim in range(len(layout.shape)) if dim not in phases)])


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
