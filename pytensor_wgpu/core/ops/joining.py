"""Joining and splitting, and other ops that copy elements into a new arrangement."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, ShapeError
from ...ir.dtypes import int32
from ...ir.layout import dense
from ..dispatch import alias, emit, expect_tensors, is_tensor, write
from ..pairs import call_complex, complex_class, has_complex_tensor
from ..tape import track, track_many
from .arithmetic import masked_fill
from .checks import as_dim, as_dims, as_int, as_ints, as_shape, expect_choice
from .creation import iota
from .indexing import take_along
from .mutation import in_place
from .pointwise import as_indices, promote, require
from .views import existing_dim, expand, linked_view, sliced, squeeze

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "cat", "stack", "split", "chunk", "unbind", "tile", "repeat_interleave", "flip", "roll", "tril", "triu",
    "diag", "concat",
]  # fmt: skip


def listed(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ArgumentError(f"{op}: expected a list of at least one tensor")
    expect_tensors(op, *tensors)
    return promote(op, tensors)[0]


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins `tensors` along `dim`. Their other dimensions must agree."""
    if complex_class and has_complex_tensor(
        [tensors]
    ):  # for callers inside the library, such as a data loader
        return call_complex(cat, (tensors, dim), {})
    parts = listed("cat", tensors)
    # PyTorch lets an empty vector join anything.
    parts = [part for part in parts if part.shape != (0,)] or parts
    dim = 0 if parts[0].shape == (0,) else as_dim("cat", parts[0], dim)
    if not parts[0].ndim or len({(p.ndim, p.shape[:dim], p.shape[dim + 1 :]) for p in parts}) > 1:
        raise ShapeError(
            f"cat: shapes {', '.join(str(part.shape) for part in parts)} cannot join along dim {dim}"
        )
    return _tracked_cat(parts, dim)


def _tracked_cat(parts: Sequence[Tensor], dim: int) -> Tensor:
    lengths, out = [part._layout.shape[dim] for part in parts], concatenated(parts, dim)
    track_many("cat", [out], parts, lambda g: split(g, lengths, dim))
    return out


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`cat`, without the copy if there is only one part."""
    return parts[0] if len(parts) == 1 else cat(parts, dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins `tensors` of one shape along a new dimension at `dim`."""
    if complex_class and has_complex_tensor([tensors]):
        return call_complex(stack, (tensors, dim), {})
    parts = listed("stack", tensors)
    if len({part.shape for part in parts}) > 1:
        raise ShapeError(f"stack: shapes {', '.join(str(part.shape) for part in parts)} are not all the same")
    dim = as_dim("stack", parts[0], dim, extra=1)
    return cat([part.unsqueeze(dim) for part in parts], dim)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of `tensor` along `dim`. `split_size_or_sections` is their length, or a list of lengths."""
    dim = existing_dim("split", tensor, dim)
    size = tensor.shape[dim]
    if isinstance(split_size_or_sections, list | tuple):
        lengths = list(as_ints("split", split_size_or_sections))
        if sum(lengths) != size or any(n < 0 for n in lengths):
            raise ShapeError(f"split: sizes {lengths} do not add up to dim {dim} of shape {tensor.shape}")
    else:
        length = as_int("split", "the size", split_size_or_sections, minimum=min(size, 1))
        lengths = [min(length, size - start) for start in range(0, size, length)] if size else [0]
    parts, start = [], 0
    for length in lengths:
        parts.append(linked_view(tensor, tensor._layout.narrowed(dim, start, length)))
        start += length
    shapes = [part._layout.shape for part in parts]

    def rule(*gradients: Tensor | None) -> list[Tensor | None]:
        some = next((g for g in gradients if g is not None), None)
        if some is None:
            return [None]
        zero = some.new_zeros(()) if any(g is None for g in gradients) else some
        joined = [expand(zero, shape) if g is None else g for g, shape in zip(gradients, shapes, strict=True)]
        return [_tracked_cat(joined, dim)]

    track_many("split", parts, [tensor], rule)
    return tuple(parts)


def concatenated(parts: Sequence[Tensor], dim: int) -> Tensor:
    """The primitive under `cat`, untracked."""
    shape = list(parts[0]._layout.shape)
    shape[dim] = sum(part._layout.shape[dim] for part in parts)
    return emit("cat", parts, tuple(shape), parts[0].dtype, dim=dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal length along `dim`. The last may be shorter."""
    dim, chunks = existing_dim("chunk", input, dim), as_int("chunk", "chunks", chunks, minimum=1)
    return split(input, -(-input.shape[dim] // chunks) or [0] * chunks, dim)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that dimension."""
    dim = existing_dim("unbind", input, dim)
    return tuple(squeeze(part, dim) for part in split(input, [1] * input.shape[dim], dim))


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    counts = as_shape("repeat", repeats)
    if len(counts) < input.ndim:
        raise ShapeError(f"repeat: {counts} has fewer counts than shape {input.shape} has dimensions")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape, strict=True))
    copies = input.view([n for _, size in pairs for n in (1, size)]).expand(
        [n for pair in pairs for n in pair]
    )
    return copies.clone().view([count * size for count, size in pairs])


