"""Matrix products. Operands are read in place, whatever their strides."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ...errors import DTypeError, ShapeError
from ...ir.dtypes import DType, bool_
from ..dispatch import emit, expect_tensors
from ..precision import activation_dtype
from ..tape import track
from .checks import broadcast_shapes
from .pointwise import mixed_floats, promote

if TYPE_CHECKING:
    from ..tensor import Tensor


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`(..., M, K) @ (..., K, N)`. Batch dimensions broadcast; a vector counts as one row or column."""
    return product(input, other)


def product(input: Tensor, other: Tensor, dtype: DType | None = None) -> Tensor:
    """`matmul`, with a choice of the result's dtype."""
    expect_tensors("matmul", input, other)
    shapes = f"shapes {input.shape} and {other.shape}"
    if not input.ndim or not other.ndim:
        raise ShapeError(f"matmul: {shapes} must each have at least one dimension; use * to scale")
    if bool_ in (input.dtype, other.dtype) or input.dtype.is_floating_point != other.dtype.is_floating_point:
        raise DTypeError(
            f"matmul: {input.dtype} and {other.dtype} ({shapes}) cannot be multiplied; use .float()"
        )
    (a, b), widest = (
        mixed_floats("matmul", input, other)
        if input.is_floating_point()
        else promote("matmul", [input, other])
    )
    dtype = dtype or activation_dtype(widest)
    a, b = a if a.ndim > 1 else a.unsqueeze(0), b if b.ndim > 1 else b.unsqueeze(1)
    if a.shape[-1] != b.shape[-2]:
        raise ShapeError(
            f"matmul: {shapes} cannot be multiplied: {a.shape[-1]} columns against {b.shape[-2]} rows"
        )
    if a.ndim > 2 and b.ndim == 2:  # one tall product, so that the gradient of b needs no sum over the batch
        out = _product(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b, dtype).view(
            *a.shape[:-1], b.shape[-1]
        )
    elif a.shape[:-2] == b.shape[:-2]:
        out = _product(a, b, dtype)
    else:
        batch = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]], shown=[input.shape, other.shape])
        out = _product(a.expand(*batch, -1, -1), b.expand(*batch, -1, -1), dtype)
    if input.ndim == 1:
        out = out.squeeze(-2)
    return out.squeeze(-1) if other.ndim == 1 else out


def _product(a: Tensor, b: Tensor, dtype: DType, transposed: bool = False) -> Tensor:
    """Matrices with equal batch dimensions. `transposed` gives the same product, stored column by column."""
    if transposed:
        return _product(b.mT, a.mT, dtype).mT
    shape = (*a.shape[:-1], b.shape[-1])
    out = emit("matmul", [a, b], shape, dtype) if a.shape[-1] else a.new_zeros(shape, dtype=dtype)
    # A gradient is stored as its operand is, so that the one for `x @ weight.T` needs no copy.
    a_by_columns, b_by_columns = (x.stride(-2) == 1 and x.stride(-1) != 1 for x in (a, b))
    a_dtype, b_dtype = a.dtype, b.dtype
    return track(
        "matmul",
        out,
        (a, lambda g, b: _product(g, b.mT, a_dtype, a_by_columns), b),
        (b, lambda g, a: _product(a.mT, g, b_dtype, b_by_columns), a),
    )


def _expect_rank(op: str, rank: int, input: Tensor, other: Tensor) -> None:
    expect_tensors(op, input, other)
    if not input.ndim == other.ndim == rank:
        raise ShapeError(f"{op}: shapes {input.shape} and {other.shape} must each have {rank} dimension(s)")


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _expect_rank("mm", 2, input, mat2)
    return matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _expect_rank("bmm", 3, input, mat2)
    if len(input) != len(mat2):
        raise ShapeError(
            f"bmm: shapes {input.shape} and {mat2.shape} differ in batch size; matmul broadcasts"
        )
    return matmul(input, mat2)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    _expect_rank("dot", 1, input, tensor)
    return matmul(input, tensor)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _expect_rank("outer", 1, input, vec2)
    return input.unsqueeze(1) * vec2
