"""Loss functions. `reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its old form."""

from __future__ import annotations

import warnings

from ..core import Tensor
from ..core.dispatch import composed_form, emit, emit_many, expect_tensors
from ..core.modes import in_float32, is_grad_enabled, no_grad
from ..core.ops.arithmetic import where
from ..core.ops.checks import (
    broadcast_shapes,
    expect_broadcastable,
    expect_choice,
    expect_floats,
)
from ..core.ops.creation import arange
from ..core.ops.indexing import gathered, in_range, take_along
from ..core.ops.pointwise import as_indices, require, with_derivatives
from ..core.tape import constant, track
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import bool_, float32, int32, summed_as
from .activations import logsigmoid

__all__ = [
    "mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits",
    "binary_cross_entropy", "kl_div", "nll_loss", "cross_entropy",
]  # fmt: skip


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """If either of the old flags is given, they decide, and the other is true."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(op: str, losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    expect_choice(op, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def _difference(op: str, input: Tensor, target: Tensor) -> Tensor:
    expect_floats(op, input)
    expect_tensors(op, target)
    if input.shape != target.shape:
        shape = broadcast_shapes(op, [input.shape, target.shape])
        message = f"{op}: shapes {input.shape} and {target.shape} differ and broadcast to {shape}"
        warnings.warn(f"{message}, which is rarely meant", stacklevel=5)
    return input - target


def _weighted(op: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and weight.shape != losses.shape:
        raise ShapeError(f"{op}: losses of shape {losses.shape} have a weight of shape {weight.shape}")
    return losses if weight is None else losses * weight


@in_float32
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Squared error: `weight * (input - target)²`. The mean divides by the sum of the weights."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = _weighted("mse_loss", _difference("mse_loss", input, target) ** 2, weight)
    return reduced("mse_loss", losses, reduction, None if weight is None else weight.sum())


@in_float32
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Absolute error: `weight * |input - target|`. The mean divides by the sum of the weights."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = _weighted("l1_loss", _difference("l1_loss", input, target).abs(), weight)
    return reduced("l1_loss", losses, reduction, None if weight is None else weight.sum())


def _huber(error: Tensor, delta: float) -> Tensor:
    with no_grad():
        size = error.abs()
        out = where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta))
    return with_derivatives("huber_loss", out, [error], lambda g, a: g * a.clamp(-delta, delta))


@in_float32
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """`e² / 2` for an error within `±delta`, else `delta * (|e| - delta / 2)`, times `weight`."""
    if not delta > 0:
        raise ArgumentError(f"huber_loss: delta must be positive, got {delta}")
    losses = _huber(_difference("huber_loss", input, target), delta)
    return reduced("huber_loss", _weighted("huber_loss", losses, weight), reduction)


@in_float32
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The Huber loss with `delta = beta`, divided by `beta`."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not beta >= 0:
        raise ArgumentError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    error = _difference("smooth_l1_loss", input, target)
    return reduced("smooth_l1_loss", _huber(error, beta) / beta if beta else error.abs(), reduction)


def _expect_pair(op: str, input: Tensor, target: Tensor, **weights: Tensor | None) -> None:
    expect_floats(op, input, target)
    if input.shape != target.shape:
        raise ShapeError(f"{op}: the input has shape {input.shape}, but the target has shape {target.shape}")
    for name, weight in weights.items():
        if weight is not None:
            expect_broadcastable(op, name, weight.shape, input.shape)


@in_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`-(pos_weight * target * log σ(input) + (1 - target) * log σ(-input))`."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    op = "binary_cross_entropy_with_logits"
    _expect_pair(op, input, target, weight=weight, pos_weight=pos_weight)
    positives = target if pos_weight is None else target * pos_weight
    losses = -(positives * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduced(op, losses if weight is None else losses * weight, reduction)


@in_float32
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, for probabilities in [0, 1].

    Each logarithm is clamped at -100. `binary_cross_entropy_with_logits` is more accurate.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    op = "binary_cross_entropy"
    _expect_pair(op, input, target, weight=weight)
    with no_grad():
        zero = require(
            (input >= 0) & (input <= 1) & (target >= 0) & (target <= 1),
            input.new_zeros((), dtype=int32),
            f"{op}: the input and the target must lie in [0, 1]",
        )
        log_p, log_not_p = _clamped_logs(input)
        losses = zero - target * log_p - (1 - target) * log_not_p
    losses = track(
        op,
        losses,
        (input, lambda g, p, t: g * (p - t) / (p * (1 - p)).clamp(min=1e-12), input, target),
        (target, _log_odds_against, input),
    )
    return reduced(op, losses if weight is None else losses * weight, reduction)


def _clamped_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    return p.log().clamp(min=-100), (-p).log1p().clamp(min=-100)


def _log_odds_against(g: Tensor, p: Tensor) -> Tensor:
    log_p, log_not_p = _clamped_logs(p)
    return g * (log_not_p - log_p)


@in_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities. "batchmean" gives the divergence itself."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    expect_floats("kl_div", input, target)
    expect_choice("kl_div", "reduction", reduction, ("batchmean", "mean", "sum", "none"))
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (where(target == 0, 1.0, target).log() - input)
    if reduction == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return reduced("kl_div", losses, reduction)


def class_rows(op: str, input: Tensor, weight: Tensor | None) -> tuple[Tensor, tuple[int, ...]]:
    """`(C,)`, `(N, C)` or `(N, C, ...)` as a matrix with a column per class, and the shape of the losses."""
    expect_floats(op, input)
    class_dim = min(input.ndim - 1, 1)
    if not input.ndim or not input.shape[class_dim]:
        raise ShapeError(f"{op}: expected scores of shape (N, classes), got shape {input.shape}")
    scores = input.movedim(class_dim, -1)
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ShapeError(
            f"{op}: scores of shape {input.shape} need one weight per class, got shape {weight.shape}"
        )
    return scores.reshape(-1, scores.shape[-1]), tuple(scores.shape[:-1])


def labels_of(
    op: str, input: Tensor, target: Tensor, shape: tuple[int, ...], classes: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The labels as a vector with ignored ones set to 0, and a mask of those that are not ignored."""
    target = as_indices(op, "class labels", target)
    if target.shape != shape:
        raise ShapeError(
            f"{op}: scores of shape {input.shape} need labels of shape {shape}, got {target.shape}; "
            "the classes lie along dimension 1"
        )
    labels = target.reshape(target.numel())
    specs = [(labels._layout.shape, dtype) for dtype in (labels.dtype, bool_)]
    labels, counts = emit_many("counted_labels", [labels], specs, ignored=int(ignore_index))
    return in_range(op, labels, classes), counts


