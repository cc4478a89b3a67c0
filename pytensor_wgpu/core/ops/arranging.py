"""NumPy's ways to shape, join and split tensors, and tables of indices and combinations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ArgumentError, OutOfRangeError, ShapeError
from ...ir.dtypes import DType, int64
from ...ir.layout import Layout, Size
from ..dispatch import alias, expect_tensors, is_tensor
from ..recording import stop_recording
from ..storage import after_write
from ..tape import track
from . import checks
from .checks import as_dtype, as_int, as_ints, as_shape
from .creation import iota, tensor
from .indexing import index_add
from .joining import cat, diag, flip, listed, pad, stack
from .views import broadcast_tensors, existing_dim, linked_view, reshape, sliced, transpose

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "broadcast_shapes", "atleast_1d", "atleast_2d", "atleast_3d", "dstack", "column_stack", "tensor_split",
    "hsplit", "vsplit", "ravel", "flipud", "fliplr", "rot90", "diagflat", "block_diag", "cartesian_prod",
    "combinations", "tril_indices", "triu_indices", "as_strided", "vander", "meshgrid",
]  # fmt: skip

MAX_TABLE = 2**28  # the most indices in a table that is made in Python


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape to which tensors of these `shapes` broadcast."""
    found = [as_shape("broadcast_shapes", [each]) for each in shapes]
    return Size(checks.broadcast_shapes("broadcast_shapes", found or [()]))


def _each(op: str, tensors: Sequence[Any], change: Callable[[Tensor], Tensor]) -> Any:
    if len(tensors) == 1 and is_tensor(tensors[0]):
        return change(tensors[0])
    tensors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    expect_tensors(op, *tensors)
    return tuple(map(change, tensors))


def atleast_1d(*tensors: Any) -> Any:
    """Each of `tensors` with at least one dimension. For one tensor, it gives one."""
    return _each("atleast_1d", tensors, lambda x: x if x.ndim else x[None])


def atleast_2d(*tensors: Any) -> Any:
    """Each of `tensors` with at least two dimensions: a vector becomes a row."""
    return _each("atleast_2d", tensors, lambda x: x if x.ndim > 1 else x[(None,) * (2 - x.ndim)])


def atleast_3d(*tensors: Any) -> Any:
    """Each of `tensors` with at least three dimensions: `(N,)` becomes `(1, N, 1)`."""
    return _each("atleast_3d", tensors, lambda x: x if x.ndim > 2 else atleast_2d(x).unsqueeze(2))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins `tensors` along dimension 2, after `atleast_3d`."""
    return cat(atleast_3d(listed("dstack", tensors)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins `tensors` along dimension 1. A vector counts as one column."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in listed("column_stack", tensors)], 1)


def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`. `indices_or_sections` is where to cut, or the count of nearly equal parts."""
    dim = existing_dim("tensor_split", input, dim)
    cuts = indices_or_sections.tolist() if is_tensor(indices_or_sections) else indices_or_sections
    if not isinstance(cuts, list | tuple):
        count = as_int("tensor_split", "the count of sections", cuts, minimum=1)
        if count > MAX_TABLE:
            raise ArgumentError(f"tensor_split: {count} sections are too many")
        length, longer = divmod(input.shape[dim], count)
        cuts = [n * length + min(n, longer) for n in range(1, count)]
    edges = itertools.pairwise([None, *as_ints("tensor_split", [cuts], "each index"), None])
    return tuple(sliced(input, [*[slice(None)] * dim, slice(*pair)]) for pair in edges)


def _split_evenly(op: str, input: Tensor, cuts: Any, dim: int) -> tuple[Tensor, ...]:
    size = input.shape[existing_dim(op, input, dim)]
    if isinstance(cuts, int) and cuts and size % cuts:
        raise ShapeError(f"{op}: dim {dim} of shape {input.shape} has no {cuts} equal parts")
    return tensor_split(input, cuts, dim)


