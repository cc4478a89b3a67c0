"""Dense layers, look-up tables, and the similarity of their vectors."""

from __future__ import annotations

from typing import Any, Literal, Self

from .. import functional as F
from ..core import Tensor
from ..core.devices import keep_in
from ..core.modes import no_grad
from ..core.ops.checks import as_int, expect_choice, expect_floats
from ..errors import OutOfRangeError, ShapeError
from ..ir.dtypes import DType
from . import init
from .module import Module
from .parameter import Parameter, new_parameter

__all__ = ["Linear", "Bilinear", "Embedding", "EmbeddingBag", "CosineSimilarity", "PairwiseDistance"]

Storage = Literal["auto", "buffer", "texture"]


def stored_weight(layer: Linear | Embedding) -> Tensor:
    """The weight, put back in textures if it has been replaced, tied, copied or moved out of them."""
    if layer.storage == "texture" and layer.weight._is_parameter:
        keep_in(type(layer).__name__, layer.weight, "texture")
    return layer.weight


class Linear(Module):
    """A fully connected layer: `y = x @ weight.T + bias`.

    Maps `(..., in_features)` to `(..., out_features)`. The weight is `(out_features, in_features)`. It and
    the bias start uniform within `±1 / sqrt(in_features)`.

    Args:
        storage: where WebGPU keeps the weight: in buffers or textures, split as the device's limits demand.
    """

    _repr_fields = "in_features= out_features= bias="
    storage: Storage = "auto"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        storage: Storage = "auto",
    ) -> None:
        super().__init__()
        self.storage = storage
        self.in_features = as_int("Linear", "in_features", in_features, 0)
        self.out_features = as_int("Linear", "out_features", out_features, 0)
        self.weight = new_parameter(out_features, in_features, device=device, dtype=dtype)
        self.register_parameter(
            "bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None
        )
        self.reset_parameters()
        keep_in("Linear", self.weight, storage)

    def reset_parameters(self) -> None:
        init.fan_in_uniform_(self.in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, stored_weight(self), self.bias)


class Bilinear(Module):
    """`y[o] = input1 @ weight[o] @ input2 + bias[o]`, for `(..., in1_features)` and `(..., in2_features)`.

    The weight and the bias start uniform within `±1 / sqrt(in1_features)`.
    """

    _repr_fields = "in1_features= in2_features= out_features= bias="

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features = as_int("Bilinear", "in1_features", in1_features, 1)
        self.in2_features = as_int("Bilinear", "in2_features", in2_features, 0)
        self.out_features = as_int("Bilinear", "out_features", out_features, 0)
        self.weight = new_parameter(out_features, in1_features, in2_features, device=device, dtype=dtype)
        self.register_parameter(
            "bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.fan_in_uniform_(self.in1_features, self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class _LookUpTable(Module):
    def _make_weight(
        self, rows: int, width: int, padding_idx: int | None, given: Tensor | None, **factory: Any
    ) -> None:
        op = type(self).__name__
        self.num_embeddings = rows = as_int(op, "num_embeddings", rows, 1)
        self.embedding_dim = width = as_int(op, "embedding_dim", width, 0)
        if padding_idx is not None and not -rows <= as_int(op, "padding_idx", padding_idx) < rows:
            raise OutOfRangeError(f"{op}: padding_idx {padding_idx} is out of range for {rows} ids")
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.weight = new_parameter(rows, width, **factory) if given is None else Parameter(given)
        if self.weight.shape != (rows, width):
            raise ShapeError(f"{op}: expected a weight of shape {(rows, width)}, got {self.weight.shape}")
        if given is None:
            self.reset_parameters()

    @classmethod
    def _holding(cls, embeddings: Tensor, freeze: bool, **settings: Any) -> Self:
        expect_floats(f"{cls.__name__}.from_pretrained", embeddings)
        if embeddings.ndim != 2:
            raise ShapeError(
                f"{cls.__name__}.from_pretrained: expected a matrix, got shape {embeddings.shape}"
            )
        return cls(*embeddings.shape, _weight=embeddings, **settings).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    @no_grad()
    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0


class Embedding(_LookUpTable):
    """A learned vector for each integer id: `y = weight[id]`.

    Maps ids `(...)` to `(..., embedding_dim)`. The weight starts standard normal. The row `padding_idx`
    starts at zero and gets no gradient. The next four arguments are those of `F.embedding`.

    Args:
        storage: where WebGPU keeps the weight: in buffers or textures, split as the device's limits demand.
    """

    _repr_fields = (
        "num_embeddings embedding_dim padding_idx=?None max_norm=?None norm_type=?2.0 "
        "scale_grad_by_freq=?False sparse=?False"
    )
    storage: Storage = "auto"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        storage: Storage = "auto",
    ) -> None:
        super().__init__()
        self.storage, self.max_norm, self.norm_type = storage, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self._make_weight(num_embeddings, embedding_dim, padding_idx, _weight, device=device, dtype=dtype)
        self.weight.requires_grad = not _freeze
        keep_in("Embedding", self.weight, storage)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, **settings: Any
    ) -> Self:
        """A layer whose weight is the given matrix. The `settings` are the constructor's."""
        return cls._holding(embeddings, freeze, padding_idx=padding_idx, **settings)

    def forward(self, input: Tensor) -> Tensor:
        limits = self.max_norm, self.norm_type, self.scale_grad_by_freq
        return F.embedding(input, stored_weight(self), self.padding_idx, *limits)


class EmbeddingBag(_LookUpTable):
    """The "sum", "mean" or "max" of the learned vectors of each bag of ids: see `F.embedding_bag`."""

    _repr_fields = (
        "num_embeddings embedding_dim max_norm=?None norm_type=?2.0 scale_grad_by_freq=?False mode=! "
        "padding_idx=?None"
    )

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        expect_choice("EmbeddingBag", "mode", mode, ("sum", "mean", "max"))
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self.mode, self.sparse, self.include_last_offset = mode, sparse, include_last_offset
        self._make_weight(num_embeddings, embedding_dim, padding_idx, _weight, device=device, dtype=dtype)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **settings: Any) -> Self:
        """A layer whose weight is the given matrix. The `settings` are the constructor's."""
        return cls._holding(embeddings, freeze, **settings)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            *settings,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )


class CosineSimilarity(Module):
    """The cosine of the angle between two inputs' vectors along `dim`, which it removes."""

    _repr_fields = ""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """`‖x1 - x2 + eps‖ₚ` along the last dimension."""

    _repr_fields = ""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
