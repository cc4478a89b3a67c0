"""Products of tensors that are a matrix product, or a few elementwise ones, after some reshaping."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, ShapeError
from ..dispatch import is_tensor
from .checks import as_int, as_ints, broadcast_shapes
from .derived import mv, shifted_product
from .joining import stack
from .matmul import bmm, outer
from .views import existing_dim

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["tensordot", "inner", "kron", "cross", "addmv", "addr", "addbmm"]


def _paired_dims(a: Tensor, b: Tensor, dims: Any) -> tuple[list[int], list[int]]:
    if is_tensor(dims):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, list | tuple):
        count = as_int("tensordot", "dims", dims, minimum=0)
        if count > min(a.ndim, b.ndim):
            raise ShapeError(f"tensordot: shapes {a.shape} and {b.shape} do not have {count} dimensions each")
        return list(range(a.ndim - count, a.ndim)), list(range(count))
    if len(dims) != 2:
        raise ArgumentError(f"tensordot: dims must be a count, or two lists of dimensions, got {dims}")
    left, right = (
        [existing_dim("tensordot", x, d) for d in as_ints("tensordot", [each], "each dim")]
        for x, each in zip((a, b), dims, strict=True)
    )
    if not len(left) == len(right) == len(set(left)) == len(set(right)):
        raise ArgumentError(f"tensordot: dims {dims} do not pair up")
    return left, right


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums products over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
    left, right = _paired_dims(a, b, dims)
    summed = broadcast_shapes(
        "tensordot", [tuple(a.shape[d] for d in left), tuple(b.shape[d] for d in right)], [a.shape, b.shape]
    )
    a = a.permute([*(d for d in range(a.ndim) if d not in left), *left])
    b = b.permute([*(d for d in range(b.ndim) if d not in right), *right])
    rows, columns = (x.shape[: x.ndim - len(summed)] for x in (a, b))
    a, b = (
        x.expand(*kept, *summed).reshape(math.prod(kept), math.prod(summed))
        for x, kept in ((a, rows), (b, columns))
    )
    return (a @ b.T).view((*rows, *columns))


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sums products over the last dimensions of `input` and `other`."""
    if not (input.ndim and other.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"inner: shapes {input.shape} and {other.shape} differ in their last dimension")
    return tensordot(input, other, ([-1], [-1]))


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `x * other` for each element `x` of `input`."""
    rank = max(input.ndim, other.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (input, other))
    spread = input.reshape([n for size in left for n in (size, 1)])
    blocks = spread * other.reshape([n for size in right for n in (1, size)])
    return blocks.view([m * n for m, n in zip(left, right, strict=True)])


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of `input` and `other` along `dim`, by default the first of size 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else 0
    dim = existing_dim("cross", input, dim)
    if input.ndim != other.ndim or (input.shape[dim], other.shape[dim]) != (3, 3):
        raise ShapeError(f"cross: shapes {input.shape} and {other.shape} must both have 3 along dim {dim}")
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], dim)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mat @ vec`."""
    return shifted_product("addmv", input, mv(mat, vec), beta, alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return shifted_product("addr", input, outer(vec1, vec2), beta, alpha)


def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2).sum(0)`."""
    products = bmm(batch1, batch2)
    return shifted_product("addbmm", input, products.sum(0).to(products.dtype), beta, alpha)


class Methods:
    inner = inner
    kron = kron
    cross = cross
    addmv = addmv
    addr = addr
    addbmm = addbmm
