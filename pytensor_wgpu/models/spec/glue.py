"""Layers that exist for specs, where Python would have a line of code: merges and changes of shape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from ... import nn
from ...core import Tensor
from ...core.ops.joining import cat
from ...errors import ArgumentError, ShapeError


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
