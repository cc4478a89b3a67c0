"""Choosing one of several classes."""

from __future__ import annotations

import numpy as np

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange
from ..data import IGNORE, Dataset, Examples, Preprocessor
from ..data.dataset import Baseline
from ..data.options import listing
from ..functional import cross_entropy
from .base import DefaultModel, Scores, Task, Totals
from .networks import network_for
from .photo_network import has_photo_classes, photo_cnn


class Classification(Task):
    name = reads_as = "classification"
    loss = staticmethod(cross_entropy)
    has_labels = True

    def output_shape(self, data: Dataset) -> tuple[int, ...]:
        return (*super().output_shape(data), len(data.classes or ()))

    def mean_loss(self, outputs: Tensor, targets: Tensor, all_targets: Tensor, smoothing: float) -> Tensor:
        logits, labels = outputs.flatten(0, -2), targets.flatten()
        return self.loss(logits, labels, reduction="sum", label_smoothing=smoothing) / labelled(all_targets)

    def sums(self, outputs: Tensor, targets: Tensor, counted: Tensor, width: int) -> list[Tensor]:
        """The loss, the hits, and the examples with no miss; then each class's predictions and hits."""
        labels = where(counted, targets, IGNORE)
        logits = outputs.reshape(labels.numel(), -1)
        loss = self.loss(logits, labels.flatten(), reduction="sum")
        predicted = logits.argmax(1).view(labels.shape)
        is_hit = predicted == labels
        is_exact = (is_hit | (labels == IGNORE)).all(1) & counted.any(1)
        sums = [loss, is_hit.sum().float(), is_exact.sum().float()]
        if width:
            is_guess = where(labels == IGNORE, -1, predicted).view(-1, 1) == arange(width)
            sums += [each.float().sum(0) for each in (is_guess, is_guess & is_hit.view(-1, 1))]
        return sums

    def scores(self, totals: Totals, fitted: Preprocessor) -> Scores:
        scores = {"accuracy": float(totals.sums[1]) / max(totals.truth.size, 1)}
        if classes := fitted.classes:
            counts = np.bincount(totals.truth, minlength=len(classes))
            scores |= _class_scores(classes, counts, *totals.sums[3:].reshape(2, -1))
        return scores

    def baseline(self, data: Dataset) -> Baseline:
        assert isinstance(data.train, Examples) and isinstance(data.validation, Examples)
        seen, truth = (split.targets[split.targets != IGNORE] for split in (data.train, data.validation))
        counts = np.bincount(seen, minlength=data.output_shape[-1])
        odds = (counts + 0.5) / (counts + 0.5).sum()
        loss = -np.log(odds[truth]).mean()
        accuracy = (truth == counts.argmax()).mean()
        balanced = (accuracy > 0) / max(np.count_nonzero(np.bincount(truth)), 1)
        scores = {"loss": float(loss), "accuracy": float(accuracy), "balanced_accuracy": float(balanced)}
        return Baseline("majority class", scores | {"examples": len(data.validation)})

    def default_model(self, data: Dataset, for_own_model: bool) -> DefaultModel:
        is_from_nothing = has_photo_classes(data) and not (data.encoder or for_own_model)
        return photo_cnn(data) if is_from_nothing else network_for(data)


def labelled(targets: Tensor) -> Tensor:
    """How many labels a mean loss is over."""
    return (targets != IGNORE).sum().clamp(min=1)


def _class_scores(classes: list[str], counts: np.ndarray, guesses: np.ndarray, hits: np.ndarray) -> Scores:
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
