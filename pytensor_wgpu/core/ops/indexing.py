"""Reading and writing elements by position: gather, scatter and `x[...]`, with PyTorch's rules."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from ...ir.dtypes import bool_, int64, uint8
from ...ir.layout import Shape
from ..dispatch import alias, composed_form, emit, expect_tensors, is_tensor, owns_storage, wrap
from ..storage import after_write
from ..tape import track
from .checks import as_dim, as_int, broadcast_shapes, expect_broadcastable, expect_choice, expect_integers
from .creation import tensor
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


def _normalised(input: Tensor, item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        start, stop, step = (
            x if x is None else as_int("index", "a slice's bound", x)
            for x in (item.start, item.stop, item.step)
        )
        if step is not None and step <= 0:
            raise ArgumentError(f"index: a slice's step must be positive, got {step}; use flip to reverse")
        return slice(start, stop, step)
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = tensor(item, device=input.device)
        item = item if item.numel() or item.dtype is bool_ else item.to(int64)
    if is_tensor(item) and not item.dtype.is_floating_point:
        return item.to(input.device, bool_ if item.dtype is uint8 else None)  # bytes are a mask
    if isinstance(item, int | np.integer):
        return int(item)
    found = f"a tensor of {item.dtype}" if is_tensor(item) else repr(item)
    raise DTypeError(
        f"index: expected integers, slices, None, ... or an integer or boolean tensor, got {found}"
    )


def _dims_taken(item: Any) -> int:
    if is_tensor(item):
        return item.ndim if item.dtype is bool_ else 1
    return int(isinstance(item, int | slice))


def is_one_for_each_dim(key: Any) -> bool:
    """PyTorch reads a short list as a tuple, unless it holds only numbers."""
    if isinstance(key, list) and len(key) < 32:
        return not all(isinstance(item, int | float | np.generic) for item in key)
    return isinstance(key, tuple)


def _parse(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic part of a key gives, and the tensor indices by their dimension in it."""
    items = [_normalised(input, item) for item in (key if is_one_for_each_dim(key) else [key])]
    spare = input.ndim - sum(map(_dims_taken, items))
    if spare < 0:
        raise OutOfRangeError(f"index: too many indices for shape {input.shape}")
    if sum(item is Ellipsis for item in items) > 1:
        raise OutOfRangeError("index: only one ... is allowed")
    basic: list[int | slice | None] = []
    indices: dict[int, Tensor] = {}
    for item in items:
        if item is Ellipsis:
            basic += [slice(None)] * spare
        elif is_tensor(item):
            indices[sum(not isinstance(each, int) for each in basic)] = item
            basic += [slice(None)] * _dims_taken(item) if _dims_taken(item) else [None]
        else:
            basic.append(item)
    view = sliced(input, basic)
    for dim, index in indices.items():
        if index.dtype is bool_ and index.shape != view.shape[dim : dim + index.ndim]:
            raise OutOfRangeError(f"index: a mask of shape {index.shape} does not fit shape {input.shape}")
    return view, indices


class _Selection(NamedTuple):
    """Tensor indices reduced to one vector of positions along one dimension."""

    arranged: Tensor  # a view with the indexed dimensions side by side, starting at `dim`
    merged: Tensor  # the same with those dimensions as one
    dim: int
    positions: Tensor
    shape: Shape  # of the result


def _select(view: Tensor, given: dict[int, Tensor]) -> _Selection:
    indices: dict[int, Tensor] = {}
    for dim, index in given.items():
        if index.dtype is bool_:
            indices.update(enumerate(nonzero(index if index.ndim else index.view(1), as_tuple=True), dim))
        else:
            indices[dim] = index
    try:
        index_shape = broadcast_shapes("index", [index.shape for index in indices.values()])
    except ShapeError as error:
        raise OutOfRangeError(*error.args) from None
    flat = None
    for dim, index in indices.items():
        checked = in_range("index", index, view.shape[dim], wrap=True)
        flat = checked if flat is None else flat * view.shape[dim] + checked
    assert flat is not None
    dims = list(indices)
    # Indices that stand apart go to the front. One of shape () counts as an integer, and leaves no dimension.
    places = [dim - n for n, dim in enumerate(dims) if indices[dim].ndim or not index_shape]
    first = places[0] if places[0] == places[-1] else 0
    last = first + len(dims) - 1
    arranged = view.movedim(dims, list(range(first, last + 1)))
    shape = (*arranged.shape[:first], *index_shape, *arranged.shape[last + 1 :])
    return _Selection(
        arranged, arranged.flatten(first, last), first, flat.reshape(math.prod(index_shape)), shape
    )


