"""Writes a matrix into its textures. A texture cannot be read and written at once, so updates end here."""

from __future__ import annotations

import math

from ....ir.graph import Operand, Value
from ....ir.layout import dense
from ..target import TEXEL, Target, Tiled
from ..tasks import Call, Kernel, Setup, Task, ceil_div

THREADS = 64


class Texels(Kernel):
    name = "storing a row in textures"
    axes = whole_axes = ("column",)

    def setup(self, call: Call, target: Target) -> Setup:
        texels, last = math.prod(call.outer) * ceil_div(call.shape[-1], TEXEL), len(call.outer)
        wide = {"out": last, "x": last} if call.packs("x", last) else {"out": last}
        return Setup("texels.wgsl", ceil_div(texels, THREADS), {"threads": THREADS}, wide)


def write_texels(source: Value, matrix: Tiled) -> Task:
    return Task(Texels(), matrix.shape, {"x": Operand(source, dense(matrix.shape))}, {"out": matrix.whole()})
