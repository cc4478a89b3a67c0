"""Images with a border of zeros, in which a convolution finds its windows without testing for the edge."""

from __future__ import annotations

import math

from ....ir.graph import Operand, Value
from ....ir.layout import Shape
from ..target import Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div

THREADS = 64


class Padded(Value):
    """`(N, *size, C)`, which holds the image `(N, C, ...)` from `starts` on. Lowering zeroes the rest."""

    __slots__ = ("image", "starts")

    def __init__(self, image: Operand, size: Shape, starts: Shape) -> None:
        batch, channels, *_ = image.layout.shape
        super().__init__((batch, *size, channels), image.dtype)
        self.image, self.starts = image, starts


class Border(Kernel):
    """Its outer dimension is the images. It writes only the places round each."""

    name = "padding"
    axes = whole_axes = ("line", "place", "channel")

    def __init__(self, starts: Shape, inside: Shape) -> None:
        self.starts, self.inside = starts, inside

    def work(self, shape: Shape) -> int:
        return 16 * (math.prod(shape) - shape[0] * math.prod(self.inside) * shape[-1])

    def setup(self, call: Call, target: Target) -> Setup:
        width = 4 if call.packs("out", -1) else 1
        uniforms = dict(zip(("top", "left", "lines", "places"), (*self.starts, *self.inside), strict=True))
        # A software adapter pays for finding a place, so a thread zeroes it in several images.
        images, turns = call.outer[0], 1 if target.cooperative else 16
        per_image = self.work(call.shape) // 16 // images
        return Setup(
            "border.wgsl",
            ceil_div(per_image // width * ceil_div(images, turns), THREADS),
            {"threads": THREADS},
            {"out": len(call.shape) - 1} if width == 4 else {},
            uniforms | {"turns": turns},
            touched={"out": images * per_image},
        )


def zeroing_border(padded: Padded) -> list[Task]:
    if padded.size == padded.image.layout.size:
        return []
    layout = padded.whole().layout
    layout = layout if len(layout.shape) == 4 else layout.inserted(1)  # a signal is one line
    kernel = Border((0, *padded.starts)[-2:], (1, *padded.image.layout.shape[2:])[-2:])
    return [Task(kernel, layout.shape, writes={"out": Operand(padded, layout)})]
