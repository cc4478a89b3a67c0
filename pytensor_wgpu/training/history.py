"""What a run has measured so far, and which of its weights were best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..tasks.base import Scores
from .run import Run

RECENT = 100  # the most steps that a reported training loss is averaged over
MAX_SKIPPED = 5  # non-finite steps in a row. Fewer can be bad batches

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Best:
    """The best scheduled validation. One that a pause caused is left out, so pausing changes no result."""

    step: int
    loss: float
    size: int  # of the pass that gave `loss`: only passes of one size see the same examples
    since: int  # the step from which patience counts
    weights: Weights


class History:
    """The losses, validations and best weights so far. No entry changes, so checkpoints share them."""

    def __init__(
        self, losses: np.ndarray | None = None, validations: Sequence[dict[str, Any]] = (), keep: str = "best"
    ) -> None:
        self._buffer = np.array([] if losses is None else losses, np.float32)
        self.step = len(self._buffer)
        self.skipped = int(np.isnan(self._buffer).sum())
        self.validations = list(validations)
        self.best: Best | None = None
        self.stopped_early = False
        self.untrained: float | None = None  # the loss before the first step, if that step's is too noisy
        self.is_pretrained = False
        self.keeps_last = keep == "last"  # then `best` only serves patience and the tests for divergence

    @classmethod
    def of(cls, run: Run) -> History:
        assert run.state is not None
        history = cls(run.state["losses"], run.validations, run.settings.keep)
        history.stopped_early = bool(run.report.get("stopped_early"))
        history.untrained = run.state.get("untrained_loss")
        history.is_pretrained = bool(run.state.get("is_pretrained"))
        if best := run.state.get("best"):
            weights = run.best_weights | best["changes"]
            history.best = Best(best["step"], best["loss"], best["size"], best["since"], weights)
        elif history.is_validated and run.settings.validates_at(run.step):  # of format 1
            history.best = Best(run.step, run.validations[-1]["loss"], 0, run.step, run.weights)
        return history

    def to_save(self, weights: Weights) -> tuple[Weights, dict[str, Any]]:
        """How the best weights differ from these last ones, and what resuming needs."""
        state: dict[str, Any] = {"losses": self.losses}
        state |= {"untrained_loss": self.untrained, "is_pretrained": self.is_pretrained}
        if (best := self.best) is None:
            return {}, state
        changes = {name: x for name, x in best.weights.items() if x is not weights[name]}
        is_last = self.best_step == self.step
        state["best"] = {name: getattr(best, name) for name in ("step", "loss", "size", "since")}
        state["best"]["changes"] = changes if is_last and best.step != self.step else {}
        return {} if is_last else changes, state

    @property
    def losses(self) -> np.ndarray:
        """The training loss of every step, with NaN for one that was skipped."""
        view = self._buffer[: self.step]
        view.flags.writeable = False
        return view

    def extend(self, losses: np.ndarray) -> None:
        end = self.step + len(losses)
        if end > len(self._buffer):
            self._buffer = np.concatenate([self.losses, np.zeros(end, np.float32)])
        self._buffer[self.step : end] = losses
        self.step, self.skipped = end, self.skipped + int(np.isnan(losses).sum())

    @property
    def train_loss(self) -> float | None:
        """The mean over the last tenth of the steps so far, or the last hundred if that is fewer."""
        recent = self.losses[-averaged_steps(self.step) :]
        recent = recent[~np.isnan(recent)]
        return float(recent.mean(dtype=np.float64)) if recent.size else None

    @property
    def is_validated(self) -> bool:
        return bool(self.validations) and self.validations[-1]["step"] == self.step

    @property
    def best_step(self) -> int:
        if self.best is None or self.keeps_last:
            return self.step
        is_better = self.is_validated and self.validations[-1]["loss"] <= self.best.loss
        return self.step if is_better else self.best.step

    @property
    def best_scores(self) -> Scores:
        """The scores of the best weights; or the latest scores, if those weights were not validated."""
        step = self.best_step
        return next((each for each in reversed(self.validations) if each["step"] == step), self.latest_scores)

    @property
    def latest_scores(self) -> Scores:
        return self.validations[-1] if self.validations else {"loss": None}

    def rescore_best(self, scores: Scores, size: int) -> None:
        assert self.best is not None
        best = self.best = replace(self.best, loss=scores["loss"], size=size)
        self.validations = [each | scores if each["step"] == best.step else each for each in self.validations]

    def add_validation(self, scores: Scores, size: int, weights: Weights, is_planned: bool) -> None:
        """Records the present step's validation. A tie goes to the later weights, but is no improvement."""
        step, loss, best = self.step, scores["loss"], self.best
        if best is not None and best.step == step:
            self.best = Best(step, loss, size, best.since, weights)
        elif is_planned and (best is None or loss <= best.loss):
            self.best = Best(step, loss, size, best.since if best and loss == best.loss else step, weights)
        if self.is_validated:
            self.validations.pop()
        outdated = {self.latest_scores.get("step"), best and best.step} - {self.best and self.best.step}
        self.validations = [_brief(each) if each["step"] in outdated else each for each in self.validations]
        self.validations.append({"step": step, "train_loss": self.train_loss, **scores})

    def reset_patience(self) -> None:
        """Lets a run that stopped early train on, with its patience counted from now."""
        if self.stopped_early and self.best:
            self.best = replace(self.best, since=self.step)
        self.stopped_early = False

    def skipped_from(self, new: int) -> int | None:
        """The first of `MAX_SKIPPED` skipped steps in a row, if the last `new` steps completed such a run."""
        start = max(self.step - new - MAX_SKIPPED + 1, 0)
        found = np.isnan(self.losses[start:]).tobytes().find(b"\1" * MAX_SKIPPED)
        return None if found < 0 else start + found


def averaged_steps(step: int) -> int:
    """How many of the latest steps a reported training loss is the mean of."""
    return min(step // 10 + 1, RECENT)


def _brief(scores: Scores) -> Scores:
    """The scores without lists such as `by_class`, which only the best and the latest validation keep."""
    return {name: score for name, score in scores.items() if not isinstance(score, list)}
