"""Attention without a softmax, which can sum keys and values first and so never compares all pairs."""

from __future__ import annotations

import math

from .. import functional as F
from .. import nn
from ..core import Tensor
from ..core.ops.joining import cat, stack
from .blocks.attention import as_map, from_heads, offsets, to_heads
from .blocks.feed_forward import VariableLinear, norm
from .blocks.spikes import step
from .blocks.state import MAX_BATCH, Carried
from .entries import entry
from .layer import Layer


@entry("CNeuronLinerAttention", "linear", linear_in="N", dim=6, key_dim=4, variables=2)
class BoundedLinearAttention(Layer):
    """Sums the whole sequence into one small matrix, which each token then reads with a bounded query.

    `(B, variables, N, dim)` or `(B, N, dim)` to the same shape. It has one head and weights for each
    variable, and the values are x itself. The map is `Q @ K.T` for each variable, computed only to be shown.

        Q = sigmoid(Lin_v(x)),  K = tanh(Lin_v(x)),  y = LN(x + Q @ (K.T @ x))

    Nothing divides the sum, so it grows with N; with `average`, it is divided by N.
    """

    takes = {"x": "B, variables, N, dim | B, N, dim"}

    def __init__(self, dim: int, key_dim: int = 8, variables: int = 1, average: bool = False) -> None:
        self.query, self.key = (VariableLinear(variables, dim, key_dim, axis=3) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        series = x if x.ndim == 4 else x.unsqueeze(1)
        q, k = self.query(series).sigmoid(), self.key(series).tanh()
        k = k / x.shape[-2] if self.average else k
        nn.report_attention(self, lambda: q @ k.mT)
        return norm(series + q @ (k.mT @ series)).view(x.shape)


def decayed_sums(decay: Tensor, update: Tensor) -> Tensor:
    """Every `S_t = decay_t * S_(t-1) + update_t` along axis -3, from `S = 0`.

    Two steps in a row are again such a step. Halving like that takes linear work in a logarithmic number of
    ops.
    """
    length = update.shape[-3]
    if length == 1:
        return update
    (first_decay, second_decay), (first, second) = (
        (F.pad(each, (0, 0, 0, 0, 0, 1)) if length % 2 else each).unflatten(-3, (-1, 2)).unbind(-3)
        for each in (decay, update)
    )
    after_second = decayed_sums(first_decay * second_decay, second_decay * first + second)
    after_first = first_decay * F.pad(after_second, (0, 0, 0, 0, 1, 0))[..., :-1, :, :] + first
    return stack([after_first, after_second], -3).flatten(-4, -3)[..., :length, :, :]


@entry("CNeuronGateLineAttention", "linear", linear_in="N", dim=6, variables=2, carry=True)
class GatedLinearAttention(Layer):
    """Keeps a small matrix as its memory of the past, of which a learned gate forgets a part at each step.

    `(B, N, variables, dim)` or `(B, N, dim)` to the same shape, causally along N. Variables share the weights
    and never meet. The map is each earlier token's weight in o, computed only to be shown.

        q, k, v, g = sigmoid(Lin(x));  for each head  S_t = diag(g_t) @ S_(t-1) + outer(k_t, v_t)
        o_t = S_t.T @ q_t,  y = Lin(concat(o))

    With `carry`, S goes on from call to call until `reset_state()`, so one step is a call with N = 1. The
    gradient reaches every step of a call, where the original's stops at once. With `spiking`, y is 1 where
    `LN(y) >= 0` and 0 elsewhere, with a surrogate gradient. All N states are kept, each of
    `heads * head_dim ** 2` numbers.
    """

    takes = {"x": "B, N, variables, dim | B, N, dim"}

    def __init__(
        self,
        dim: int,
        heads: int = 2,
        head_dim: int | None = None,
        variables: int = 1,
        spiking: bool = False,
        carry: bool = False,
        max_batch: int = MAX_BATCH,
    ) -> None:
        width = head_dim or math.ceil(dim / heads)
        self.query, self.key, self.value, self.gate = (nn.Linear(dim, heads * width) for _ in range(4))
        self.out = nn.Linear(heads * width, dim)
        self.state = Carried((variables, heads, 1, width, width), max_batch) if carry else None

    def forward(self, x: Tensor) -> Tensor:
        series = x.transpose(1, 2) if x.ndim == 4 else x.unsqueeze(1)
        q, k, v = (
            to_heads(each(series), self.heads).sigmoid() for each in (self.query, self.key, self.value)
        )
        gates = to_heads(self.gate(series), self.heads)  # (B, V, H, N, d), before the sigmoid
        nn.report_attention(self, lambda: _implied_weights(q, k, F.logsigmoid(gates)))
        states = self._states(gates.sigmoid().unsqueeze(-1), k.unsqueeze(-1) * v.unsqueeze(-2))
        y = self.out(from_heads((q.unsqueeze(-1) * states).sum(-2))).transpose(1, 2).reshape(x.shape)
        return step(norm(y)) if self.spiking else y

    def _states(self, decay: Tensor, update: Tensor) -> Tensor:
        if self.state is None:
            return decayed_sums(decay, update)
        first = decay[..., :1, :, :] * self.state.read(len(update)) + update[..., :1, :, :]
        states = decayed_sums(decay, cat([first, update[..., 1:, :, :]], -3))
        self.state.write(states[..., -1:, :, :])
        return states


def _implied_weights(q: Tensor, k: Tensor, log_gates: Tensor) -> Tensor:
    """`sum(q_i * k_j * g_(j+1) * ... * g_i)` for j <= i."""
    totals = log_gates.cumsum(-2)
    surviving = (totals.unsqueeze(-2) - totals.unsqueeze(-3)).clamp(max=0).exp()
    weights = (q.unsqueeze(-2) * k.unsqueeze(-3) * surviving).sum(-1)
    return as_map(weights.masked_fill(offsets(q.shape[-2], q.device) > 0, 0))
