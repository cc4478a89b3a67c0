"""Finds max pooling, in either of the two ways that it is recorded, so that it can be one MaxPool."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...ir.layout import dense
from ..graphs.formulas import Point, evaluated
from ..graphs.program import Op, Ref, View


class Pooling(NamedTuple):
    image: View
    attrs: dict[str, list[int]]


def gathered_taps(gather: Op, makers: Mapping[Ref, Op], points: tuple[Point, ...]) -> Pooling | None:
    """A gather at each window's argmax. `makers` has the op that gives each value as its first output."""
    rows, index = gather.inputs
    assert isinstance(rows, View) and isinstance(index, View)
    chooser, copier = makers.get(index.source), makers.get(rows.source)
    if chooser is None or (chooser.name, chooser.inputs) != ("argmax", (rows,)):
        return None
    if gather.attrs["dim"] != len(rows.shape) - 1 or not _is_dense(index, (*rows.shape[:-1], 1), points):
        return None
    taps: Any = rows
    if len(rows.shape) == 5 and copier and copier.name == "copy" and len(copier.outputs[0].shape) == 6:
        taps = copier.inputs[0]  # two dimensions of taps were made one
        if not (isinstance(taps, View) and _is_dense(rows, (*taps.shape[:4], rows.shape[4]), points)):
            return None
    elif len(rows.shape) == 5:  # a window that is one row or one column
        for dim in (4, 5):
            if found := _pooling(View(rows.source, *rows.layout.inserted(dim)), makers, points):
                return found
    return _pooling(taps, makers, points)


def compared_taps(where: Op, makers: Mapping[Ref, Op], points: tuple[Point, ...]) -> Pooling | None:
    """The last of a chain of `where((tap > best) | isnan(tap), tap, best)`."""

    def maker_of(thing: Any) -> Op | None:
        op = makers.get(thing.source) if isinstance(thing, View) else None
        return op if op and _is_dense(thing, op.outputs[0].shape, points) else None

    def compares(op: Op) -> bool:
        if op.name != "where" or not (either := maker_of(op.inputs[0])) or either.name != "or":
            return False
        _, tap, best = op.inputs
        tests = [each and each[:2] for each in map(maker_of, either.inputs)]
        return tests == [("lt", (best, tap)), ("isnan", (tap,))]

    taps: list[Any] = []
    link: Op | None = where
    while link and compares(link):
        taps[:1] = link.inputs[:0:-1]
        link = maker_of(taps[0])
    if not taps or not all(
        isinstance(x, View) and x[:3] == taps[0][:3] and type(x.offset) is int for x in taps
    ):
        return None
    first, offsets = taps[0], [each.offset for each in taps]
    for width in range(len(taps), 0, -1):
        height, down, across = len(taps) // width, offsets[width % len(taps)], offsets[1]
        if offsets == [row * down + column * across for row in range(height) for column in range(width)]:
            rank = len(first.shape) - 2
            shape, strides = (
                (*first.shape, *(height, width)[-rank:]),
                (*first.strides, *(down, across)[-rank:]),
            )
            if (
                rank in (1, 2)
                and math.prod(shape[-rank:]) == len(taps)
                and (found := _pooling(View(first.source, shape, strides, 0), makers, points))
            ):
                return found
    return None


def _pooling(taps: View, makers: Mapping[Ref, Op], points: tuple[Point, ...]) -> Pooling | None:
    if len(taps.shape) not in (4, 6) or taps.source not in makers:
        return None
    shape = makers[taps.source].outputs[0].shape
    found = [_windows(evaluated(taps, point), evaluated(shape, point)) for point in points]
    if found[0] is None or any(each != found[0] for each in found):
        return None
    return Pooling(View(taps.source, shape, (*taps.strides[:2], *found[0][0]), 0), found[0][1])


def _is_dense(view: View, shape: tuple[Any, ...], points: tuple[Point, ...]) -> bool:
    layouts = (evaluated(view.layout, point) for point in points)
    return view.shape == shape and all(each.covers(each.size) for each in layouts)


def _windows(taps: View, shape: tuple[int, ...]) -> tuple[tuple[int, ...], dict[str, list[int]]] | None:
    """The image's own strides and MaxPool's attributes, if `taps` is every window that fits in it."""
    rank, units = len(shape) - 2, dense(shape).strides
    if len(taps.shape) != 2 + 2 * rank or (taps.shape[:2], taps.strides[:2], taps.offset) != (
        shape[:2],
        units[:2],
        0,
    ):
        return None
    attrs: dict[str, list[int]] = {"kernel_shape": [], "strides": [], "dilations": []}
    for dim in range(2, 2 + rank):
        (step, rest), (gap, other) = (divmod(taps.strides[d], units[dim]) for d in (dim, dim + rank))
        size = taps.shape[dim + rank]
        gap, other = (1, 0) if size == 1 else (gap, other)
        if (
            rest
            or other
            or not step * gap
            or taps.shape[dim] != (shape[dim] - gap * (size - 1) - 1) // step + 1
        ):
            return None
        for values, value in zip(attrs.values(), (size, step, gap), strict=True):
            values.append(value)
    return units[2:], attrs
