"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ... import functional as F
from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.ops.checks import as_int, as_ints, expect_choice
from ...core.ops.creation import tensor
from ...core.ops.joining import cat, stack
from ...errors import ArgumentError, ShapeError

__all__ = [
    "pad_sequence", "unpad_sequence", "PackedSequence", "pack_padded_sequence", "pad_packed_sequence",
    "pack_sequence", "unpack_sequence",
]  # fmt: skip


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pads tensors `(L, ...)` to the longest and stacks them as `(L, N, ...)`, or with N first."""
    listed = list(sequences)
    expect_tensors("pad_sequence", *listed)
    expect_choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    if not listed or any(not each.ndim or each.shape[1:] != listed[0].shape[1:] for each in listed):
        shapes = [each.shape for each in listed[:8]]
        raise ShapeError(f"pad_sequence: expected tensors that differ only in their first size, got {shapes}")
    longest = max(map(len, listed))

    def padded(x: Tensor) -> Tensor:
        sides = (0, longest - len(x)) if padding_side == "right" else (longest - len(x), 0)
        return F.pad(x, (*[0, 0] * (x.ndim - 1), *sides), value=padding_value)

    return stack([padded(each) for each in listed], 0 if batch_first else 1)


def _lengths(op: str, lengths: Tensor | Sequence[int], count: int, longest: int) -> tuple[int, ...]:
    listed = lengths.long().tolist() if isinstance(lengths, Tensor) else list(lengths)
    found = as_ints(op, [listed], "each length")
    if len(found) != count or not found or min(found) < 1 or max(found) > longest:
        raise ArgumentError(f"{op}: expected {count} lengths from 1 to {longest}, got {list(found[:20])}")
    return found


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The sequences of a padded batch, each cut to its length."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:length] for row, length in zip(rows, lengths.tolist(), strict=True)]


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """A batch of sequences without padding, which the recurrent layers take. See `pack_padded_sequence`.

    `data` has every sequence's first step, then every second step, and so on, with the longest sequence
    first. `batch_sizes`, on the CPU, counts the sequences in each step. `sorted_indices` gives their places
    in the original batch, and `unsorted_indices` is its inverse.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *targets: Any, **options: Any) -> Self:
        """Moves or casts the data, as `Tensor.to` does."""
        data = self.data.to(*targets, **options)
        orders = (x if x is None else x.to(data.device) for x in (self.sorted_indices, self.unsorted_indices))
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")


def _is_present(lengths: Sequence[int]) -> np.ndarray:
    """`(steps, N)`: whether each sequence has each step."""
    return np.arange(max(lengths))[:, None] < np.array(lengths)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drops the padding of `(L, N, ...)`, or with `batch_first` of `(N, L, ...)`.

    With `enforce_sorted`, the `lengths` must not rise. A tensor of them is read back.
    """
    op = "pack_padded_sequence"
    expect_tensors(op, input)
    if input.ndim < 2:
        raise ShapeError(f"{op}: expected (L, N, ...), got shape {input.shape}")
    x = input.transpose(0, 1) if batch_first else input
    sizes = _lengths(op, lengths, x.shape[1], len(x))
    order = np.argsort([-n for n in sizes], kind="stable")
    if enforce_sorted and (order != np.arange(len(order))).any():
        raise ArgumentError(f"{op}: the lengths must not rise; pass enforce_sorted=False to have them sorted")
    is_present = _is_present([sizes[n] for n in order])
    steps, ranks = np.nonzero(is_present)
    data = x.flatten(0, 1).index_select(
        0, tensor((steps * len(order) + order[ranks]).tolist(), device=x.device)
    )
    orders = [] if enforce_sorted else [tensor(n.tolist(), device=x.device) for n in (order, order.argsort())]
    return PackedSequence(data, tensor(is_present.sum(1).tolist(), device="cpu"), *orders)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch `(L, N, ...)` in its original order, and its lengths, on the CPU."""
    op = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise ArgumentError(f"{op}: expected a PackedSequence, got {type(sequence).__name__}")
    data, sizes = sequence.data, sequence.batch_sizes.tolist()
    length = len(sizes) if total_length is None else as_int(op, "total_length", total_length, len(sizes))
    is_present = _is_present([*sizes, *[0] * (length - len(sizes))]).T
    places = np.where(is_present, is_present.cumsum().reshape(is_present.shape) - 1, len(data))
    if sequence.unsorted_indices is not None:
        places = places[:, sequence.unsorted_indices.tolist()]
    rows = cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    padded = rows[tensor((places.T if batch_first else places).tolist(), device=data.device)]
    return padded, tensor((places < len(data)).sum(0).tolist(), device="cpu")


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors `(L, ...)`. With `enforce_sorted`, the longest must come first."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences that were packed, in their original order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
