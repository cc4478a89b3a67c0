"""The connectionist temporal classification (CTC) loss, by the forward algorithm."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core import Tensor
from ..core.modes import in_float32
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, as_ints, expect_floats, expect_integers
from ..core.ops.creation import arange, tensor
from ..core.ops.indexing import gathered, in_range, take_along
from ..core.ops.joining import pad, stack
from ..core.ops.pointwise import require
from ..errors import ArgumentError, ShapeError
from .losses import reduced

__all__ = ["ctc_loss"]

OP = "ctc_loss"
IMPOSSIBLE = -1e30  # a finite stand-in for log(0), which keeps the gradients free of NaN


def _lengths(name: str, given: Tensor | Sequence[int], log_probs: Tensor, limit: int) -> Tensor:
    lengths = (
        given if isinstance(given, Tensor) else tensor(as_ints(OP, [given], name), device=log_probs.device)
    )
    expect_integers(OP, name, lengths)
    if lengths.numel() != log_probs.shape[1]:
        raise ShapeError(f"{OP}: {name} needs {log_probs.shape[1]} entries, got shape {lengths.shape}")
    lengths = lengths.to(log_probs.device).long().reshape(-1, 1)
    return require(
        (lengths >= 0) & (lengths <= limit), lengths, f"{OP}: {name} has {{}}, outside 0 to {limit}"
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """`-log P(target)`, summed over its alignments to the steps of `log_probs`, `(T, N, C)` or `(T, C)`.

    `targets` is padded, `(N, S)`, or all in one vector, which has its lengths read back. The mean first
    divides by those lengths. A target that does not fit its input has an infinite loss, or with
    `zero_infinity` none, and adds nothing to the gradient.
    """
    expect_floats(OP, log_probs)
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or targets.ndim not in (1, 2):
        raise ShapeError(
            f"{OP}: expected (T, N, C) and targets (N, S), got {log_probs.shape} and {targets.shape}"
        )
    scores = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    if not 0 <= as_int(OP, "blank", blank) < scores.shape[2]:
        raise ArgumentError(f"{OP}: blank must be one of the {scores.shape[2]} classes, got {blank}")
    targets = targets.to(scores.device).long()
    steps = _lengths("input_lengths", input_lengths, scores, len(scores))
    sizes = _lengths("target_lengths", target_lengths, scores, targets.shape[-1])
    if targets.ndim == 1:
        places = sizes.cumsum(0) - sizes + arange(int(sizes.max()), device=scores.device)
        if int(sizes.sum()) > len(targets):
            raise ShapeError(f"{OP}: target_lengths add up to more than the {len(targets)} targets")
        targets = take_along(targets, 0, places.clamp(max=len(targets) - 1).flatten()).view(places.shape)
    if len(targets) != len(sizes):
        raise ShapeError(f"{OP}: a batch of {len(sizes)} has targets of shape {targets.shape}")
    losses = _losses(scores, targets, steps, sizes, blank, 0.0 if zero_infinity else math.inf)
    if reduction == "mean":
        losses = losses / sizes.squeeze(1).clamp(min=1)
    return reduced(OP, losses if log_probs.ndim == 3 else losses.squeeze(0), reduction)


@in_float32
def _losses(
    scores: Tensor, targets: Tensor, steps: Tensor, sizes: Tensor, blank: int, unfit: float
) -> Tensor:
    # The states are the labels, with a blank before, between and after them.
    states = arange(2 * targets.shape[1] + 1, device=scores.device)
    spread = take_along(pad(targets, (0, 1)), 1, states // 2)
    labels = in_range(OP, where((states % 2 == 1) & (states < 2 * sizes), spread, blank), scores.shape[2])
    may_skip = (states % 2 == 1) & (labels != pad(labels, (2, 0), value=-1)[:, :-2])
    emitted = gathered(scores, 2, labels.expand(len(scores), -1, -1)).clamp(min=IMPOSSIBLE)
    is_running = arange(len(scores), device=scores.device).view(-1, 1, 1) < steps
    alpha = where(states == 0, 0.0, IMPOSSIBLE).to(scores.dtype).expand(labels.shape)
    for step, runs in zip(emitted.unbind(), is_running.unbind(), strict=True):
        shifted = pad(alpha, (2, 0), value=IMPOSSIBLE)
        ways = stack([alpha, shifted[:, 1:-1], where(may_skip, shifted[:, :-2], IMPOSSIBLE)])
        alpha = where(runs, (ways.logsumexp(0) + step).clamp(min=IMPOSSIBLE), alpha)
    is_final = (states == 2 * sizes) | (states == 2 * sizes - 1)
    total = where(is_final, alpha, IMPOSSIBLE).logsumexp(1)
    # PyTorch's gradient also has the probabilities themselves, which a log_softmax before this cancels.
    mass = where(is_running, scores.exp(), 0.0).sum((0, 2))
    return where(total < IMPOSSIBLE / 2, unfit, mass - mass.detach() - total)
