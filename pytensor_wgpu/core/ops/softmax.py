"""Softmax and its relatives. The primitives work along the last dimension."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ...ir.dtypes import DType
from ..dispatch import composed_form, emit
from ..tape import track
from .arithmetic import where
from .checks import as_dim, as_dtype, expect_floats
from .creation import iota
from .pointwise import cast, widened

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["softmax", "log_softmax"]


def softmax(input: Tensor, dim: int = -1, dtype: DType | None = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`, which here defaults to the last."""
    return _along("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int = -1, dtype: DType | None = None) -> Tensor:
    """`input - logsumexp(input)` along `dim`, which here defaults to the last."""
    return _along("log_softmax", input, dim, dtype)


def _along(op: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    dim = as_dim(op, input, dim)
    input = cast(input, as_dtype(op, dtype, input.dtype))
    expect_floats(op, input)
    if not input.numel():
        return input.clone()
    if not input.ndim:
        return _along(op, input.view(1), 0, None).view(())
    if dim != input.ndim - 1:
        return _along(op, input.movedim(dim, -1), -1, None).movedim(-1, dim).contiguous()
    out = emit(op, [input], tuple(input.shape), input.dtype)
    return track(op, out, (input, softmax_backward if op == "softmax" else _log_softmax_backward, out))


def softmax_backward(gradient: Tensor, weights: Tensor) -> Tensor:
    return emit("softmax_backward", [gradient, weights], tuple(weights.shape), weights.dtype)


def _log_softmax_backward(gradient: Tensor, out: Tensor) -> Tensor:
    return gradient - widened(out).exp() * widened(gradient).sum(-1, keepdim=True)


def attention_weights(scores: Tensor, scale: float, causal: bool) -> Tensor:
    """Softmax of scaled scores, untracked. A row with every key masked gives zeros, not NaN."""
    return emit("attention_weights", [scores], tuple(scores.shape), scores.dtype, scale=scale, causal=causal)


@composed_form("softmax")
def _softmax(x: Tensor) -> Tensor:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


@composed_form("log_softmax")
def _log_softmax(x: Tensor) -> Tensor:
    shifted = x - x.amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


@composed_form("softmax_backward")
def _softmax_backward(gradient: Tensor, weights: Tensor) -> Tensor:
    return weights * (gradient - (gradient * weights).sum(-1, keepdim=True))


@composed_form("attention_weights")
def _attention_weights(scores: Tensor, scale: float, causal: bool) -> Tensor:
    x = scores * scale
    if causal:
        queries, keys = (iota(n, x._storage.backend) for n in x.shape[-2:])
        x = x.masked_fill(keys > queries.unsqueeze(1), -math.inf)
    peak = x.amax(-1, keepdim=True)
    is_masked = peak == -math.inf
    powers = (x - where(is_masked, 0.0, peak)).exp()
    return powers / where(is_masked, 1.0, powers.sum(-1, keepdim=True))


class Methods:
    log_softmax = log_softmax
    softmax = softmax
