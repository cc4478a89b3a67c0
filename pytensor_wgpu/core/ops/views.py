"""Ops that show the same storage in another layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, OutOfRangeError, ShapeError
from ...ir.dtypes import DType
from ...ir.layout import Layout, Shape, dense
from ..dispatch import alias, composed_form, emit, expect_tensors, packed, write
from ..modes import is_grad_enabled
from ..storage import after_write
from ..tape import track
from .checks import Dims, as_dim, as_dims, as_dtype, as_int, as_ints, broadcast_shapes, expect_broadcastable
from .formats import MemoryFormat, in_format

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "clone", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t",
    "movedim", "broadcast_tensors", "narrow", "select", "diagonal", "broadcast_to",
]  # fmt: skip


def linked_view(input: Tensor, layout: Layout) -> Tensor:
    """A view that knows its base, so that a write through either reaches the other's gradient."""
    view = alias(input, layout)
    if is_grad_enabled():
        base = view._base = input if input._base is None else input._base
        view._base_source = base._source
    return view


def _view(name: str, input: Tensor, layout: Layout, derivative: Callable[[Tensor], Tensor]) -> Tensor:
    if not is_grad_enabled():
        return alias(input, layout)
    return track(name, linked_view(input, layout), (input, derivative))


# A loop takes the same views in every step.
_remembered = lru_cache(maxsize=4096)
_reshaped, _expanded = _remembered(Layout.reshaped), _remembered(Layout.expanded)


@_remembered
def _permuted(layout: Layout, order: tuple[int, ...]) -> tuple[Layout, tuple[int, ...]]:
    """Also gives the order that undoes it."""
    return layout.permuted(order), tuple(sorted(range(len(order)), key=order.__getitem__))


@_remembered
def _swapped(rank: int, a: int, b: int) -> tuple[int, ...]:
    return tuple(b if d == a else a if d == b else d for d in range(rank))


