"""Losses on margins and distances, and the likelihoods of counts and of normal errors."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..core import Tensor
from ..core.modes import in_float32
from ..core.ops.arithmetic import where
from ..core.ops.checks import expect_broadcastable, expect_choice, expect_floats, expect_integers
from ..core.ops.creation import arange
from ..core.ops.indexing import gathered, in_range, take_along
from ..core.ops.pointwise import require
from ..core.ops.sorting import searchsorted
from ..errors import ArgumentError, DTypeError, ShapeError
from ..ir.dtypes import int32, uint8
from .activations import logsigmoid
from .losses import chosen_reduction, reduced

__all__ = [
    "pairwise_distance", "pdist", "triplet_margin_loss", "triplet_margin_with_distance_loss",
    "margin_ranking_loss", "hinge_embedding_loss", "cosine_embedding_loss", "soft_margin_loss",
    "multilabel_soft_margin_loss", "multi_margin_loss", "multilabel_margin_loss", "poisson_nll_loss",
    "gaussian_nll_loss",
]  # fmt: skip


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance between each pair of rows `i < j`, as a vector."""
    expect_floats("pdist", input)
    if input.ndim != 2 or not p >= 0:
        raise ArgumentError(f"pdist: expected a matrix and p ≥ 0, got shape {input.shape} and p={p}")
    count = len(input)
    rows = arange(count, device=input.device)
    starts = rows * (2 * count - 1 - rows) // 2  # the number of the first pair of each row
    pairs = arange(count * (count - 1) // 2, device=input.device)
    first = searchsorted(starts, pairs, right=True) - 1
    second = pairs - take_along(starts, 0, first) + first + 1
    return (take_along(input, 0, first) - take_along(input, 0, second)).norm(p, 1)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """`‖x1 - x2 + eps‖ₚ` along the last dimension."""
    expect_floats("pairwise_distance", x1, x2)
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(d(anchor, positive) - d(anchor, negative) + margin, 0)`, where `d` is `pairwise_distance`.

    With `swap`, `d(positive, negative)` replaces the second distance where it is smaller.
    """
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any `distance_function`."""
    op = "triplet_margin_with_distance_loss"
    distance = pairwise_distance if distance_function is None else distance_function
    if not callable(distance):
        raise DTypeError(f"{op}: distance_function must be a function, got {type(distance).__name__}")
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced("triplet_margin_loss", (margin + near - far).clamp(min=0), reduction)


def _expect_signs(op: str, target: Tensor) -> None:
    if target.dtype is uint8:
        raise DTypeError(f"{op}: the targets are 1 or -1, which {target.dtype} cannot hold")


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(margin - target * (input1 - input2), 0)`, for targets of 1 or -1."""
    expect_floats("margin_ranking_loss", input1, input2)
    _expect_signs("margin_ranking_loss", target)
    losses = (margin - target * (input1 - input2)).clamp(min=0)
    return reduced("margin_ranking_loss", losses, chosen_reduction(size_average, reduce, reduction))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where the target is 1, and `max(margin - input, 0)` where it is -1."""
    expect_floats("hinge_embedding_loss", input)
    losses = where(target != 1, (margin - input).clamp(min=0), 0.0) + where(target != -1, input, 0.0)
    return reduced("hinge_embedding_loss", losses, chosen_reduction(size_average, reduce, reduction))


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cos(input1, input2)` where the target is 1, and `max(cos - margin, 0)` where it is -1."""
    op = "cosine_embedding_loss"
    expect_floats(op, input1, input2)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ShapeError(
            f"{op}: expected inputs (N, D) and a target (N,), with or without N, got shapes {input1.shape}, "
            f"{input2.shape} and {target.shape}"
        )
    first, second = (x.square().sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0.0))
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 or -1."""
    expect_floats("soft_margin_loss", input)
    _expect_signs("soft_margin_loss", target)
    if input.shape != target.shape:
        raise ShapeError(f"soft_margin_loss: shapes {input.shape} and {target.shape} differ")
    losses = -logsigmoid(input * target.to(input.dtype))
    return reduced("soft_margin_loss", losses, chosen_reduction(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits `(N, C)`, times `weight`, averaged over the classes."""
    expect_broadcastable("multilabel_soft_margin_loss", "a target", target.shape, input.shape)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = (losses if weight is None else losses * weight).mean(-1)
    return reduced("multilabel_soft_margin_loss", losses, chosen_reduction(size_average, reduce, reduction))


def _expect_scores(op: str, input: Tensor, target: Tensor, shape: tuple[int, ...]) -> None:
    expect_floats(op, input)
    expect_integers(op, "the labels", target)
    if input.ndim not in (1, 2) or not input.shape[-1] or target.shape != shape:
        raise ShapeError(
            f"{op}: scores (N, C) of shape {input.shape} do not fit labels of shape {target.shape}"
        )


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`weight[label] * Σ max(margin - input[label] + input[other], 0)ᵖ / C`, over the other classes."""
    op = "multi_margin_loss"
    _expect_scores(op, input, target, input.shape[:-1])
    expect_choice(op, "p", p, (1, 2))
    if not abs(margin) < math.inf:
        raise ArgumentError(f"{op}: margin must be finite, got {margin}")
    classes = input.shape[-1]
    if weight is not None and weight.shape != (classes,):
        raise ShapeError(f"{op}: expected one weight for each of {classes} classes, got shape {weight.shape}")
    labels = in_range(op, target.unsqueeze(-1), classes)
    gaps = (margin - gathered(input, input.ndim - 1, labels) + input).relu() ** p
    losses = where(labels == arange(classes, device=input.device), 0.0, gaps).mean(-1)
    losses = losses if weight is None else losses * weight[labels].squeeze(-1)
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`Σ max(1 - input[label] + input[other], 0) / C`. A row of `target` lists labels, up to its first -1."""
    op = "multilabel_margin_loss"
    _expect_scores(op, input, target, input.shape)
    counts = ((target < 0).cumsum(-1) == 0).unsqueeze(-1)  # (N, place in the list, 1)
    labels = in_range(op, where(counts.squeeze(-1), target, 0), input.shape[-1])
    is_label = (counts & (labels.unsqueeze(-1) == arange(input.shape[-1], device=input.device))).any(-2, True)
    gaps = (1 - gathered(input, input.ndim - 1, labels).unsqueeze(-1) + input.unsqueeze(-2)).relu()
    losses = where(counts & ~is_label, gaps, 0.0).sum(-2).mean(-1)
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))


@in_float32
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, where `input` is the rate or, with `log_input`, its logarithm.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    expect_floats("poisson_nll_loss", input)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        n = where(target <= 1, 1.0, target)
        losses = losses + where(target <= 1, 0.0, n * n.log() - n + 0.5 * (2 * math.pi * n).log())
    return reduced("poisson_nll_loss", losses, chosen_reduction(size_average, reduce, reduction))


@in_float32
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target)² / var) / 2`, with `var` at least `eps`. `full` adds `log(2π) / 2`.

    `var` is a number, or a tensor that broadcasts to the input's shape or lacks its last dimension.
    """
    op = "gaussian_nll_loss"
    expect_floats(op, input)
    variance = var if isinstance(var, Tensor) else input.new_full((), var)
    if variance.shape != input.shape and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    zero = require(~(variance < 0), input.new_zeros((), dtype=int32), f"{op}: var must not be negative")
    # The gradient passes through the floor.
    variance = variance + (variance.clamp(min=eps) - variance + zero).detach()
    losses = 0.5 * (variance.log() + (input - target) ** 2 / variance)
    return reduced(op, losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
