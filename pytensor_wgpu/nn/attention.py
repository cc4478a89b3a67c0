"""Multi-head attention."""

from __future__ import annotations

from ..core import Tensor
from ..core.ops.checks import as_int
from ..errors import ArgumentError
from ..functional.multihead import Heads, as_given, attention_map, extra_keys, project_inputs
from ..functional.random import expect_probability
from ..ir.dtypes import DType
from . import init
from .collector import report_attention
from .linear import Linear
from .module import Module
from .parameter import new_parameter

__all__ = ["attention_map", "MultiheadAttention"]

OP = "MultiheadAttention"


class MultiheadAttention(Module):
    """Lets each position gather from the others: `softmax(Q @ K.T / sqrt(head_dim) + mask) @ V`, per head.

    Takes a query `(L, N, embed_dim)`, a key `(S, N, kdim)` and a value `(S, N, vdim)`; N comes first with
    `batch_first`, and may be absent. Gives the output, shaped as the query, and the weights `(N, L, S)`.
    The input projections start Xavier-uniform, `out_proj` as a `Linear`, and all biases at zero.
    """

    _repr_fields = ""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = as_int(OP, "embed_dim", embed_dim, 1)
        self.num_heads = as_int(OP, "num_heads", num_heads, 1)
        if width % num_heads:
            raise ArgumentError(f"{OP}: num_heads={num_heads} must divide embed_dim={width}")
        expect_probability(OP, dropout)
        self.head_dim = width // num_heads
        self.kdim = width if kdim is None else as_int(OP, "kdim", kdim, 1)
        self.vdim = width if vdim is None else as_int(OP, "vdim", vdim, 1)
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = is_packed = self.kdim == self.vdim == width
        for name, shape, exists in (
            ("in_proj_weight", (3 * width, width), is_packed),
            ("q_proj_weight", (width, width), not is_packed),
            ("k_proj_weight", (width, self.kdim), not is_packed),
            ("v_proj_weight", (width, self.vdim), not is_packed),
            ("in_proj_bias", (3 * width,), bias),
            ("bias_k", (1, 1, width), add_bias_kv),
            ("bias_v", (1, 1, width), add_bias_kv),
        ):
            self.register_parameter(
                name, new_parameter(*shape, device=device, dtype=dtype) if exists else None
            )
        self.out_proj = Linear(width, width, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, param in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(param)
            elif name.startswith("bias_"):
                init.xavier_normal_(param)
            elif name.endswith("bias"):
                init.zeros_(param)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """`key_padding_mask` is `(N, S)`, and `attn_mask` is `(L, S)` or `(N * heads, L, S)`.

        A boolean mask is true where attention is forbidden, and a float mask is added to the scores.
        Unlike in PyTorch, `is_causal` needs no `attn_mask`, and a query with every key masked gets
        weights of 0, not NaN.
        """
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if self.in_proj_weight is None else self.in_proj_weight
        q, k, v = project_inputs(OP, query, key, value, weights, self.in_proj_bias, self.batch_first)
        extras = extra_keys(k, v, self.bias_k, self.bias_v, self.add_zero_attn)
        masks = key_padding_mask, attn_mask
        heads = Heads.of(OP, q, k, v, self.num_heads, masks, is_causal, extras, is_batched=query.ndim == 3)
        report_attention(self, heads.weights)
        attended, returned = heads.attend(
            self.dropout if self.training else 0.0, need_weights, average_attn_weights
        )
        return as_given(self.out_proj(attended), returned, query, self.batch_first)
