"""The latest inputs of a layer that is called once for each step of a stream."""

from __future__ import annotations

from ...core import Tensor
from ...core.ops.joining import cat
from ..layer import Layer
from .state import MAX_BATCH, Carried


class History(Layer):
    """Takes `(B, tokens, dim)`, and gives the last `steps` inputs, oldest first, as
    `(B, steps * tokens, dim)`.

    A second result `(B, steps * tokens)` is false at the zeros that stand for steps before the first.
    Only the newest step carries a gradient.
    """

    def __init__(self, steps: int, tokens: int, dim: int, max_batch: int = MAX_BATCH) -> None:
        if steps > 1:  # a last feature of 1 marks a slot as filled
            self.earlier = Carried(((steps - 1) * tokens, dim + 1), max_batch)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        slots = cat([x, x.new_ones(len(x), self.tokens, 1)], -1)
        if self.steps > 1:
            slots = cat([self.earlier.read(len(x)), slots], 1)
            self.earlier.write(slots[:, self.tokens :])
        return slots[..., :-1], slots[..., -1] > 0
