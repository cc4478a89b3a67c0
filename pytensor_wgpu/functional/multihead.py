"""The steps of multi-head attention, for `nn.MultiheadAttention` and as one function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core import Tensor
from ..core.dispatch import expect_tensors
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.creation import arange
from ..core.ops.joining import cat, pad
from ..errors import ArgumentError, DTypeError, ShapeError
from ..ir.dtypes import bool_
from .attention import scaled_dot_product_attention
from .linear import linear
from .random import dropout, expect_probability

__all__ = ["multi_head_attention_forward"]


def split_heads(x: Tensor, head_size: int) -> Tensor:
    """`(B, T, heads * head_size)` as `(B, heads, T, head_size)`."""
    return x.unflatten(-1, (x.shape[-1] // head_size, head_size)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def causal_bias(queries: int, keys: int, device: str | None = None) -> Tensor:
    """0 where a key is not after the query, and minus infinity elsewhere."""
    return where(arange(keys, device=device) <= arange(queries, device=device).unsqueeze(1), 0.0, -math.inf)


def attention_map(query: Tensor, key: Tensor, bias: Tensor | None = None, is_causal: bool = False) -> Tensor:
    """The weights `(..., L, S)` that `F.scaled_dot_product_attention` uses but does not return.

    `bias` is that function's `attn_mask`: true where a query may attend, or floats to add to the scores.
    """
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    if is_causal:
        scores = scores + causal_bias(query.shape[-2], key.shape[-2], query.device)
    if bias is None:
        return scores.softmax(-1)
    scores = where(bias, scores, -math.inf) if bias.dtype is bool_ else scores + bias
    is_fully_masked = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(is_fully_masked, 0).softmax(-1).masked_fill(is_fully_masked, 0)


def _as_bias(op: str, name: str, mask: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    expect_tensors(op, mask)
    if mask.shape not in shapes:
        raise ShapeError(f"{op}: {name} must have shape {' or '.join(map(str, shapes))}, got {mask.shape}")
    if mask.dtype is not bool_ and not mask.is_floating_point():
        raise DTypeError(f"{op}: {name} must be boolean or floating point, got {mask.dtype}")
    return where(mask, -math.inf, 0.0) if mask.dtype is bool_ else mask


def project_inputs(
    op: str, query: Tensor, key: Tensor, value: Tensor, weights: Any, bias: Tensor | None, batch_first: bool
) -> list[Tensor]:
    """Gives three of `(N, L or S, embed_dim)`. `weights` is three matrices, or one with all their rows."""
    expect_floats(op, query, key, value)
    is_packed, given = isinstance(weights, Tensor), [query, key, value]
    widths = [weights.shape[-1]] * 3 if is_packed else [each.shape[-1] for each in weights]
    fits = query.ndim in (2, 3) and query.ndim == key.ndim == value.ndim
    if fits:
        q, k, v = (x[None] if x.ndim == 2 else x if batch_first else x.transpose(0, 1) for x in given)
        fits = q.shape[2] == widths[0] and k.shape == (len(q), k.shape[1], widths[1])
        fits = fits and v.shape == (*k.shape[:2], widths[2])
    if not fits:
        queries, keys = ("N, L", "N, S") if batch_first else ("L, N", "S, N")
        raise ShapeError(
            f"{op}: expected a query ({queries}, {widths[0]}), a key ({keys}, {widths[1]}) and a value "
            f"({keys}, {widths[2]}), got {query.shape}, {key.shape} and {value.shape}"
        )
    if is_packed and query is key is value:
        return list(linear(q, weights, bias).chunk(3, -1))
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return list(map(linear, (q, k, v), weights.chunk(3) if is_packed else weights, biases))


def extra_keys(
    k: Tensor, v: Tensor, bias_k: Tensor | None, bias_v: Tensor | None, add_zeros: bool
) -> list[tuple[Tensor, Tensor]]:
    """The keys and values that join every sequence's own."""
    extras = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    return [*extras, (k.new_zeros(()), v.new_zeros(()))] if add_zeros else extras


