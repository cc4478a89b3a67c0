"""The schedule that follows a metric, not a count of steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import SupportsFloat

from ..core.ops.checks import expect_choice
from ..errors import ArgumentError
from .optimizer import Optimizer
from .scheduler import Scheduler


class ReduceLROnPlateau(Scheduler):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        expect_choice("ReduceLROnPlateau", "mode", mode, ("min", "max"))
        expect_choice("ReduceLROnPlateau", "threshold_mode", threshold_mode, ("rel", "abs"))
        if not 0 <= factor < 1:
            raise ArgumentError(f"ReduceLROnPlateau: factor must lie in [0, 1), got {factor}")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._per_group(optimizer, "min_lr", min_lr)
        self.best: float | None = None
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: SupportsFloat) -> None:
        self._once_per_call(partial(self._observe, float(metrics)))

    def _improves(self, metric: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        if self.best is None:
            return sign * metric > float("-inf")
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return sign * (metric - self.best) > margin

    def _observe(self, metric: float) -> None:
        self.last_epoch += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._scaled(1)
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = [
                max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=False)
            ]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=False)]
        self._write(rates)