def sum_to(gradient: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting from `shape`."""
    sizes = gradient._layout.shape
    padded = (1,) * (len(sizes) - len(shape)) + tuple(shape)
    dims = [dim for dim, n in enumerate(padded) if n != sizes[dim]]
    return reshaped(gradient.sum(dims, keepdim=True) if dims else gradient, tuple(shape))


def spread(gradient: Tensor, layout: Layout, shape: Shape) -> Tensor:
    """The gradient of a dense tensor of `shape`, given that of its view `layout`."""
    distinct = layout.unexpanded()
    whole = gradient.new_zeros(shape)
    write(alias(whole, distinct), sum_to(gradient, distinct.shape))
    return track("spread", whole, (gradient, lambda g: picked(g, layout)))


def picked(whole: Tensor, layout: Layout) -> Tensor:
    """The view `layout` of a dense tensor: the transpose of `spread`."""
    shape = whole._layout.shape
    return track("view", alias(packed(whole), layout), (whole, lambda g: spread(g, layout, shape)))


def _restrided(name: str, input: Tensor, change: Callable[[Layout], Layout]) -> Tensor:
    shape = input._layout.shape
    return _view(name, input, change(input._layout), lambda g: spread(g, change(dense(shape)), shape))


def clone(input: Tensor) -> Tensor:
    """A copy that gradients pass through. Unlike PyTorch's, it is always contiguous."""
    expect_tensors("clone", input)
    return track("clone", emit("copy", [input], input._layout.shape, input.dtype), (input, lambda g: g))


def barrier(input: Tensor) -> Tensor:
    """The same values. Work that repeats earlier work on them is done again, so that its memory can go."""
    return track("barrier", emit("barrier", [input], input._layout.shape, input.dtype), (input, lambda g: g))


composed_form("barrier")(clone)


def contiguous(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    if memory_format is not None:
        return in_format("contiguous", input, memory_format)
    return input if input._layout.is_contiguous else clone(input)


def _resolve(op: str, input: Tensor, sizes: Sequence[Any]) -> Shape:
    expect_tensors(op, input)
    asked = shape = as_ints(op, sizes)
    count = math.prod(input._layout.shape)
    if asked.count(-1) == 1 and (known := -math.prod(asked)) > 0:
        shape = tuple([count // known if n == -1 else n for n in asked])
    if (shape and min(shape) < 0) or math.prod(shape) != count:
        raise ShapeError(f"{op}: shape {input.shape} ({count} elements) cannot become shape {asked}")
    return shape


def view(input: Tensor, *sizes: Any, dtype: DType | None = None) -> Tensor:
    if dtype is not None or (sizes and type(sizes[0]) is DType):
        as_dtype("view", sizes[0] if dtype is None else dtype, input.dtype)
        return input._viewed_as(*sizes, *[dtype] * (dtype is not None))
    shape = _resolve("view", input, sizes)
    if _reshaped(input._layout, shape) is None:
        raise ShapeError(
            f"view: shape {input.shape} with strides {input.stride()} needs a copy to become {shape}; "
            "use reshape"
        )
    return reshaped(input, shape)


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in `sizes` or `shape`, where one size may be -1. A view if possible, else a copy."""
    return reshaped(input, _resolve("reshape", input, sizes if shape is None else [shape]))


def reshaped(input: Tensor, shape: Shape) -> Tensor:
    """`reshape` to a shape that is known to fit."""
    old, layout = input._layout.shape, _reshaped(input._layout, shape)
    if layout is None:
        input, layout = clone(input), dense(shape)
    return _view("view", input, layout, lambda g: reshaped(g, old))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim` into one. A view if possible, else a copy."""
    start, end = as_dim("flatten", input, start_dim), as_dim("flatten", input, end_dim) + 1
    if start >= end:
        raise ArgumentError(
            f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in shape {input.shape}"
        )
    shape = input._layout.shape
    return reshaped(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with `dim` split into `sizes`, one of which may be -1."""
    dim, sizes = existing_dim("unflatten", input, dim), as_ints("unflatten", [sizes])
    shape = input._layout.shape
    return view(input, _resolve("unflatten", input, [*shape[:dim], *sizes, *shape[dim + 1 :]]))


def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without the dimensions of size 1: all of them, or those among `dim`."""
    dims = as_dims("squeeze", input, dim, empty_is_all=False)
    return reshaped(input, tuple([n for d, n in enumerate(input._layout.shape) if n != 1 or d not in dims]))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1 at `dim`."""
    dim = as_dim("unsqueeze", input, dim, extra=1)
    shape = input._layout.shape
    return reshaped(input, (*shape[:dim], 1, *shape[dim:]))


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A view with the dimensions in a new `order`, which may also be given as `dims`."""
    asked = as_ints("permute", order if dims is None else [dims], "each dim")
    found = [as_dim("permute", input, dim) for dim in asked]
    if sorted(found) != list(range(input.ndim)):
        raise ShapeError(f"permute: dims {asked} are not an order of the dimensions of shape {input.shape}")
    return _in_order(input, tuple(found))


def _in_order(input: Tensor, order: tuple[int, ...]) -> Tensor:
    layout, inverse = _permuted(input._layout, order)
    return _view("permute", input, layout, lambda g: _in_order(g, inverse))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with `dim0` and `dim1` swapped."""
    a, b = as_dim("transpose", input, dim0), as_dim("transpose", input, dim1)
    return _in_order(input, _swapped(len(input._layout.shape), a, b))


def transposed(matrices: Tensor) -> Tensor:
    """With its last two dimensions swapped."""
    rank = len(matrices._layout.shape)
    return _in_order(matrices, _swapped(rank, rank - 2, rank - 1))


def t(input: Tensor) -> Tensor:
    """A matrix's transpose, as a view. A vector or a number stays as it is."""
    expect_tensors("t", input)
    if (rank := len(input._layout.shape)) > 2:
        raise ShapeError(f"t: shape {input.shape} has more than 2 dimensions; use transpose or permute")
    return _in_order(input, (1, 0) if rank == 2 else (0,) * rank)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the dimensions at `source` moved to `destination`. The others keep their order."""
    if type(source) is int and type(destination) is int:  # the usual case, which needs no pairing up
        old, new = as_dim("movedim", input, source), as_dim("movedim", input, destination)
        order = [d for d in range(input.ndim) if d != old]
        return _in_order(input, (*order[:new], old, *order[new:]) if input.ndim else ())
    sources, places = (
        [as_dim("movedim", input, d) for d in as_ints("movedim", [x])] for x in (source, destination)
    )
    if not len(sources) == len(places) == len(set(sources)) == len(set(places)):
        raise ArgumentError(f"movedim: source {source} and destination {destination} do not pair up")
    moved = dict(zip(places, sources, strict=True))
    rest = (d for d in range(input.ndim) if d not in sources)
    return permute(input, [moved[d] if d in moved else next(rest) for d in range(input.ndim)])


def expand(input: Tensor, *sizes: Any) -> Tensor:
    """A view that repeats dimensions of size 1, and adds leading ones, to reach `sizes`. -1 keeps a size."""
    expect_tensors("expand", input)
    asked, old = as_ints("expand", sizes), input._layout.shape
    added = len(asked) - len(old)
    shape = tuple([old[d - added] if n == -1 and d >= added >= 0 else n for d, n in enumerate(asked)])
    if shape and min(shape) < 0:
        raise ShapeError(f"expand: shape {old} cannot become shape {asked}")
    expect_broadcastable("expand", "a tensor", old, shape)
    return expanded(input, shape)


def expanded(input: Tensor, shape: Shape) -> Tensor:
    """`expand` to a shape that is known to fit."""
    old = input._layout.shape
    return _view("expand", input, _expanded(input._layout, shape), lambda g: sum_to(g, old))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of `tensors`, all expanded to their common shape."""
    expect_tensors("broadcast_tensors", *tensors)
    shape = broadcast_shapes("broadcast_tensors", [each.shape for each in tensors] or [()])
    return tuple(expand(each, shape) for each in tensors)


def existing_dim(op: str, input: Tensor, dim: int) -> int:
    dim = as_dim(op, input, dim)
    if not input._layout.shape:
        raise ShapeError(f"{op}: a tensor of shape () has no dimensions")
    return dim


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` elements from `start` along `dim`."""
    dim = existing_dim("narrow", input, dim)
    size, length = input.shape[dim], as_int("narrow", "length", length, minimum=0)
    first = as_int("narrow", "start", start) + (size if start < 0 else 0)
    if first < 0 or first + length > size:
        raise OutOfRangeError(
            f"narrow: {length} elements from {start} do not fit dim {dim} of shape {input.shape}"
        )
    return _restrided("narrow", input, lambda layout: layout.narrowed(dim, first, length))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of the slice at `index` along `dim`, without that dimension."""
    return sliced(
        input, [*[slice(None)] * existing_dim("select", input, dim), as_int("select", "index", index)]
    )


def sliced(input: Tensor, items: Sequence[int | slice | None]) -> Tensor:
    """Basic indexing: integers, slices and None for the leading dimensions."""
    shape = input.shape

    def change(layout: Layout) -> Layout:
        dim = 0
        for item in items:
            if item is None:
                layout = layout.inserted(dim)
            elif isinstance(item, slice):
                steps = range(*item.indices(layout.shape[dim]))
                layout = layout.narrowed(dim, steps.start if steps else 0, len(steps), steps.step)
            elif -layout.shape[dim] <= item < layout.shape[dim]:
                layout = layout.replaced(dim, (), (), item % layout.shape[dim])
                continue
            else:
                raise OutOfRangeError(
                    f"index {item} is out of range for size {layout.shape[dim]} in shape {shape}"
                )
            dim += 1
        return layout

    return _restrided("slice", input, change)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonals over `dim1` and `dim2`, in the last dimension. A positive `offset` is above."""
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    matrices = sliced(
        matrices,
        [*[slice(None)] * (input.ndim - 2), slice(max(-offset, 0), None), slice(max(offset, 0), None)],
    )

    def change(layout: Layout) -> Layout:
        shape, strides, start = layout
        return Layout((*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])), start)

    return _restrided("diagonal", matrices, change)


def windows(input: Tensor, dim: int, size: int, step: int, dilation: int = 1) -> Tensor:
    """Sliding windows along `dim`, their taps in a new last dimension. They overlap: never write there."""
    length, stride = input.shape[dim], input._layout.strides[dim]
    shape, strides, offset = input._layout.narrowed(
        dim, 0, (length - dilation * (size - 1) - 1) // step + 1, step
    )
    result = alias(input, Layout((*shape, size), (*strides, stride * dilation), offset))
    return track("windows", result, (input, lambda g: overlap_add(g, dim, length, step, dilation)))


def overlap_add(parts: Tensor, dim: int, length: int, step: int, dilation: int) -> Tensor:
    """Sums windows back into place: the transpose of `windows`."""
    shape = (*parts.shape[:dim], length, *parts.shape[dim + 1 : -1])
    lie_side_by_side = dilation == 1 and step == parts.shape[-1] and step * parts.shape[dim] == length
    if lie_side_by_side:
        return reshape(movedim(parts, -1, dim + 1), shape)
    size = parts.shape[-1]
    out = emit("overlap_add", [parts], shape, parts.dtype, dim=dim, step=step, dilation=dilation)
    return track("overlap_add", out, (parts, lambda g: windows(g, dim, size, step, dilation)))


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Sliding windows: a view, or where they overlap a copy that cannot be written to."""
    dim = existing_dim("unfold", input, dimension)
    if (size := as_int("unfold", "size", size, minimum=1)) > input.shape[dim]:
        raise ShapeError(f"unfold: a window of {size} does not fit dim {dim} of shape {input.shape}")
    step, length = as_int("unfold", "step", step, minimum=1), input.shape[dim]
    slid = windows(input, dim, size, step)
    if step >= size or slid.shape[dim] == 1:
        return _view("unfold", input, slid._layout, lambda g: overlap_add(g, dim, length, step, 1))
    copy = movedim(clone(movedim(slid, -1, 0)), 0, -1)  # out of order, so that `contiguous` copies again
    after_write[copy._storage] = _refuse_write
    return copy


def _refuse_write(_: Tensor) -> None:
    raise ArgumentError("unfold: these windows overlap; clone() them before writing")


broadcast_to = expand


class Methods:
    clone = clone
    contiguous = contiguous
    view = view
    view_as = view_as
    reshape = reshape
    reshape_as = reshape_as
    flatten = flatten
    unflatten = unflatten
    squeeze = squeeze
    unsqueeze = unsqueeze
    permute = permute
    transpose = transpose
    t = t
    movedim = movedim
    expand = expand
    expand_as = expand_as
    broadcast_to = expand
    narrow = narrow
    select = select
    diagonal = diagonal
    unfold = unfold
