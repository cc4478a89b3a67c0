"""Thresholds that can be trained through."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import functional as F
from ... import nn
from ...core import Tensor
from ..layer import Layer
from .feed_forward import learned
from .state import MAX_BATCH, Carried


def step(x: Tensor, width: float = 0.25) -> Tensor:
    """Exactly 1 where `x >= 0` and 0 elsewhere, with the gradient of `sigmoid(x / width)`."""
    soft = (x / width).sigmoid()
    return (x >= 0).to(x.dtype) + (soft - soft.detach())


class Spike(Layer):
    """A leaky integrator for each element of `(B, *shape)`, which gives -1, 0 or 1 and carries its charge v.

        v = g * x + (1 - g) * v,  y = sign(v) where |v| >= threshold,  v = v - threshold * y

    The gate g starts at 1/2 and the threshold at 0.05. Both learn, through the surrogate gradient of `step`.
    """

    def __init__(self, shape: Sequence[int], max_batch: int = MAX_BATCH) -> None:
        self.gate, self.threshold = learned(*shape, std=0), learned(*shape, std=0)
        nn.init.constant_(self.threshold, math.log(math.expm1(0.05)))
        self.charge = Carried(shape, max_batch)

    def forward(self, x: Tensor) -> Tensor:
        gate, threshold = self.gate.sigmoid(), F.softplus(self.threshold)
        charge = gate * x + (1 - gate) * self.charge.read(len(x))
        y = step(charge - threshold) - step(-charge - threshold)
        self.charge.write(charge - threshold * y)
        return y
