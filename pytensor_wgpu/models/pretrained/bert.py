"""BERT (Devlin et al., 2019) and DistilBERT (Sanh et al., 2019), with sentence-transformers' pooling."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import numpy as np

from ... import functional as F
from ... import nn
from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.ops.checks import expect_integers
from ...core.ops.joining import cat
from ...errors import ArgumentError, ShapeError
from ...functional.multihead import attention_map
from ...typecheck import Range
from . import bert_files
from .checks import check_arguments
from .encoder import Encoder
from .registry import Family, register

MAX_TEXTS = 32
_Size = Annotated[int, Range(1, 2**20)]
_Count = Annotated[int, Range(0, 2**20)]
_Share = Annotated[float, Range(0, 1)]


class SelfAttention(nn.Module):
    """Multi-head attention in which each token sees all others, but no padding."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.head_size, self.dropout = width // heads, dropout
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        projected = (layer(x) for layer in (self.query, self.key, self.value))
        q, k, v = (each.unflatten(-1, (-1, self.head_size)).transpose(1, 2) for each in projected)
        keys = mask[:, None, None]  # (N, 1, 1, T)
        nn.report_attention(self, lambda: attention_map(q, k, keys))
        mixed = F.scaled_dot_product_attention(q, k, v, keys, self.dropout if self.training else 0.0)
        return self.output(mixed.transpose(1, 2).flatten(2))


class BERTBlock(nn.Module):
    """A post-norm transformer block: attention and then an MLP, each added to its input and normalised."""

    def __init__(
        self, width: int, heads: int, inner: int, activation: str, eps: float, dropout: float
    ) -> None:
        super().__init__()
        self.attention, self.norm1 = SelfAttention(width, heads, dropout), nn.LayerNorm(width, eps)
        self.fc1 = nn.Linear(width, inner)
        self.act = nn.ReLU() if activation == "relu" else nn.GELU("none" if activation == "gelu" else "tanh")
        self.fc2, self.norm2 = nn.Linear(inner, width), nn.LayerNorm(width, eps)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + self.dropout(self.attention(x, mask)))
        return self.norm2(x + self.dropout(self.fc2(self.act(self.fc1(x)))))


