"""The schedule that follows a metric."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, SupportsFloat

from ..core.ops.checks import expect_choice
from ..errors import ArgumentError
from .optimizer import Optimizer
from .scheduler import LRScheduler, PerGroup


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` steps.

    Call `step(metric)`. An improvement must exceed `threshold`, as a share of the best value ("rel") or as a
    difference ("abs"). The `cooldown` steps after a reduction do not count, and reductions of up to `eps` are
    skipped.
    """

    _SETTINGS = ("factor", "patience", "best", "num_bad_epochs")
    _needs_metric = True

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self._attach(optimizer, verbose)
        expect_choice("ReduceLROnPlateau", "mode", mode, ("min", "max"))
        expect_choice("ReduceLROnPlateau", "threshold_mode", threshold_mode, ("rel", "abs"))
        if not 0 <= factor < 1:
            raise ArgumentError(f"ReduceLROnPlateau: factor must lie in [0, 1), got {factor}")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr  # for groups added later
        self.last_epoch = 0
        self._reset()

    @property
    def mode_worse(self) -> float:
        return math.inf if self.mode == "min" else -math.inf

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _reset(self) -> None:
        self.best, self.num_bad_epochs, self.cooldown_counter = self.mode_worse, 0, 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        self._once_per_call(partial(self._observe, float(metrics), epoch))

    def is_better(self, metric: float, best: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        is_relative = self.threshold_mode == "rel"
        bar = best * (1 + sign * self.threshold) if is_relative else best + sign * self.threshold
        return sign * metric > sign * bar

    _is_better = is_better

    def _observe(self, metric: float, epoch: int | None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.is_better(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_lrs(self._scaled_lrs(1))

    def _reduce_lr(self, epoch: int) -> None:
        rates = self._scaled_lrs(1)
        if self.default_min_lr is not None:
            self.min_lrs += [self.default_min_lr] * (len(rates) - len(self.min_lrs))
        lowered = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=False)]
        self._set_lrs(
            [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=False)]
        )

    def state_dict(self) -> dict[str, Any]:
        """`best` is None until there is one, since JSON has no infinity."""
        return super().state_dict() | {"best": None if self.best == self.mode_worse else self.best}

    def _install_state(self, state: dict[str, Any]) -> None:
        state.pop("mode_worse", None)
        super()._install_state(state)
        if state["best"] is None:
            self.best = self.mode_worse
