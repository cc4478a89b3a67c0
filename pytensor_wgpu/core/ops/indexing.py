"""Reading and writing elements by position: gather, scatter and their relatives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...errors import DTypeError, OutOfRangeError, ShapeError
from ...ir.dtypes import bool_
from ..dispatch import alias, composed_form, emit, expect_tensors, is_tensor
from ..tape import track
from .checks import as_dim, expect_choice, expect_integers
from .mutation import in_place
from .pointwise import Operand, as_indices, promote, require
from .views import expanded, sliced

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["gather", "scatter", "scatter_add", "index_select", "index_add", "nonzero"]


def in_range(op: str, index: Tensor, size: int, wrap: bool = False) -> Tensor:
    """`index`, certain to lie in [0, size). With `wrap`, negative ones count from the end."""
    index = as_indices(op, "the index", index)
    if not size and index.numel():
        raise OutOfRangeError(f"{op}: a dimension of size 0 cannot be indexed")
    distinct = alias(index, index._layout.unexpanded())  # broadcast indices are checked, and sorted, once
    checked = emit(
        "in_range", [distinct], distinct._layout.shape, index.dtype, name=op, size=int(size), wrap=wrap
    )
    return expanded(checked, index._layout.shape)


@composed_form("in_range")
def _in_range(index: Tensor, *, name: str, size: int, wrap: bool) -> Tensor:
    message = f"{name}: index {{}} is out of range for size {size}"
    checked = require((index >= (-size if wrap else 0)) & (index < size), index, message, is_index=True)
    return checked.where(checked >= 0, checked + size) if wrap else checked


def gathered(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather` for an index that is in range, and has the input's shape but for `dim`."""
    shape = input.shape
    out = emit("gather", [input, index], index._layout.shape, input.dtype, dim=dim)
    return track(
        "gather",
        out,
        (input, lambda g, index: scattered(g.new_zeros(()).expand(shape), dim, index, g), index),
    )


def scattered(input: Tensor, dim: int, index: Tensor, source: Tensor, accumulate: bool = True) -> Tensor:
    """The transpose of `gathered`. Of several writes to one place, the last stays."""
    out = emit(
        "scatter", [input, index, source], input._layout.shape, input.dtype, dim=dim, accumulate=accumulate
    )
    by_input = (
        (input, lambda g: g) if accumulate else (input, lambda g, index: _cleared(g, dim, index), index)
    )
    return track("scatter", out, by_input, (source, lambda g, index: gathered(g, dim, index), index))


def _cleared(gradient: Tensor, dim: int, index: Tensor) -> Tensor:
    return scattered(gradient, dim, index, gradient.new_zeros(()).expand(index.shape), accumulate=False)


def spread_along(input: Tensor, dim: int, positions: Tensor) -> Tensor:
    """A vector of positions as an index for whole slices of `input`."""
    shape = (*input.shape[:dim], len(positions), *input.shape[dim + 1 :])
    return positions.view(len(positions), *[1] * (input.ndim - dim - 1)).expand(shape)


def take_along(input: Tensor, dim: int, positions: Tensor) -> Tensor:
    """`index_select` for positions that are in range."""
    return gathered(input, dim, spread_along(input, dim, positions))


def _reach(op: str, input: Tensor, dim: int, index: Tensor) -> list[slice]:
    """The part of `input` that an index reaches: it may be smaller in the other dimensions."""
    expect_integers(op, "the index", index)
    if index.ndim != input.ndim or any(n > input.shape[d] for d, n in enumerate(index.shape) if d != dim):
        raise ShapeError(
            f"{op}: an index of shape {index.shape} does not fit shape {input.shape} along dim {dim}"
        )
    return [slice(input.shape[d] if d == dim else n) for d, n in enumerate(index.shape)]


def _part(input: Tensor, reach: list[slice]) -> Tensor:
    return input if input.shape == tuple(each.stop for each in reach) else sliced(input, reach)


def _with_a_dim(tensor: Tensor) -> Tensor:
    """To gather and scatter, shape () is a vector of one element."""
    return tensor if tensor.ndim else tensor.view(1)


