"""Shortening a sequence into a few "superpoints", for a decoder's queries to attend to."""

from __future__ import annotations

from ... import nn
from ...core import Tensor
from ..layer import Layer, ZeroOrMore
from .feed_forward import Activation, ResidualFeedForward, activate
from .tokens import along_tokens, join_tokens


class SuperpointPool(Layer):
    """`(B, seq_len, dim)` to `(B, length, dim)` in `stages` steps, or fewer if one token is left.

    An even length is halved: each pair is joined and passes a residual network. An odd one loses a token to a
    convolution over pairs, which `odd_activation` follows.
    """

    def __init__(
        self, dim: int, seq_len: int, stages: ZeroOrMore, odd_activation: Activation | None = None
    ) -> None:
        self.steps, self.length = nn.ModuleList(), seq_len
        while len(self.steps) < stages and self.length > 1:
            is_odd = self.length % 2
            self.steps.append(
                nn.Conv1d(dim, dim, 2) if is_odd else ResidualFeedForward(2 * dim, dim, "leaky_relu")
            )
            self.length = self.length - 1 if is_odd else self.length // 2

    def forward(self, x: Tensor) -> Tensor:
        for step in self.steps:
            x = (
                activate(along_tokens(step, x), self.odd_activation)
                if x.shape[1] % 2
                else step(join_tokens(x))
            )
        return x
