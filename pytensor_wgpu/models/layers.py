"""Layers that PyTorch lacks: two encodings, a norm, and the merges and changes of shape that a spec names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from .. import nn
from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, expect_floats
from ..core.ops.creation import arange, zeros
from ..core.ops.joining import cat
from ..errors import ArgumentError, ShapeError
from ..nn.parameter import new_parameter


class PositionEmbedding(nn.Module):
    """Adds a learned vector for each position, so that attention can tell the order.

    `y[n, t] = x[n, t] + weight[t]` on `(N, T, embed_dim)`, with T up to `max_length`. The weight starts
    standard normal, as an `Embedding` does.
    """

    def __init__(self, max_length: int, embed_dim: int) -> None:
        super().__init__()
        self.max_length = as_int("PositionEmbedding", "max_length", max_length, 1)
        self.embed_dim = as_int("PositionEmbedding", "embed_dim", embed_dim, 1)
        self.weight = new_parameter(max_length, embed_dim)
        nn.init.normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        expect_floats("PositionEmbedding", input)
        if input.ndim != 3 or input.shape[1] > self.max_length or input.shape[2] != self.embed_dim:
            raise ShapeError(
                f"PositionEmbedding: expected (N, at most {self.max_length}, {self.embed_dim}), "
                f"got {input.shape}"
            )
        return input + self.weight[: input.shape[1]]


class PiecewiseLinear(nn.Module):
    """Adds, for each number, how much of it lies in each of some bins, so that the next layer can bend.

    The `bins` have equal widths, from `-bound` to `bound`, which suits standardised inputs. For the bin from
    a to b, the new value is `weight[c] * (clamp(x[c], a, b) - clamp(0, a, b))`. The weight starts at 1, and
    learns how much each input bends. `(..., C)` becomes `(..., C + C * bins)`, with the input itself first.
    """

    def __init__(self, in_features: int, bins: int = 8, bound: float = 2.0) -> None:
        super().__init__()
        if not bound > 0:
            raise ArgumentError(f"PiecewiseLinear: bound must be above 0, got {bound}")
        self.bins, self.bound = as_int("PiecewiseLinear", "bins", bins, 1), bound
        self.in_features = as_int("PiecewiseLinear", "in_features", in_features, 1)
        self.weight = new_parameter(in_features)
        nn.init.ones_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        expect_floats("PiecewiseLinear", input)
        if input.shape[-1:] != (self.in_features,):
            raise ShapeError(f"PiecewiseLinear: expected (..., {self.in_features}), got {input.shape}")
        width = 2 * self.bound / self.bins
        starts = arange(self.bins, dtype=input.dtype, device=input.device) * width - self.bound
        parts = (input.unsqueeze(-1) - starts).clamp(0, width) - (-starts).clamp(0, width)
        return cat([input, (parts * self.weight.unsqueeze(-1)).flatten(-2)], -1)


class FeatureNorm(nn.Module):
    """Centres features, and scales them so that an example's length is about 1, whichever encoder made them.

    `y = (x - mean) / sqrt(variance)` on `(N, num_features)`. `variance` is one number, the sum over the
    features. Both are of all the examples that it has seen in training mode, and not of the present batch,
    so any batch size will do. It has no parameters.

    The last `other_inputs` features are a table's other columns, which are standardised already. They are
    only divided by 4, so that one of them does not outweigh a whole text.
    """

    def __init__(self, num_features: int, other_inputs: int = 0) -> None:
        super().__init__()
        self.other_inputs = as_int("FeatureNorm", "other_inputs", other_inputs, 0)
        self.num_features = as_int("FeatureNorm", "num_features", num_features, other_inputs + 1)
        self.register_buffer("mean", zeros(num_features - other_inputs))
        self.register_buffer("variance", zeros(()))
        self.register_buffer("count", zeros(()))

    def forward(self, input: Tensor) -> Tensor:
        expect_floats("FeatureNorm", input)
        if input.shape[1:] != (self.num_features,):
            raise ShapeError(f"FeatureNorm: expected (N, {self.num_features}), got {input.shape}")
        own = input[:, : len(self.mean)]
        if self.training:
            self._add(own.detach().float())
        least = 1e-6 * self.mean.square().sum()  # a smaller variance is that of rounding
        own = (own - self.mean) * where(self.variance > least, self.variance, 1.0).rsqrt()
        return cat([own, input[:, len(self.mean) :].to(own.dtype) / 4], 1) if self.other_inputs else own

    def _add(self, rows: Tensor) -> None:
        """Welford's update, for a batch."""
        share, before = len(rows) / (self.count + len(rows)), rows - self.mean
        self.mean.add_(share * before.mean(0))
        self.variance.add_(share * ((before * (rows - self.mean)).sum(1).mean() - self.variance))
        self.count.add_(len(rows))


def _several(op: str, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if len(inputs) < 2:
        raise ArgumentError(f"{op}: it merges two or more inputs, but got {len(inputs)}")
    if len({each.ndim for each in inputs}) > 1:  # broadcasting would line the batch up with another dimension
        raise ShapeError(f"{op}: shapes {' and '.join(str(each.shape) for each in inputs)} differ in rank")
    return inputs


class Add(nn.Module):
    """Adds its inputs, element by element."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(operator.add, _several("Add", inputs))


class Subtract(nn.Module):
    """Takes its other inputs from the first, element by element."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(operator.sub, _several("Subtract", inputs))


class Multiply(nn.Module):
    """Multiplies its inputs, element by element."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(operator.mul, _several("Multiply", inputs))


class Concat(nn.Module):
    """Joins its inputs along `dim`: -1 for features, 1 for channels or time."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, *inputs: Tensor) -> Tensor:
        return cat(_several("Concat", inputs), self.dim)


class Mean(nn.Module):
    """Averages over a dimension: by default a sequence `(N, T, C)` becomes `(N, C)`."""

    def __init__(self, dim: int | Sequence[int] = 1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return input.mean(self.dim)


class Select(nn.Module):
    """Keeps one position of a dimension: by default the last step of a sequence `(N, T, C)`."""

    def __init__(self, dim: int = 1, index: int = -1) -> None:
        super().__init__()
        self.dim, self.index = dim, index

    def forward(self, input: Tensor) -> Tensor:
        return input.select(self.dim, self.index)


class Transpose(nn.Module):
    """Swaps two dimensions: by default a sequence `(N, T, C)` and a signal `(N, C, T)` become each other."""

    def __init__(self, dim0: int = 1, dim1: int = 2) -> None:
        super().__init__()
        self.dim0, self.dim1 = dim0, dim1

    def forward(self, input: Tensor) -> Tensor:
        return input.transpose(self.dim0, self.dim1)


class Reshape(nn.Module):
    """Gives each example a new `shape`, in which one size may be -1."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def forward(self, input: Tensor) -> Tensor:
        return input.reshape(len(input), *self.shape)