def tile(input: Tensor, *dims: Any) -> Tensor:
    """Repeats the whole tensor. `dims` has the count for each of the last dimensions."""
    counts = as_shape("tile", dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def repeat_interleave(
    input: Tensor, repeats: int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along `dim`, or each element, `repeats` times: one count, or a vector of them.

    The total of a vector is read back, unless `output_size` gives it. Counts alone repeat 0, 1, 2...
    """
    op = "repeat_interleave"
    if repeats is None:
        return _repeated_positions(input, output_size).to(input.dtype)
    if dim is None:
        input, dim = input.flatten(), 0
    dim = as_dim(op, input, dim)
    if is_tensor(repeats) and repeats.numel() != 1:
        if repeats.shape != input.shape[dim : dim + 1]:
            raise ShapeError(f"{op}: counts of shape {repeats.shape} do not fit dim {dim} of {input.shape}")
        return take_along(input, dim, _repeated_positions(repeats, output_size))
    repeats = as_int(op, "repeats", repeats, minimum=0)
    copies = input.unsqueeze(dim + 1).expand(*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :])
    return copies.clone().flatten(dim, dim + 1)


def _repeated_positions(counts: Tensor, total: int | None) -> Tensor:
    op = "repeat_interleave"
    counts = as_indices(op, "the counts", counts)
    if counts.ndim != 1:
        raise ShapeError(f"{op}: expected a vector of counts, got shape {counts.shape}")
    ends = require(counts >= 0, counts, f"{op}: a count is negative").cumsum(0)
    total = int(ends[-1:].sum()) if total is None else as_int(op, "output_size", total, minimum=0)
    if total and not len(counts):
        raise ArgumentError(f"{op}: no counts add up to an output_size of {total}")
    ends = require(ends[-1:] == total, ends, f"{op}: the counts do not add up to output_size", total)
    # The position goes up by one at the end of each run.
    steps = counts.new_zeros(total + 1, dtype=int32).index_add(0, ends, ends.new_ones(len(ends), dtype=int32))
    return steps[:total].cumsum(0, dtype=int32).clamp(max=len(counts) - 1)


def _positions(input: Tensor, dim: int) -> Tensor:
    return iota(input.shape[dim], input._storage.backend)


def flip(input: Tensor, *which: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the order reversed along `dims`, which may also be given one by one, as `which`."""
    asked = as_ints("flip", which if dims is None else [dims], "each dim")
    flipped = as_dims("flip", input, asked, empty_is_all=False)
    out = input.detach()
    for dim in flipped:
        out = take_along(out, dim, input.shape[dim] - 1 - _positions(input, dim))
    return track("flip", out if flipped else out.clone(), (input, lambda g: flip(g, flipped)))


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Moves elements by `shifts` along `dims`, wrapping around. With no `dims`, it rolls the flat tensor."""
    if dims is None:
        return roll(input.flatten(), shifts, 0).view(input.shape)
    shifts, dims = as_ints("roll", [shifts], "each shift"), as_ints("roll", [dims], "each dim")
    if len(shifts) != len(dims):
        raise ArgumentError(f"roll: shifts {shifts} and dims {dims} do not pair up")
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.shape[existing_dim("roll", input, dim)]
        wrapped = shift % max(size, 1)
        input = cat(split(input, [size - wrapped, wrapped], dim)[::-1], dim)
    return input


def _diagonal_numbers(op: str, input: Tensor) -> Tensor:
    expect_tensors(op, input)
    if input.ndim < 2:
        raise ShapeError(f"{op}: expected at least 2 dimensions, got shape {input.shape}")
    return _positions(input, -1) - _positions(input, -2).unsqueeze(1)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above its `diagonal`: 0 is the main one, and positive ones lie above it."""
    return masked_fill(input, _diagonal_numbers("tril", input) > diagonal, 0)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below its `diagonal`: 0 is the main one, and positive ones lie above it."""
    return masked_fill(input, _diagonal_numbers("triu", input) < diagonal, 0)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A vector as a diagonal matrix, or a matrix's diagonal. A positive `diagonal` is above the main one."""
    expect_tensors("diag", input)
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, got shape {input.shape}")
    offset = as_int("diag", "diagonal", diagonal)
    if input.ndim == 2:
        return input.diagonal(offset).clone()
    square = tril(triu(input.expand(len(input), -1)))
    above, below = max(offset, 0), max(-offset, 0)
    return pad(square, (above, below, below, above)) if offset else square


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` is (before, after) for the last dimension, then the one before it, and so on. Negative crops."""
    expect_tensors("pad", input)
    expect_choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    amounts = as_ints("pad", [pad], "each amount")
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise ShapeError(
            f"pad: {amounts} must be pairs, at most one for each dimension of shape {input.shape}"
        )
    margins = [(0, 0)] * (input.ndim - len(amounts) // 2) + [
        amounts[i : i + 2] for i in range(0, len(amounts), 2)
    ][::-1]
    if any(
        n + min(before, 0) + min(after, 0) < 0
        for n, (before, after) in zip(input.shape, margins, strict=True)
    ):
        raise ShapeError(f"pad: {amounts} crops more than shape {input.shape} has")
    if mode == "constant":
        return _pad_with_constant(input, margins, value or 0)
    out = input
    for dim, (before, after) in enumerate(margins):
        if before or after:
            out = take_along(out, dim, _padded_positions(input, dim, before, after, mode))
    return out.clone() if out is input else out


def _pad_with_constant(input: Tensor, margins: Sequence[Sequence[int]], value: float) -> Tensor:
    sides = list(zip(input.shape, margins, strict=True))
    if any(amount < 0 for margin in margins for amount in margin):
        input = sliced(input, [slice(max(-before, 0), n - max(-after, 0)) for n, (before, after) in sides])
    out = input.new_full([n + before + after for n, (before, after) in sides], value)
    inner = [
        slice(max(before, 0), max(before, 0) + n) for n, (before, _) in zip(input.shape, margins, strict=True)
    ]
    region = dense(tuple(out.shape))
    for dim, part in enumerate(inner):
        region = region.narrowed(dim, part.start, part.stop - part.start)
    write(alias(out, region), input)
    return track("pad", out, (input, lambda g: sliced(g, inner)))


def _padded_positions(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    n = input.shape[dim]
    if not n or max(before, after) > {"reflect": n - 1, "circular": n}.get(mode, max(before, after)):
        raise ShapeError(
            f"pad: {mode} padding of {(before, after)} is too wide for dim {dim} of shape {input.shape}"
        )
    position = iota(n + before + after, input._storage.backend) - before
    if mode == "reflect":
        return n - 1 - (n - 1 - position.abs()).abs()
    return position % n if mode == "circular" else position.clamp(0, n - 1)


concat = cat


class Methods:
    chunk = chunk
    unbind = unbind
    repeat = repeat
    tile = tile
    repeat_interleave = repeat_interleave
    flip = flip
    roll = roll
    tril = tril
    triu = triu
    diag = diag

    tril_ = in_place(tril)
    triu_ = in_place(triu)