@composed_form("counted_labels")
def _counted_labels(labels: Tensor, *, ignored: int) -> tuple[Tensor, Tensor]:
    counts = labels != ignored
    return where(counts, labels, 0), counts


def expect_smoothing(op: str, label_smoothing: float) -> None:
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"{op}: label_smoothing must lie between 0 and 1, got {label_smoothing}")


def reduce_labelled(
    op: str, losses: Tensor, shape: tuple[int, ...], counts: Tensor, weights: Tensor | float, reduction: str
) -> Tensor:
    if (
        reduction != "mean"
        or not (isinstance(weights, float) and weights == 1)
        or losses.dtype is not float32
    ):
        total_weight = where(counts, weights, 0.0).sum() if reduction == "mean" else None
        return reduced(op, where(counts, losses, 0.0).view(shape), reduction, total_weight)
    # Nearly every training step ends with this, so it is recorded whole.
    mean, count = emit_many("counted_mean", [losses, counts], [((), float32)] * 2)
    return track("mean", mean, (losses, _counted_mean_derivative, counts, constant(count)))


@composed_form("counted_mean")
def _counted_mean(losses: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    count = counts.float().sum()
    return where(counts, losses, 0.0).sum() / count, count


def _counted_mean_derivative(g: Tensor, counts: Tensor, count: Tensor) -> Tensor:
    return where(counts, g / count, 0.0)


@in_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-input[label]`, for log-probabilities. `weight` and `ignore_index` are as in `cross_entropy`."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    rows, shape = class_rows("nll_loss", input, weight)
    labels, counts = labels_of("nll_loss", input, target, shape, rows.shape[1], ignore_index)
    weights = 1.0 if weight is None else take_along(weight, 0, labels)
    losses = -gathered(rows, 1, labels.unsqueeze(1)).squeeze(1) * weights
    return reduce_labelled("nll_loss", losses, shape, counts, weights, reduction)


@in_float32
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log_softmax(input)[label]`, with the classes along dimension 1.

    The target is integer labels, or probabilities of the input's shape. `label_smoothing` moves that share of
    each target evenly onto all the classes. `weight` scales each class, and labels equal to `ignore_index`
    are left out. The mean over labels divides by the sum of their weights.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    op = "cross_entropy"
    expect_smoothing(op, label_smoothing)
    rows, shape = class_rows(op, input, weight)
    classes = rows.shape[1]
    expect_tensors(op, target)
    if target.dtype.is_floating_point and target.shape == input.shape:
        probs = class_rows(op, target, None)[0] * (1 - label_smoothing) + label_smoothing / classes
        return reduced(op, _soft_cross_entropy(rows, probs, weight).view(shape), reduction)

    labels, counts = labels_of(op, input, target, shape, classes, ignore_index)
    losses = _label_cross_entropy(rows, labels)
    weights: Tensor | float = 1.0
    if weight is not None:
        weights = take_along(weight, 0, labels)
        losses = losses * weights
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + _soft_cross_entropy(rows, label_smoothing / classes, weight)
    return reduce_labelled(op, losses, shape, counts, weights, reduction)


def _soft_cross_entropy(logits: Tensor, probs: Tensor | float, weight: Tensor | None) -> Tensor:
    return -(logits.log_softmax(1) * (probs if weight is None else probs * weight)).sum(1)


def _label_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    labels, per_row = labels.unsqueeze(1), ((len(logits), 1), summed_as(logits.dtype))
    losses, row_max, log_sum = emit_many("cross_entropy", [logits, labels], [per_row] * 3)

    def derivative(g: Tensor, logits: Tensor, labels: Tensor, *statistics: Tensor) -> Tensor:
        if is_grad_enabled():  # a second derivative needs them as functions of the logits
            statistics = _cross_entropy(logits.to(g.dtype), labels)[1:]
        return emit("cross_entropy_backward", [g, logits, labels, *statistics], logits._layout.shape, g.dtype)

    edge = logits, derivative, logits, labels, constant(row_max), constant(log_sum)
    return track("cross_entropy", losses, edge).squeeze(1)


@composed_form("cross_entropy")
def _cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    row_max = logits.amax(1, keepdim=True)
    log_sum = (logits - row_max).exp().sum(1, keepdim=True).log()
    return log_sum - (gathered(logits, 1, labels) - row_max), row_max, log_sum


@composed_form("cross_entropy_backward")
def _cross_entropy_backward(
    g: Tensor, logits: Tensor, labels: Tensor, row_max: Tensor, log_sum: Tensor
) -> Tensor:
    is_label = labels == arange(logits.shape[1], device=g.device)
    return ((logits - row_max - log_sum).exp() - is_label) * g
