"""Scores in the data's own words and units, for a model and for its baseline alike."""

from __future__ import annotations

from typing import Any

import numpy as np

from .options import listing
from .scaling import Targets


def class_scores(
    classes: list[str], counts: np.ndarray, guesses: np.ndarray, hits: np.ndarray
) -> dict[str, Any]:
    """From how often each class occurs, is predicted, and both. A share of nothing is None."""
    by_class = [
        {
            "class": name,
            "count": count,
            "precision": hit / guessed if guessed else None,
            "recall": hit / count if count else None,
        }
        for name, count, guessed, hit in zip(
            classes, counts.tolist(), guesses.tolist(), hits.tolist(), strict=True
        )
    ]
    occurs = counts > 0
    recalls = hits[occurs] / counts[occurs]
    scores = {"balanced_accuracy": float(recalls.mean()) if recalls.size else 0.0, "by_class": by_class}
    missed = np.flatnonzero(occurs & (guesses == 0))
    if missed.size:
        names = [classes[at] for at in missed[np.argsort(-counts[missed], kind="stable")]]
        which, whose = ("class", "its") if missed.size == 1 else ("classes", "their")
        scores["warnings"] = [
            f"The model never predicts the {which} {listing(names)}, so it misses all of {whose} examples: "
            f"{counts[missed].sum():,} of the {counts.sum():,} that were scored."
        ]
    return scores


def error_scores(absolute: np.ndarray, squared: np.ndarray, targets: Targets) -> dict[str, Any]:
    """From each target's mean absolute and squared error, as scaled. Several targets have no one mean."""
    assert targets.scaling is not None
    maes, rmses = (np.stack([absolute, np.sqrt(squared)]) * np.array(targets.scaling.deviation)).tolist()
    units = targets.units or [""] * len(targets.names)
    errors = [
        {"mae": mae, "rmse": rmse} | ({"unit": unit} if unit else {})
        for mae, rmse, unit in zip(maes, rmses, units, strict=True)
    ]
    if len(errors) == 1:
        return errors[0]
    return {"by_target": [{"target": name, **each} for name, each in zip(targets.names, errors, strict=True)]}