def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Picks along `dim` at `index`. For dim 1, `out[i, j] = input[i, index[i, j]]`.

    Its gradient is dense, even with `sparse_grad`.
    """
    dim = as_dim("gather", input, dim)
    if not (input.ndim and index.ndim):
        return gather(_with_a_dim(input), dim, _with_a_dim(index)).view(index.shape)
    if index.ndim != input.ndim and not index.numel():
        return input.flatten()[:0].clone().view(index.shape)
    part = _part(input, _reach("gather", input, dim, index))
    return gathered(part, dim, in_range("gather", index, input.shape[dim]))


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, src: Operand, accumulate: bool) -> Tensor:
    dim = as_dim(op, input, dim)
    if not input.ndim:
        return _scatter(op, input.view(1), 0, index, src, accumulate).view(())
    if index.ndim != input.ndim and not index.numel():
        return input.clone()
    index = _with_a_dim(index)
    reach = _reach(op, input, dim, index)
    source = _with_a_dim(src) if is_tensor(src) else input.new_full((), src).expand(index.shape)  # type: ignore[arg-type]
    if source.ndim != index.ndim or any(n > size for n, size in zip(index.shape, source.shape, strict=True)):
        raise ShapeError(
            f"{op}: an index of shape {index.shape} does not fit a source of shape {source.shape}"
        )
    if source.dtype.is_floating_point != input.dtype.is_floating_point or (
        source.dtype is bool_ and input.dtype is not bool_
    ):
        raise DTypeError(f"{op}: a source of {source.dtype} does not fit a tensor of {input.dtype}")
    (input, source), _ = promote(op, [input, _part(source, [slice(n) for n in index.shape])])
    part = _part(input, reach)
    changed = scattered(part, dim, in_range(op, index, input.shape[dim]), source, accumulate)
    if part is input:
        return changed
    out = input.clone()
    sliced(out, reach).copy_(changed)
    return out


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float = 0,
    reduce: str | None = None,
) -> Tensor:
    """A copy with `src`, or the number `value`, written along `dim` at `index`. The last write stays.

    For dim 1, `out[i, index[i, j]] = src[i, j]`. `reduce` may "add" or "multiply" instead.
    """
    src = value if src is None else src
    if reduce is None or reduce == "add":
        return _scatter("scatter", input, dim, index, src, accumulate=reduce == "add")
    expect_choice("scatter", "reduce", reduce, (None, "add", "multiply"))
    factors = src if is_tensor(src) else input.new_full(index.shape, src)  # type: ignore[arg-type]
    return input.scatter_reduce(dim, index, factors, "prod")


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added along `dim` at `index`. Unlike PyTorch's on a GPU, it is deterministic."""
    return _scatter("scatter_add", input, dim, index, src, accumulate=True)


def _vector(op: str, input: Tensor, dim: int, index: Tensor) -> Tensor:
    expect_tensors(op, index)
    if index.ndim > 1 or not input.ndim:
        raise ShapeError(
            f"{op}: expected a vector of indices into shape {input.shape}, got shape {index.shape}"
        )
    return in_range(op, index.reshape(index.numel()), input.shape[dim])


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    dim = as_dim("index_select", input, dim)
    if not input.ndim and index.numel() == 1:
        return gather(input, 0, index.reshape(()))
    return take_along(input, dim, _vector("index_select", input, dim, index))


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """A copy with `alpha * source` added to the slices at `index` along `dim`."""
    dim = as_dim("index_add", input, dim)
    places = spread_along(input, dim, _vector("index_add", input, dim, index))
    expect_tensors("index_add", source)
    if source.shape != places.shape:
        raise ShapeError(f"index_add: expected a source of shape {places.shape}, got {source.shape}")
    return _scatter(
        "index_add", input, dim, places, source if alpha == 1 else source * alpha, accumulate=True
    )


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the nonzero elements: a row for each, or with `as_tuple` a vector for each dimension.

    Their count is read back, since it decides the shape.
    """
    expect_tensors("nonzero", input)
    input = _with_a_dim(input) if as_tuple else input
    mask = input.bool().flatten()
    flat = mask.argsort(descending=True)[: int(mask.sum())]
    indices = flat.new_zeros(len(flat), input.ndim)
    if len(flat):
        for dim in reversed(range(input.ndim)):
            indices[:, dim] = flat % input.shape[dim]
            flat = flat // input.shape[dim]
    return indices.unbind(1) if as_tuple else indices


class Methods:
    gather = gather
    scatter = scatter
    scatter_add = scatter_add
    index_select = index_select
    index_add = index_add
    nonzero = nonzero

    scatter_ = in_place(scatter)
    scatter_add_ = in_place(scatter_add)
    index_add_ = in_place(index_add)