class Heads(NamedTuple):
    """Queries, keys and values as `(N, heads, L or S, head_dim)`, and what is added to their scores."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None
    is_causal: bool

    @staticmethod
    def of(
        op: str,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        count: int,
        masks: tuple[Tensor | None, Tensor | None],
        is_causal: bool,
        extras: Sequence[tuple[Tensor, Tensor]],
        is_batched: bool,
    ) -> Heads:
        (batch, queries, width), keys, (padding, bias) = q.shape, k.shape[1], masks
        if bias is not None:
            bias = _as_bias(op, "attn_mask", bias, (queries, keys), (batch * count, queries, keys))
            bias = bias if bias.ndim == 2 else bias.unflatten(0, (batch, count))
        if padding is not None:
            padding = _as_bias(op, "key_padding_mask", padding, (batch, keys) if is_batched else (keys,))
            padding = padding.reshape(batch, 1, 1, keys)
            bias = padding if bias is None else padding + bias
        if is_causal and (bias is not None or extras):
            causal = causal_bias(queries, keys, q.device)
            bias, is_causal = causal if bias is None else bias + causal, False
        for extra_key, extra_value in extras:
            k = cat([k, extra_key.expand(batch, 1, width)], 1)
            v = cat([v, extra_value.expand(batch, 1, width)], 1)
            bias = None if bias is None else pad(bias, (0, 1))
        q, k, v = (split_heads(x, width // count) for x in (q, k, v))
        return Heads(q, k, v, bias, is_causal)

    def weights(self) -> Tensor:
        return attention_map(self.q, self.k, self.bias, self.is_causal)

    def attend(self, p: float, need_weights: bool, average: bool) -> tuple[Tensor, Tensor | None]:
        """The joined heads `(N, L, embed_dim)` and, if needed, the weights. `p` is their dropout."""
        if not need_weights:
            return join_heads(
                scaled_dot_product_attention(self.q, self.k, self.v, self.bias, p, self.is_causal)
            ), None
        weights = dropout(self.weights(), p)
        return join_heads(weights @ self.v), weights.mean(1) if average else weights


def as_given(
    output: Tensor, weights: Tensor | None, query: Tensor, batch_first: bool
) -> tuple[Tensor, Tensor | None]:
    """The results in the query's layout."""
    if query.ndim == 2:
        return output[0], None if weights is None else weights[0]
    return output if batch_first else output.transpose(0, 1), weights


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for `(L, N, E)` and that layer's settings and parameters.

    `static_k` and `static_v`, each `(N * heads, S, head_dim)`, replace the projected keys and values.
    """
    op = "multi_head_attention_forward"
    width, count = (
        as_int(op, "embed_dim_to_check", embed_dim_to_check, 1),
        as_int(op, "num_heads", num_heads, 1),
    )
    expect_probability(op, dropout_p)
    if width % count or (bias_k is None) != (bias_v is None):
        raise ArgumentError(f"{op}: num_heads must divide the width, and bias_k and bias_v come together")
    weights: Any = (
        (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else [in_proj_weight]
    )
    rows = 3 * width // len(weights)
    if any(each is None or each.ndim != 2 or len(each) != rows for each in weights):
        raise ShapeError(f"{op}: each projection's weight must be a matrix of {rows} rows")
    if in_proj_bias is not None and in_proj_bias.shape != (3 * width,):
        raise ShapeError(f"{op}: in_proj_bias must have shape {(3 * width,)}, got {in_proj_bias.shape}")
    weights = weights if use_separate_proj_weight else in_proj_weight
    q, k, v = project_inputs(op, query, key, value, weights, in_proj_bias, batch_first=False)

    def replaced(own: Tensor, static: Tensor | None) -> Tensor:
        if static is not None and (static.ndim, *static.shape[::2]) != (3, len(q) * count, width // count):
            raise ShapeError(f"{op}: static keys and values are (N * heads, S, head_dim), got {static.shape}")
        return own if static is None else join_heads(static.unflatten(0, (len(q), count)))

    if is_causal and attn_mask is not None:  # as in PyTorch, the flag only says what the mask is
        is_causal = not need_weights and key_padding_mask is None
        attn_mask = None if is_causal else attn_mask
    k, v = replaced(k, static_k), replaced(v, static_v)
    extras = extra_keys(k, v, bias_k, bias_v, add_zero_attn)
    heads = Heads.of(op, q, k, v, count, (key_padding_mask, attn_mask), is_causal, extras, query.ndim == 3)
    attended, returned = heads.attend(dropout_p if training else 0.0, need_weights, average_attn_weights)
    return as_given(linear(attended, out_proj_weight, out_proj_bias), returned, query, batch_first=False)