class BERT(Encoder):
    """A text encoder: a transformer over WordPiece tokens, whose outputs are pooled into one vector.

    It takes ids `(N, T)`, with `pad_id` after the end of a shorter text. The defaults are MiniLM's sizes.

        y = pool(blocks(norm(words[ids] + positions)))

    For a table, a row has `other_inputs` numbers, and then the ids of `texts` texts in turns: each text's
    first id, each text's second, and so on. All padding is thus at the end. The features are each text's
    vector, and then the other inputs as they came.
    """

    def __init__(
        self,
        vocab_size: _Size = 30522,
        hidden_size: _Size = 384,
        num_layers: Annotated[int, Range(1, 64)] = 6,
        num_heads: _Size = 12,
        intermediate_size: _Size = 1536,
        max_positions: _Size = 512,
        token_types: _Count = 2,
        activation: Literal["gelu", "gelu_tanh", "relu"] = "gelu",
        norm_eps: _Share = 1e-12,
        dropout: _Share = 0.1,
        pad_id: _Count = 0,
        pooling: Literal["mean", "cls", "max", "mean_sqrt_len"] = "mean",
        normalize: bool = False,
        texts: Annotated[int, Range(1, MAX_TEXTS)] = 1,
        other_inputs: _Count = 0,
        num_classes: _Count = 0,
        pooler_activation: Literal["tanh", "relu"] = "tanh",
    ) -> None:
        check_arguments(BERT, locals())
        super().__init__()
        _check_sizes(hidden_size, num_heads, vocab_size, pad_id)
        self.pad_id, self.pooling, self.normalize = pad_id, pooling, normalize
        self.texts, self.other_inputs, self.max_positions = texts, other_inputs, max_positions
        self.width = texts * hidden_size + other_inputs
        self.word_embeddings = nn.Embedding(vocab_size, hidden_size)
        self.position_embeddings = nn.Embedding(max_positions, hidden_size)
        self.token_type_embeddings = nn.Embedding(token_types, hidden_size) if token_types else None
        self.norm, self.dropout = nn.LayerNorm(hidden_size, norm_eps), nn.Dropout(dropout)
        self.blocks = nn.ModuleList(
            BERTBlock(hidden_size, num_heads, intermediate_size, activation, norm_eps, dropout)
            for _ in range(num_layers)
        )
        self.pooler_activation = pooler_activation
        self.pooler = nn.Linear(self.width, hidden_size) if num_classes else None
        self.classifier = nn.Linear(hidden_size, num_classes) if num_classes else None

    def ids(self, inputs: Tensor) -> Tensor:
        """`(N * texts, T)`, with the texts of one example together."""
        _check_inputs(self, inputs)
        ids = inputs[:, self.other_inputs :].int() if self.other_inputs else inputs
        return self._by_text(ids)

    def used_widths(self, inputs: np.ndarray, step: int = 1) -> np.ndarray:
        """For each row on the host, the columns that it needs, with texts padded to multiples of `step`."""
        is_token, unit = inputs[:, self.other_inputs :] != self.pad_id, step * self.texts
        ends = ((is_token.shape[1] - is_token[:, ::-1].argmax(1)) * is_token.any(1)).clip(min=1)
        return (self.other_inputs - (-ends // unit) * unit).clip(max=inputs.shape[1])

    def _mask(self, inputs: Tensor, attention_mask: Tensor | None) -> Tensor:
        ids = self.ids(inputs)
        _check_like(ids, "attention_mask", attention_mask)
        return ids != self.pad_id if attention_mask is None else attention_mask != 0

    def _by_text(self, x: Tensor) -> Tensor:
        """`(N, T * texts, ...)`, with the texts' tokens in turns, as `(N * texts, T, ...)`."""
        return x if self.texts == 1 else x.unflatten(1, (-1, self.texts)).transpose(1, 2).flatten(0, 1)

    def _by_example(self, x: Tensor) -> Tensor:
        return x if self.texts == 1 else x.unflatten(0, (-1, self.texts)).transpose(1, 2).flatten(1, 2)

    def embed(self, inputs: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        ids, types = self.ids(inputs), self.token_type_embeddings
        x = self.word_embeddings(ids) + self.position_embeddings.weight[: ids.shape[1]]
        _check_like(ids, "token_type_ids", token_type_ids, is_taken=types is not None)
        if types is not None:
            x = x + (types.weight[0] if token_type_ids is None else types(token_type_ids))
        return self._by_example(self.dropout(self.norm(x)))

    def block_list(self) -> list[nn.Module]:
        return list(self.blocks)

    def run_block(
        self, block: nn.Module, hidden: Tensor, inputs: Tensor, attention_mask: Tensor | None = None
    ) -> Tensor:
        return self._by_example(block(self._by_text(hidden), self._mask(inputs, attention_mask)))

    def pool(self, feature_map: Tensor, inputs: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        tokens, mask = self._by_text(feature_map), self._mask(inputs, attention_mask).unsqueeze(-1)
        if self.pooling == "cls":
            pooled = tokens[:, 0]
        elif self.pooling == "max":
            pooled = tokens.masked_fill(~mask, -math.inf).amax(1).masked_fill(~mask.any(1), 0)
        else:
            # In float32, since the sum over a long text can overflow a half.
            total, count = (tokens.float() * mask).sum(1), mask.float().sum(1).clamp(min=1)
            pooled = (total / (count if self.pooling == "mean" else count.sqrt())).to(tokens.dtype)
        pooled = F.normalize(pooled, dim=-1) if self.normalize else pooled
        pooled = pooled.unflatten(0, (-1, self.texts)).flatten(1)
        if not self.other_inputs:
            return pooled
        return cat([pooled, inputs[:, : self.other_inputs].to(pooled.dtype)], 1)

    def classify(self, features: Tensor) -> Tensor:
        if self.pooler is None or self.classifier is None:
            return features
        pooled = self.pooler(features)
        return self.classifier(
            self.dropout(pooled.tanh() if self.pooler_activation == "tanh" else pooled.relu())
        )

    def tokens(
        self, inputs: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """Each token's output `(N, T, hidden_size)`: the transformers library's `last_hidden_state`."""
        hidden = self.embed(inputs, token_type_ids)
        for block in self.blocks:
            hidden = self.run_block(block, hidden, inputs, attention_mask)
        return hidden

    def features(
        self, inputs: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        if attention_mask is None and token_type_ids is None:
            return super().features(inputs)
        return self.pool(self.tokens(inputs, attention_mask, token_type_ids), inputs, attention_mask)

    def forward(
        self, inputs: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """`attention_mask` is 0 at padding. Without it, padding is wherever the id is `pad_id`."""
        return self.classify(self.features(inputs, attention_mask, token_type_ids))


def _check_sizes(hidden_size: int, num_heads: int, vocab_size: int, pad_id: int) -> None:
    if hidden_size % num_heads:
        raise ArgumentError(f"BERT: hidden_size {hidden_size} is no multiple of num_heads {num_heads}")
    if pad_id >= vocab_size:
        raise ArgumentError(f"BERT: there is no pad_id {pad_id} in a vocabulary of {vocab_size}")


def _check_inputs(model: BERT, inputs: Tensor) -> None:
    expect_tensors("BERT", inputs)
    others, texts, limit = model.other_inputs, model.texts, model.max_positions
    count = inputs.shape[1] - others if inputs.ndim == 2 else 0
    if not 0 < count <= texts * limit or count % texts:
        row = f"{others} + " * bool(others) + f"{texts} × " * (texts > 1)
        raise ShapeError(f"BERT: expected (N, {row}T), with T from 1 to {limit}, got {inputs.shape}")
    if not others:
        expect_integers("BERT", "the ids", inputs)


def _check_like(ids: Tensor, name: str, given: Tensor | None, is_taken: bool = True) -> None:
    if given is None:
        return
    if not is_taken:
        raise ArgumentError(f"BERT: this model takes no {name}")
    expect_tensors("BERT", given)
    if given.shape != ids.shape:
        raise ShapeError(f"BERT: {name} must have the ids' shape {ids.shape}, got {given.shape}")


register(
    Family(
        "BERT and DistilBERT",
        BERT,
        "text",
        bert_files.recognises,
        bert_files.describe,
        bert_files.weights,
        free_arguments=("dropout", "pooling", "normalize", "texts", "other_inputs"),
    )
)
