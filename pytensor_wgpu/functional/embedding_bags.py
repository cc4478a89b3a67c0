"""`embedding_bag`: one vector for each bag of ids."""

from __future__ import annotations

import math

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.checks import expect_choice, expect_floats, expect_integers
from ..core.ops.creation import arange
from ..core.ops.pointwise import require
from ..core.ops.sorting import searchsorted
from ..errors import ArgumentError, ShapeError
from .linear import embedding

__all__ = ["embedding_bag"]

OP = "embedding_bag"


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of `weight[id]` over each bag of ids, as `(bags, D)`.

    The bags are the rows of a matrix, or the parts of a vector that start at `offsets`; with
    `include_last_offset`, the last offset is only an end. `padding_idx` is left out, and an empty bag gives
    zeros. `per_sample_weights` scale the terms of a sum. The other arguments are those of `embedding`.
    """
    expect_choice(OP, "mode", mode, ("sum", "mean", "max"))
    expect_floats(OP, weight)
    if input.ndim != (2 if offsets is None else 1):
        raise ShapeError(f"{OP}: expected a matrix of ids, or a vector and offsets, got shape {input.shape}")
    rows = embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise ArgumentError(f"{OP}: per_sample_weights need mode='sum', and the ids' shape {input.shape}")
        rows = rows * per_sample_weights.unsqueeze(-1)
    counts = input != (-1 if padding_idx is None else padding_idx % len(weight))
    if offsets is None:
        return _of_equal_bags(rows, counts.unsqueeze(-1), mode)
    return _of_bags(rows, *_bag_numbers(offsets, counts, include_last_offset), mode)


def _of_equal_bags(rows: Tensor, counts: Tensor, mode: str) -> Tensor:
    if mode == "max" and rows.shape[1]:
        return where(counts.any(1), where(counts, rows, -math.inf).max(1)[0], 0.0)
    total = where(counts, rows, 0.0).sum(1)
    return total / counts.sum(1).clamp(min=1) if mode == "mean" else total


def _bag_numbers(offsets: Tensor, counts: Tensor, has_end: bool) -> tuple[Tensor, int]:
    """Each id's bag, and the number of bags. The ids that do not count go to one more bag."""
    expect_integers(OP, "the offsets", offsets)
    if offsets.ndim != 1 or not len(offsets):
        raise ShapeError(f"{OP}: the offsets must be a vector that starts with 0, got shape {offsets.shape}")
    offsets, bags = offsets.long().to(counts.device), len(offsets) - bool(has_end)
    is_valid = (offsets[:1] == 0).all() & (offsets[1:] >= offsets[:-1]).all() & (offsets <= len(counts))
    offsets = require(is_valid, offsets, f"{OP}: the offsets must rise from 0 to at most the number of ids")
    numbers = searchsorted(offsets, arange(len(counts), device=counts.device), right=True) - 1
    return where(counts & (numbers >= 0), numbers, bags), bags


def _of_bags(rows: Tensor, numbers: Tensor, bags: int, mode: str) -> Tensor:
    if mode == "max" and len(rows):
        # Each column is written to its bags in rising order, and the last write stays.
        order = rows.detach().argsort(0)
        winners = order.new_full((bags + 1, rows.shape[1]), -1).scatter(0, numbers[order], order)[:bags]
        return where(winners >= 0, rows.gather(0, winners.clamp(min=0)), 0.0)
    total = rows.new_zeros(bags + 1, rows.shape[1]).index_add(0, numbers, rows)[:bags]
    if mode != "mean":
        return total
    sizes = numbers.new_zeros(bags + 1).index_add(0, numbers, numbers.new_ones(len(numbers)))
    return total / sizes[:bags, None].clamp(min=1)
