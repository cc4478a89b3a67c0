"""A `Framing` as ONNX ops, so that the file takes photos of any size.

`Resize` with `antialias` and `exclude_outside` is Pillow's filter, and `Round` rounds as Python does.
"""

from __future__ import annotations

from typing import Any

from ...data.images.framing import Framing
from .builder import Builder
from .protobuf import FLOAT

_AXES = (2, 3)
_FILTERS: dict[str, dict[str, Any]] = {
    "bicubic": {"mode": "cubic", "cubic_coeff_a": -0.5},
    "bilinear": {"mode": "linear"},
}


def framed(b: Builder, images: str, framing: Framing, are_bytes: bool) -> str:
    """From (N, C, H, W) to (N, C, size, size). Bytes are rounded after each direction, as in a picture."""
    sizes, scaled = _scaled_sizes(b, b("Shape", images, start=2), framing), images
    for axis in reversed(_AXES):
        size = b("Gather", sizes, b.constant([axis - 2]))
        target = b("Concat", b("Shape", scaled, end=axis), size, b("Shape", scaled, start=axis + 1), axis=0)
        options = _FILTERS[framing.interpolation]
        scaled = b("Resize", scaled, "", "", target, antialias=1, exclude_outside=1, **options)
        if are_bytes:
            rounded = b("Floor", b("Add", scaled, b.constant(0.5, FLOAT)))
            scaled = b("Clip", rounded, b.constant(0, FLOAT), b.constant(255, FLOAT))
    if not are_bytes:
        low, high = (b(op, images, b.constant([1, 2, 3])) for op in ("ReduceMin", "ReduceMax"))
        scaled = b("Min", b("Max", scaled, low), high)
    if framing.fit == "pad":
        return _padded(b, scaled, sizes, framing.size, are_bytes)
    excess = b.cast(b("Sub", sizes, b.constant(framing.size)), FLOAT)
    starts = b.cast(b("Round", b("Div", excess, b.constant(2, FLOAT))), "int64")
    return b("Slice", scaled, starts, b("Add", starts, b.constant(framing.size)), b.constant(_AXES))


def _scaled_sizes(b: Builder, sizes: str, framing: Framing) -> str:
    """As `Framing.scaled`."""
    if framing.fit == "stretch":
        return b.constant([framing.size] * 2)
    if framing.fit == "crop":
        return b("Div", b("Mul", sizes, b.constant(framing.resize)), b("ReduceMin", sizes))
    sizes = b.cast(sizes, "float64")
    scale = b("Div", b.constant(framing.size, "float64"), b("ReduceMax", sizes))
    return b("Max", b.cast(b("Round", b("Mul", sizes, scale)), "int64"), b.constant(1))


def _padded(b: Builder, images: str, sizes: str, size: int, are_bytes: bool) -> str:
    """In the mean colour of the two edges that the padding touches."""
    edges = (b("Gather", images, b.constant([0, -1]), axis=axis) for axis in _AXES)
    is_low = b("Less", b("Gather", sizes, b.constant([0])), b.constant(size))
    colour = b("Where", is_low, *(b("ReduceMean", each, b.constant(_AXES)) for each in edges))
    colour = b("Round", colour) if are_bytes else colour
    missing = b("Sub", b.constant(size), sizes)
    before = b("Div", missing, b.constant(2))
    pads = b("Concat", before, b("Sub", missing, before), axis=0)
    return b("Add", b("Pad", b("Sub", images, colour), pads, "", b.constant(_AXES)), colour)