def getitem(input: Tensor, key: Any) -> Tensor:
    view, indices = _parse(input, key)
    if not indices:
        return view
    selection = _select(view, indices)
    taken = take_along(selection.merged, selection.dim, selection.positions).view(selection.shape)
    if any(index.ndim or index.dtype is bool_ for index in indices.values()):
        return taken
    return _as_view(taken, view, indices, selection)


def _as_view(taken: Tensor, view: Tensor, indices: dict[int, Tensor], selection: _Selection) -> Tensor:
    """Indices of shape () give a view in PyTorch, as in `counts[i][j] += 1`.

    A view would need them read back. So this is a copy, and each write to it is passed on to its source.
    """
    true_layout = view._layout
    for dim in reversed(indices):
        true_layout = true_layout.replaced(dim, (), ())
    lanes = 1 if true_layout.is_contiguous else 2  # then `contiguous` copies it, as it would the view
    if lanes == 2:
        taken = taken.unsqueeze(-1).expand(*taken.shape, 2).clone()[..., 0]
    arranged, _, first, positions, _ = selection
    last, source, version = first + len(indices) - 1, alias(arranged), view._storage.version
    # Weakly, since the source's history may come to hold the copy.
    source_base = None if arranged._base is None else weakref.ref(arranged._base)

    def pass_on(written: Tensor) -> None:
        nonlocal version
        if source._storage.version != version:
            raise ArgumentError(
                "index: this part of a tensor was taken with a tensor for an index, and the whole has "
                "changed since; index with int(i), or clone() the part"
            )
        target, base = alias(source), source_base() if source_base else None
        target._base = base if base is not None and base._storage is source._storage else None
        copy = written if written._base is None else written._base
        values = (copy if owns_storage(copy) else wrap(copy._storage)).view(-1, lanes)[:, 0]
        merged = target.flatten(first, last)
        places = spread_along(merged, first, positions)
        changed = scattered(merged, first, places, values.reshape(places.shape), accumulate=False)
        target.copy_(changed.view(target.shape))
        version = source._storage.version

    if taken.numel():
        after_write[taken._storage] = pass_on
    return taken


def setitem(input: Tensor, key: Any, value: Any) -> None:
    view, indices = _parse(input, key)
    if not indices and isinstance(value, int | float):
        view.fill_(value)
        return
    source = (
        value.to(view.device, view.dtype)
        if is_tensor(value)
        else tensor(value, dtype=view.dtype, device=view.device)
    )
    if not indices:
        is_same = source._storage is view._storage and source._layout == view._layout  # as after `x[i] += y`
        if not (is_same and source._base is view._base):
            view.copy_(_fitted(source, view.shape))
        return
    (dim, mask), *others = indices.items()
    if mask.dtype is bool_ and not others and source.numel() == 1:  # no read-back, so it can be compiled
        view.masked_fill_(mask.view(*mask.shape, *[1] * (view.ndim - dim - mask.ndim)), source.view(()))
        return
    arranged, merged, dim, positions, shape = _select(view, indices)
    places = spread_along(merged, dim, positions)
    changed = scattered(merged, dim, places, _fitted(source, shape).reshape(places.shape), accumulate=False)
    arranged.copy_(changed.view(arranged.shape))


def _fitted(source: Tensor, shape: Shape) -> Tensor:
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source.squeeze(0)
    expect_broadcastable("index assignment", "a value", source.shape, shape)
    return source.expand(shape)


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
