"""Helpers for distributions, the library's and your own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..core import Tensor
from ..core.modes import enable_grad, is_autocast_enabled
from ..core.ops.creation import as_tensor
from ..core.ops.joining import cat
from ..core.ops.pointwise import widened
from ..core.ops.views import broadcast_tensors
from ..errors import DTypeError, ShapeError
from ..ir.dtypes import finfo, get_default_dtype

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

T = TypeVar("T")


class NoFormulaError(DTypeError, NotImplementedError):
    """A distribution or a transform lacks what was asked of it."""


def no_formula(owner: object, name: str) -> NoFormulaError:
    return NoFormulaError(f"{type(owner).__name__} has no formula for {name}")


class lazy_property(Generic[T]):
    """A property that is computed at its first use, with autograd on, and is then a plain attribute."""

    def __init__(self, wrapped: Callable[[Any], T]) -> None:
        self.wrapped, self.name, self.__doc__ = wrapped, wrapped.__name__, wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = self.wrapped(instance)
        setattr(instance, self.name, value)
        return value


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the device and the floating point dtype of the tensors."""
    tensors = [each for each in values if isinstance(each, Tensor)]
    floats = [each.dtype for each in tensors if each.is_floating_point()]
    dtype, device = floats[0] if floats else get_default_dtype(), tensors[0].device if tensors else None
    made = [each if isinstance(each, Tensor) else as_tensor(each, dtype, device) for each in values]
    return broadcast_tensors(*made)


def as_floats(*values: Tensor | float) -> tuple[Tensor, ...]:
    """`broadcast_all` for parameters. Under autocast, halves become float32, as in a loss."""
    found = [x if x.is_floating_point() else x.to(get_default_dtype()) for x in broadcast_all(*values)]
    return tuple([widened(each) for each in found] if is_autocast_enabled() else found)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps `probs` a rounding error away from 0 and 1, so that their logarithms are finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid if `is_binary`, and otherwise the softmax over the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log odds if `is_binary`, and otherwise the logarithm, of the clamped `probs`."""
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


def sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """Sums away the last `dim` dimensions."""
    return value.sum(tuple(range(-dim, 0))) if dim else value


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements of `mat.tril(diag)`, row by row."""
    return cat([mat[..., row, : max(row + diag + 1, 0)] for row in range(mat.shape[-2])], -1)


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, for a `diag` of 0 or less."""
    longest = math.isqrt(2 * vec.shape[-1])
    if diag > 0 or longest * (longest + 1) != 2 * vec.shape[-1]:
        raise ShapeError(f"vec_to_tril_matrix: {vec.shape[-1]} numbers fill no triangle with diag={diag}")
    size = longest - diag
    rows = vec.split([max(row + diag + 1, 0) for row in range(size)], -1)
    padded = [each for row in rows for each in (row, row.new_zeros((*row.shape[:-1], size - row.shape[-1])))]
    return cat(padded, -1).unflatten(-1, (size, size))
