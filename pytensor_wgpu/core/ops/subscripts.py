"""`x[key]` and `x[key] = value`, with PyTorch's rules."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from ...ir.dtypes import bool_, int64, uint8
from ...ir.layout import Shape
from ..dispatch import alias, is_tensor, owns_storage, wrap
from ..storage import after_write
from .checks import as_int, broadcast_shapes, expect_broadcastable
from .creation import tensor
from .indexing import in_range, nonzero, scattered, spread_along, take_along
from .views import sliced

if TYPE_CHECKING:
    from ..tensor import Tensor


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
    while sum(item is Ellipsis for item in items) > 1:
        if items.pop() is not Ellipsis:  # one at the end stands for no dimensions
            raise OutOfRangeError("index: a second ... may only stand at the end")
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