def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """Groups of columns. `indices_or_sections` is where to cut, or the count of equal parts."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """Groups of rows. `indices_or_sections` is where to cut, or the count of equal parts."""
    return _split_evenly("vsplit", input, indices_or_sections, 0)


def ravel(input: Tensor) -> Tensor:
    """All elements, as a contiguous vector. A view if possible, else a copy."""
    return input.contiguous().flatten()


def flipud(input: Tensor) -> Tensor:
    """A copy with its rows in reverse order."""
    return flip(input, existing_dim("flipud", input, 0))


def fliplr(input: Tensor) -> Tensor:
    """A copy with its columns in reverse order."""
    return flip(input, existing_dim("fliplr", input, 1))


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` quarter turns, from the first of two `dims` toward the second."""
    plane = [existing_dim("rot90", input, d) for d in as_ints("rot90", [dims], "each dim")]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise ArgumentError(f"rot90: dims must be two different dimensions, got {dims}")
    turns = as_int("rot90", "k", k) % 4
    flipped = flip(input, [[], plane[1:], plane, plane[:1]][turns])
    return flipped.transpose(*plane) if turns % 2 else flipped


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements on one diagonal. A positive `offset` is above the main one."""
    return diag(input.flatten(), offset)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers, from the 0th, for each element of `x`. They fall, unless `increasing`."""
    if x.ndim != 1:
        raise ShapeError(f"vander: expected a vector, got shape {x.shape}")
    count = len(x) if N is None else as_int("vander", "N", N, minimum=0)
    powers = cat([x.new_ones(len(x), min(count, 1)), x[:, None].expand(-1, max(count - 1, 0))], 1).cumprod(1)
    return powers if increasing else powers.flip(1)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with `tensors` along its diagonal, and zeros elsewhere."""
    blocks = atleast_2d(listed("block_diag", tensors))
    if any(each.ndim > 2 for each in blocks):
        raise ShapeError(f"block_diag: expected matrices, got shapes {[each.shape for each in blocks]}")
    edges = [0, *itertools.accumulate(each.shape[1] for each in blocks)]
    return cat([pad(each, (edges[n], edges[-1] - edges[n + 1])) for n, each in enumerate(blocks)])


def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """A grid of coordinates for each of the vectors `tensors`. `indexing="xy"` swaps the first two axes."""
    axes = list(tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors)
    expect_tensors("meshgrid", *axes)
    if not axes or any(x.ndim > 1 for x in axes):
        raise ShapeError(f"meshgrid: expected vectors, got shapes {[x.shape for x in axes]}")
    if indexing not in ("ij", "xy", None):
        raise ArgumentError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    grids = broadcast_tensors(*(reshape(x, -1, *[1] * (len(axes) - 1 - d)) for d, x in enumerate(axes)))
    return tuple(transpose(grid, 0, 1) for grid in grids) if indexing == "xy" and len(axes) > 1 else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from each of the vectors `tensors`."""
    columns = [each.flatten() for each in meshgrid(*listed("cartesian_prod", tensors))]
    return stack(columns, 1) if len(columns) > 1 else columns[0]


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector. `with_replacement`, one may be chosen again."""
    if input.ndim != 1:
        raise ShapeError(f"combinations: expected a vector, got shape {input.shape}")
    if not (r := as_int("combinations", "r", r, minimum=0)):
        return input.new_zeros(0)
    pool = len(input) + (r - 1 if with_replacement else 0)
    if r > MAX_TABLE or math.comb(pool, r) * r > MAX_TABLE:
        raise ArgumentError(f"combinations: {len(input)} elements have too many choices of {r}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    picks = np.fromiter(itertools.chain.from_iterable(choose(range(len(input)), r)), np.int32)
    return input[picks.reshape(-1, r)]


def _triangle(
    op: str, row: int, col: int, offset: int, is_lower: bool, dtype: DType | None, device: str | None
) -> Tensor:
    rows, columns = as_shape(op, [row, col])
    if max(rows, columns, rows * columns) > 4 * MAX_TABLE:
        raise ArgumentError(f"{op}: a matrix of {rows} by {columns} is too large")
    offset = max(-rows, min(as_int(op, "offset", offset), columns))
    places = (np.tril_indices if is_lower else np.triu_indices)(rows, offset, columns)
    return tensor(np.stack(places), dtype=as_dtype(op, dtype, int64), device=device)


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    """The rows and the columns, `(2, N)`, of what `tril(m, offset)` keeps of a `row` by `col` matrix."""
    return _triangle("tril_indices", row, col, offset, True, dtype, device)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    """The rows and the columns, `(2, N)`, of what `triu(m, offset)` keeps of a `row` by `col` matrix."""
    return _triangle("triu_indices", row, col, offset, False, dtype, device)


def _overlaps(layout: Layout) -> bool:
    """Whether two elements may share a position, other than by broadcasting."""
    reach = 0
    for stride, n in sorted(zip(layout.strides, layout.shape, strict=True)):
        if n > 1 and 0 < stride <= reach:
            return True
        reach += max(n - 1, 0) * stride
    return False


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Its storage in shape `size`, with `stride`, from `storage_offset` or else its own first element.

    A view, or where elements overlap a copy that cannot be written to.
    """
    shape, strides = as_shape("as_strided", [size]), as_ints("as_strided", [stride], "each stride")
    if len(shape) != len(strides):
        raise ShapeError(f"as_strided: size {shape} and stride {strides} do not pair up")
    reaches_out = Layout(shape, strides, input._layout.offset).last > input._layout.last
    if reaches_out or storage_offset is not None:  # a recording holds only the elements of an argument
        stop_recording("it reads a tensor's storage with as_strided")
    own, total = input._layout, input._storage.data.size
    start = own.offset if storage_offset is None else as_int("as_strided", "storage_offset", storage_offset)
    layout = Layout(shape, strides, start)
    if not layout.lies_within(total):
        raise OutOfRangeError(
            f"as_strided: size {shape} and stride {strides} from {start} do not fit {total} elements"
        )

    def derivative(g: Tensor) -> Tensor:
        places = alias(iota(total, g._storage.backend), layout).flatten()
        whole = index_add(g.new_zeros(total), 0, places, g.flatten())
        copies = max(own.size // max(own.unexpanded().size, 1), 1)  # of each element, in an expanded input
        return whole[alias(iota(total, g._storage.backend), own).flatten()].view(own.shape) / copies

    if not _overlaps(layout):
        return track("as_strided", linked_view(input, layout), (input, derivative))
    # Out of order, so that `contiguous` copies again.
    copy = track("as_strided", alias(input, layout), (input, derivative)).movedim(-1, 0).clone()
    after_write[copy._storage] = _refuse_write
    return copy.movedim(0, -1)


def _refuse_write(_: Tensor) -> None:
    raise ArgumentError("as_strided: these elements overlap; clone() them before writing")


class Methods:
    tensor_split = tensor_split
    hsplit = hsplit
    vsplit = vsplit
    ravel = ravel
    flipud = flipud
    fliplr = fliplr
    rot90 = rot90
    diagflat = diagflat
    as_strided = as_strided
