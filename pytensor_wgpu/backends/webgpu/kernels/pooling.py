"""Max and average pooling, with fixed or adaptive windows. The gradients gather, and so need no atomics.

A thread works on one place of a plane, or of four planes. The image is read in place, with no padding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ....ir.graph import Attrs, Node, Operand
from ....ir.layout import Layout, Shape, Window
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div
from .row_groups import WORKGROUP

MAX_TAPS = 256  # that one thread visits; a larger window is a reduction, in the composed form
MAX_UNROLLED_TAPS = 9
SINGLE = Window(1, 1, 1, 0, 0)
_SIDES = ("line", "place")


@dataclass(frozen=True)
class Pool(Kernel):
    """Its axes are the sides of the plane that it writes, and its terms those of the one that it reads."""

    name = "pooling"
    axes = (*_SIDES, "term", "term")
    whole_axes = (*_SIDES, "term")
    optional_writes = ("chosen",)

    is_max: bool
    is_backward: bool
    windows: tuple[Window, ...] | None  # None if they are adaptive
    counts_padding: bool = False
    divisor: int = 0  # 0 for the number of taps that count

    def taps(self, written: Shape, read: Shape) -> int:
        """At most, for one place."""
        if self.windows is None:
            return math.prod(ceil_div(n, m) + bool(n % m) for m, n in zip(written, read, strict=True))
        return math.prod(ceil_div(w.reach, w.stride) if self.is_backward else w.size for w in self.windows)

    def work(self, shape: Shape) -> int:
        return 16 * math.prod(shape[:-2]) * self.taps(shape[-4:-2], shape[-2:])

    def setup(self, call: Call, target: Target) -> Setup:
        has_channels_last = 1 in (call.stride(name, call.last_outer) for name in ("x", min(call.written)))
        # A software adapter pays more for finding an element than for loading it out of order.
        is_wide = call.outer[-1] % 4 == 0 and (has_channels_last or not target.cooperative)
        width = 4 if is_wide and not target.is_small(call.shape[:-2]) else 1
        uniforms: dict[str, float] = {"side_by_side": call.outer[-1] // width if has_channels_last else 1}
        is_small = self.windows is not None and math.prod(w.size for w in self.windows) <= MAX_UNROLLED_TAPS
        options: dict[str, object] = {
            "title": ("max" if self.is_max else "avg") + "_pool" + "_backward" * self.is_backward,
            "threads": WORKGROUP,
            "is_max": self.is_max,
            "is_adaptive": self.windows is None,
            "windows": self.windows if is_small else None,
            "counts_padding": self.counts_padding,
            "has_divisor": bool(self.divisor),
        }
        if self.divisor:
            uniforms["divisor"] = float(self.divisor)
        if self.windows and not is_small:
            for side, window in zip(_SIDES, self.windows, strict=True):
                uniforms |= {f"{side}_window_{name}": n for name, n in window._asdict().items()}

        items = [call.length(side) for side in _SIDES]
        if self.is_backward:
            options["by_window"] = by_window = is_small and not target.cooperative and self._tiles_plane()
            if by_window and self.windows:
                items = [ceil_div(n, w.size) for n, w in zip(items, self.windows, strict=True)]
        uniforms |= {"lines": items[0], "places": items[1]}
        return Setup(
            "pool_backward.wgsl" if self.is_backward else "pool.wgsl",
            ceil_div(math.prod([*call.outer, *items]) // width, WORKGROUP),
            options,
            dict.fromkeys(call.operands, call.last_outer) if width == 4 else {},
            uniforms,
        )

    def _tiles_plane(self) -> bool:
        return all((w.stride, w.dilation, w.before) == (w.size, 1, 0) for w in self.windows or ())


def _kernel(op: str, attrs: Attrs) -> Pool:
    return Pool(
        is_max="max" in op,
        is_backward=op.endswith("backward") or attrs.get("transposed", False),
        windows=(SINGLE, *attrs["geometry"])[-2:] if "geometry" in attrs else None,
        counts_padding=attrs.get("count_include_pad", False),
        divisor=attrs.get("divisor", 0),
    )


def _planes(layout: Layout, attrs: Attrs) -> Layout:
    """`(..., lines, places)`: a signal is one line."""
    rank = len(attrs.get("geometry") or attrs["size"])
    return layout if rank == 2 else layout.inserted(len(layout.shape) - 1)


def fits(op: str, operands: Sequence[Operand], attrs: Attrs, target: Target) -> bool:
    """Each plane must lie in one buffer, and a place times a size must not overflow."""
    x, kernel = operands[0], _kernel(op, attrs)
    *_, lines, places = _planes(x.layout, attrs).shape
    if "size" in attrs:
        written = (1, *attrs["size"])[-2:]
    else:
        written = tuple(w.places(n) for w, n in zip(kernel.windows or (), (lines, places), strict=True))
    is_whole = all(each.value.size <= target.capacity for each in operands)
    is_by_plane = all(each.layout == each.value.whole().layout for each in operands)
    return (
        x.dtype.is_floating_point
        and kernel.taps(written, (lines, places)) <= MAX_TAPS
        and (is_whole or is_by_plane)
        and max(lines * places, math.prod(written)) <= target.capacity
        and (kernel.windows is not None or max(written[0] * lines, written[1] * places) < 2**30)
    )


def pooling(node: Node, target: Target) -> list[Task]:
    sources = [Operand(x.value, _planes(x.layout, node.attrs)) for x in node.operands()]
    result, *chosen = (Operand(x, _planes(x.whole().layout, node.attrs)) for x in node.outputs)
    *_, lines, places = space = result.layout.shape
    terms, first = sources[0].layout.shape[-2:], len(space) - 2
    reads = {
        name: Operand(value, layout.inserted(first, places).inserted(first, lines))
        for name, (value, layout) in zip(("x", "winner"), sources, strict=False)
    }
    writes = {
        name: Operand(value, layout.inserted(first + 2, terms[1]).inserted(first + 2, terms[0]))
        for name, (value, layout) in zip(["chosen"], chosen, strict=False)
    }
    return [Task(_kernel(node.op, node.attrs), (*space, *terms), reads, writes, result=result)]


OPS = (
    "max_pool", "max_pool_backward", "avg_pool", "avg_pool_backward",
    "adaptive_avg_pool", "adaptive_max_pool", "adaptive_max_pool_backward",
)  # fmt: skip
