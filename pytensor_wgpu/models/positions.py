"""Learned positions, for transformers that are put together from layers."""

from __future__ import annotations

from .. import nn
from ..core import Tensor
from ..core.ops.checks import as_int, expect_floats
from ..errors import ShapeError
from ..nn.parameter import blank


class PositionEmbedding(nn.Module):
    """Adds a learned vector for each position, so that attention can tell the order.

    `y[n, t] = x[n, t] + weight[t]` on `(N, T, embed_dim)`, with T up to `max_length`. The weight starts
    standard normal, as an `Embedding` does.
    """

    def __init__(self, max_length: int, embed_dim: int) -> None:
        super().__init__()
        self.max_length = as_int("PositionEmbedding", "max_length", max_length, 1)
        self.embed_dim = as_int("PositionEmbedding", "embed_dim", embed_dim, 1)
        self.weight = blank(max_length, embed_dim)
        nn.init.normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        expect_floats("PositionEmbedding", input)
        if input.ndim != 3 or input.shape[1] > self.max_length or input.shape[2] != self.embed_dim:
            raise ShapeError(
                f"PositionEmbedding: expected (N, at most {self.max_length}, {self.embed_dim}), "
                f"got {input.shape}"
            )
        return input + self.weight[: input.shape[1]]
