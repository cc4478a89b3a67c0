"""Rearranging axes, as a layer."""

from __future__ import annotations

from ..core import Tensor
from .entries import entry
from .layer import Layer


@entry(
    "CNeuronTransposeVRCOCL",
    "plumbing",
    "Swaps the last two axes of `(B, V, N, D)`, so that each variable's features become its tokens.",
    options={"first": 2, "second": 3},
    inputs=[(2, 3, 5, 4)],
)
@entry("CNeuronTransposeRCDOCL", "plumbing", inputs=[(2, 3, 5, 4)])
class SwapAxes(Layer):
    """Swaps two axes, by default the two after the batch, so that the next layer works along the other one.

    `(B, R, C, D)` becomes `(B, C, R, D)`. It has no parameters, and equals `x.transpose(first, second)`.

        y[b, c, r] = x[b, r, c]
    """

    takes = {"x": "B, R, C, ..."}

    def __init__(self, first: int = 1, second: int = 2) -> None:
        self.require(first != second, f"first and second must be different axes, but both are {first}")

    def forward(self, x: Tensor) -> Tensor:
        last = max(self.first, self.second)
        self.require_shape(last < x.ndim, f"x of shape {x.shape} has no axis {last}")
        return x.transpose(self.first, self.second)
