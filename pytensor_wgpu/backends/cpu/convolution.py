"""The convolutions that gain little from unfolding a whole batch: depthwise, 1 × 1, and of large images.

They work on a few planes at a time, so that their copies stay in the processor's cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...ir.graph import Attrs
from ...ir.layout import Shape, Window
from ...ir.ops import is_depthwise

BLOCK = 2**17  # elements that are copied at a time
MIN_PLANES = 128  # side by side, so that NumPy's inner loops are long
LARGE_IMAGE = 1024  # places; one such image fills a matrix product by itself

Geometry = Sequence[Window]


def fits(op: str, first: Shape, second: Shape, attrs: Attrs) -> bool:
    """If not, the composed form is used."""
    if is_depthwise(op, second, attrs["groups"]):
        return True
    if op == "conv_weight_grad":
        return False
    return _is_pointwise(attrs["geometry"]) or (
        op == "conv" and math.prod(_places(first[2:], attrs["geometry"])) >= LARGE_IMAGE
    )


def _is_pointwise(geometry: Geometry) -> bool:
    return all((w.size, w.stride, w.before, w.after) == (1, 1, 0, 0) for w in geometry)


def _places(size: Shape, geometry: Geometry) -> Shape:
    return tuple(w.places(n) for w, n in zip(geometry, size, strict=True))


class _Padded:
    """Room for `count` planes with their padding. The planes are the last dimension of each view."""

    def __init__(
        self, count: int, size: Shape, geometry: Geometry, like: np.ndarray, interleaved: bool
    ) -> None:
        sides = list(zip(geometry, size, strict=True))
        padded = [w.before + n + w.after for w, n in sides]
        if interleaved:
            self.whole = np.zeros((*padded, count), like.dtype)
        else:
            self.whole = np.moveaxis(np.zeros((count, *padded), like.dtype), 0, -1)
        self.inside = self.whole[tuple(slice(w.before, w.before + n) for w, n in sides)]
        steps = list(zip(geometry, self.whole.strides, strict=False))
        self.windows = as_strided(  # (*taps, *places, planes)
            self.whole,
            (*(w.size for w in geometry), *_places(size, geometry), count),
            (*(w.dilation * n for w, n in steps), *(w.stride * n for w, n in steps), self.whole.strides[-1]),
        )

    def windows_of(self, planes: np.ndarray) -> np.ndarray:
        self.inside[..., : len(planes)] = np.moveaxis(planes, 0, -1)
        return self.windows[..., : len(planes)]


def _planes(images: np.ndarray, repeats: int = 1) -> np.ndarray:
    planes = images.reshape(images.shape[0] * images.shape[1], *images.shape[2:])
    return planes if repeats == 1 else planes.repeat(repeats, 0)


def _interleaved(planes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(planes, 0, -1))


def _plane_blocks(planes: np.ndarray, geometry: Geometry) -> tuple[_Padded, Iterator[slice]]:
    size = planes.shape[1:]
    count = max(BLOCK // math.prod(size), min(MIN_PLANES, 16 * BLOCK // math.prod(size)))
    count = max(min(count, len(planes)), 1)
    blocks = (slice(start, start + count) for start in range(0, len(planes), count))
    return _Padded(count, size, geometry, planes, interleaved=True), blocks


def _labels(geometry: Geometry) -> tuple[str, str]:
    """For `einsum`: those of the taps, and of the places."""
    return "ijk"[: len(geometry)], "xyz"[: len(geometry)]


def forward(x: np.ndarray, weight: np.ndarray, *, out: np.ndarray, geometry: Geometry, groups: int) -> None:
    places, taps = math.prod(out.shape[2:]), math.prod(weight.shape[2:])
    filters = weight.reshape(groups, len(weight) // groups, -1)
    if is_depthwise("conv", weight.shape, groups) and places < LARGE_IMAGE:
        _depthwise(_planes(x, len(weight) // groups), weight, _planes(out), geometry)
    elif _is_pointwise(geometry):
        _mix_channels(filters, x, out)
    else:  # each image's groups in turn, unfolded
        planes, results = _planes(x), out.reshape(len(out) * groups, -1, places)
        width = weight.shape[1]
        count = min(max(BLOCK // (width * taps * places), 1), len(results))
        padded = _Padded(count * width, x.shape[2:], geometry, x, interleaved=False)
        for start in range(0, len(results), count):
            block = results[start : start + count]
            windows = padded.windows_of(planes[start * width : (start + count) * width])
            own = filters if groups == 1 else filters[np.arange(start, start + len(block)) % groups]
            np.matmul(own, np.moveaxis(windows, -1, 0).reshape(len(block), -1, places), out=block)


def _mix_channels(filters: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """A 1 × 1 convolution, with filters `(groups, out, in)`."""
    groups, rows, terms = filters.shape
    images, results = x.reshape(len(x), groups, terms, -1), out.reshape(len(x), groups, rows, -1)
    if images.shape[-1] >= 32:
        np.matmul(filters, images, out=results)
    else:  # a product for each image would mostly read the filters
        columns = np.moveaxis(images, 0, 2).reshape(groups, terms, -1)
        results[...] = np.moveaxis((filters @ columns).reshape(groups, rows, len(x), -1), 2, 0)


def _depthwise(planes: np.ndarray, weight: np.ndarray, results: np.ndarray, geometry: Geometry) -> None:
    (padded, blocks), (taps, places) = _plane_blocks(planes, geometry), _labels(geometry)
    filters = np.tile(_interleaved(weight[:, 0]), len(planes) // len(weight))
    for block in blocks:
        sums = np.einsum(
            f"{taps}{places}c,{taps}c->{places}c", padded.windows_of(planes[block]), filters[..., block]
        )
        results[block] = np.moveaxis(sums, -1, 0)


def input_gradient(
    g: np.ndarray, weight: np.ndarray, *, out: np.ndarray, geometry: Geometry, groups: int, size: Shape
) -> None:
    multiplier = len(weight) // groups
    if not is_depthwise("conv_input_grad", weight.shape, groups):
        _mix_channels(weight.reshape(groups, multiplier, -1).swapaxes(1, 2), g, out)
        return
    turned = [w._replace(before=w.reach - 1 - w.before, after=w.reach - 1 - w.after) for w in geometry]
    if multiplier == 1 and all(w.stride == 1 and min(w.before, w.after) >= 0 for w in turned):
        _depthwise(_planes(g), np.flip(weight, tuple(range(2, weight.ndim))), _planes(out), turned)
        return
    results, gradients = _planes(out), g.reshape(-1, multiplier, *g.shape[2:])
    filters = np.tile(_interleaved(weight.reshape(groups, multiplier, *weight.shape[2:])), len(g))
    padded, blocks = _plane_blocks(results, geometry)
    for block in blocks:
        own = _interleaved(gradients[block])
        count, padded.whole[...] = own.shape[-1], 0
        for index in np.ndindex(filters.shape[:-1]):  # a filter of the channel, and a tap
            padded.windows[index[1:]][..., :count] += own[index[0]] * filters[index][block]
        results[block] = np.moveaxis(padded.inside[..., :count], -1, 0)


def weight_gradient(
    g: np.ndarray, x: np.ndarray, *, out: np.ndarray, geometry: Geometry, groups: int
) -> None:
    planes, gradients = _planes(x, len(out) // groups), _planes(g)
    (padded, blocks), (taps, places) = _plane_blocks(planes, geometry), _labels(geometry)
    by_plane = np.empty((*out.shape[2:], len(planes)), np.float64)
    for block in blocks:  # row by row, since one long float32 sum would drift
        windows, own = padded.windows_of(planes[block]), _interleaved(gradients[block])
        by_row = np.einsum(f"{taps}{places}c,{places}c->{taps}xc", windows, own)
        by_plane[..., block] = by_row.sum(-2, np.float64)
    out[:, 0] = np.moveaxis(by_plane.reshape(*out.shape[2:], len(x), len(out)).sum(-2), -1, 0)


KERNELS: dict[str, Callable[..., None]] = {
    "conv": forward,
    "conv_input_grad": input_gradient,
    "conv_weight_grad": weight_gradient,
}
