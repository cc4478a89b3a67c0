"""Predicting amounts; and generation, which is trained as a regression."""

from __future__ import annotations

import numpy as np

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..data import Dataset, Examples, Preprocessor
from ..data.dataset import Baseline
from ..data.preprocessor import Targets
from ..functional import mse_loss
from .base import DefaultModel, Scores, Task, Totals
from .networks import COSINE_DECAY, network_for, table_regressor

DIFFUSION = DefaultModel(
    "diffusion",
    "Learns to turn noise into points like the data's.",
    [{"type": "Diffusion", "name": "diffusion", "width": 48}],
    COSINE_DECAY | {"steps": 2000, "batch_size": 128, "lr": 8e-3, "warmup": 50},
)


class Regression(Task):
    name = reads_as = "regression"
    loss = staticmethod(mse_loss)

    def mean_loss(self, outputs: Tensor, targets: Tensor, all_targets: Tensor, smoothing: float) -> Tensor:
        return self.loss(outputs, targets, reduction="sum") / all_targets.numel()

    def sums(self, outputs: Tensor, targets: Tensor, counted: Tensor, width: int) -> list[Tensor]:
        """The loss, and the squared and the absolute errors; then each amount's absolute and squared ones."""
        outputs = outputs.reshape(targets.shape)
        loss = where(counted, self.loss(outputs, targets, reduction="none"), 0.0).sum()
        errors = where(counted, outputs - targets, 0.0)
        sums = [loss, errors.square().sum(), errors.abs().sum()]
        return sums + [each.reshape(-1, width).sum(0) for each in (errors.abs(), errors.square()) if width]

    def scores(self, totals: Totals, fitted: Preprocessor) -> Scores:
        scale = float(totals.truth.var(0, dtype=np.float64).sum()) * totals.examples
        scores = {"r2": 1 - float(totals.sums[1]) / scale if scale else 0.0}
        if targets := self.targets(fitted):
            errors = totals.sums[3:].reshape(2, -1) * len(targets.names) / max(totals.truth.size, 1)
            scores |= _in_units(errors, targets)
        return scores

    def baseline(self, data: Dataset) -> Baseline:
        assert isinstance(data.train, Examples) and isinstance(data.validation, Examples)
        truth = data.validation.targets.astype(np.float64)
        errors = mean_errors(truth - data.train.targets.mean(0, dtype=np.float64))
        return Baseline("mean", self.error_scores(data, errors, truth.var(0).mean()))

    def error_scores(self, data: Dataset, errors: np.ndarray, variance: float) -> Scores:
        """A baseline's, from its `mean_errors` and the variance of the targets."""
        loss, targets = errors[1].mean(), self.targets(data.preprocessor)
        scores = {"loss": float(loss), "r2": float(1 - loss / variance) if variance > 0 else 0.0}
        return scores | (_in_units(errors, targets) if targets else {}) | {"examples": len(data.validation)}

    def default_model(self, data: Dataset, for_own_model: bool) -> DefaultModel:
        is_plain_table = data.kind == "table" and not data.encoder
        return table_regressor(data) if is_plain_table and not for_own_model else network_for(data)


class Generation(Regression):
    """Drawing points like the data's. The targets are the inputs."""

    name = reads_as = "generation"
    generates, usage = "points", "generate {run} --samples 500"

    def targets(self, fitted: Preprocessor) -> None:
        """The errors are those of noise, which has no units."""

    def default_model(self, data: Dataset, for_own_model: bool) -> DefaultModel:
        return DIFFUSION


def mean_errors(errors: np.ndarray) -> np.ndarray:
    """(2, K): the absolute and the squared, for each of the last axis."""
    errors = errors.reshape(-1, errors.shape[-1])
    return np.stack([np.abs(errors).mean(0), (errors**2).mean(0)])


def _in_units(means: np.ndarray, targets: Targets) -> Scores:
    """From each target's mean absolute and squared error, as scaled. Several targets have no one mean."""
    assert targets.scaling is not None
    maes, rmses = (np.stack([means[0], np.sqrt(means[1])]) * np.array(targets.scaling.deviation)).tolist()
    units = targets.units or [""] * len(targets.names)
    errors = [
        {"mae": mae, "rmse": rmse} | ({"unit": unit} if unit else {})
        for mae, rmse, unit in zip(maes, rmses, units, strict=True)
    ]
    if len(errors) == 1:
        return errors[0]
    return {"by_target": [{"target": name, **each} for name, each in zip(targets.names, errors, strict=True)]}
