"""Chooses a head's L2 penalty by cross-validation of a linear model on the encoder's features, in NumPy.

No one penalty suits all data: labels that the features tell clearly want a hundredth of what noisy ones want.
A *strength* is the penalty times the count of examples, which varies little with that count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator

import numpy as np

FACTORS = (300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03)  # on the usual strength, each fitted from the one before
FOLDS = 5
MAX_ROWS, FEWEST_ROWS_AN_OUTPUT = 4000, 8
MAX_WORK = 5 * 10**7  # rows × features × outputs × folds. With many rows, one fold is enough
ITERATIONS, MEMORY, TOLERANCE = 40, 8, 1e-4

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # gives the value and the gradient


def normalised(features: np.ndarray, other_inputs: int) -> tuple[np.ndarray, float]:
    """As `FeatureNorm` gives them once it has seen them all, and the variance that it divides by."""
    own, others = np.split(features, [features.shape[1] - other_inputs], 1)
    variance = float(own.var(0).sum()) or 1.0
    return np.concatenate([(own - own.mean(0)) / math.sqrt(variance), others / 4], 1), variance


def choose_factor(
    features: np.ndarray, targets: np.ndarray, classes: int, strength: float
) -> Generator[None, None, float]:
    """The best of `FACTORS` on `strength`. It yields after each short piece of work.

    `features` are as `FeatureNorm` gives them. `targets` are labels, or without `classes` rows of amounts.
    A few examples say little, so a factor must win by more the further it is from 1.
    """
    x, truth, is_held = _folds(features, targets, classes)
    if not (is_held.any() and np.isfinite(x).all()):
        return 1.0
    shape = x.shape[1], is_held.shape[1], truth.shape[-1]
    weights, scores = np.zeros(shape, np.float32), {}
    for factor in FACTORS:
        weights = yield from _minimise(_penalised(x, truth, ~is_held, classes, factor * strength), weights)
        held = float(_losses(np.tensordot(x, weights, 1), truth, classes)[0][is_held].sum())
        surprise = held if classes else is_held.sum() / 2 * math.log(held + 1e-9)  # in nats
        scores[factor] = surprise + math.log(factor) ** 2 / 3
        if scores[factor] > min(scores.values()):
            break
    return float(min(scores, key=scores.__getitem__))


def _folds(
    features: np.ndarray, targets: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs (N, D + 1) with a constant, targets (N, 1, K), and which rows each fold holds out (N, F)."""
    outputs = classes or targets.shape[1]
    per_row = features.shape[1] * outputs
    count = min(len(features), MAX_ROWS, max(MAX_WORK // per_row, FEWEST_ROWS_AN_OUTPUT * outputs))
    # In the targets' order, so that each fold gets its share of each class. A folder's order may be by time.
    order = np.argsort(targets if classes else targets[:, 0], kind="stable")
    rows = order[np.arange(count) * len(order) // count]
    folds = np.arange(min(max(MAX_WORK // (count * per_row), 1), FOLDS))
    is_held = (np.arange(count) % FOLDS)[:, None] == folds
    x, truth = np.pad(features[rows], ((0, 0), (0, 1)), constant_values=1), targets[rows]
    if classes:
        is_held &= (np.bincount(truth)[truth] > 1)[:, None]  # nothing could predict a class's only example
        truth = truth[:, None] == np.arange(classes)
    return x, truth[:, None].astype(np.float32), is_held


def _losses(outputs: np.ndarray, truth: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss in each fold (N, F), and its gradient (N, F, K)."""
    if not classes:
        errors = outputs - truth
        return np.square(errors).mean(-1), errors * np.float32(2 / truth.shape[-1])
    shifted = outputs - outputs.max(-1, keepdims=True)
    odds = np.exp(shifted)
    total = odds.sum(-1, keepdims=True)
    return np.log(total[..., 0]) - (shifted * truth).sum(-1), odds / total - truth


def _penalised(
    x: np.ndarray, truth: np.ndarray, is_used: np.ndarray, classes: int, strength: float
) -> Objective:
    """Of all folds' weights (D + 1, F, K) at once. The bias has no penalty."""

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _losses(np.tensordot(x, weights, 1), truth, classes)
        gradient = np.tensordot(x.T, slopes * is_used[..., None], 1)
        gradient[:-1] += strength * weights[:-1]
        return float(losses[is_used].sum()) + strength / 2 * _dot(weights[:-1], weights[:-1]), gradient

    return objective


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b))


def _minimise(objective: Objective, point: np.ndarray) -> Generator[None, None, np.ndarray]:
    """L-BFGS with a backtracking line search. Unlike `optim.LBFGS`, it can wait between two iterations."""
    value, gradient = objective(point)
    pairs: list[tuple[np.ndarray, np.ndarray, float]] = []  # a step, the gradient's change, and their product
    for _ in range(ITERATIONS):
        yield
        step, shares = -gradient, []
        for s, y, curvature in reversed(pairs):
            shares.append(_dot(s, step) / curvature)
            step -= shares[-1] * y
        step *= pairs[-1][2] / _dot(pairs[-1][1], pairs[-1][1]) if pairs else 1.0
        for s, y, curvature in pairs:
            step += (shares.pop() - _dot(y, step) / curvature) * s
        for _ in range(20):
            new_value, new_gradient = objective(point + step)
            if new_value <= value + 1e-4 * _dot(gradient, step):
                break
            step /= 4
        else:
            break
        change, is_done = new_gradient - gradient, value - new_value < TOLERANCE * value
        point, value, gradient = point + step, new_value, new_gradient
        if (curvature := _dot(step, change)) <= 0 or (is_done and len(pairs) > 2):
            break
        pairs = [*pairs[1 - MEMORY :], (step, change, curvature)]
    return point
