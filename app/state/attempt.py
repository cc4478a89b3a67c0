"""One run as the page knows it: in training, waiting for its data, or kept for comparison."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pytensor_wgpu.training import Predictor, Run, Trainer

from ..ui.charts import thinned
from .recipe import Recipe

MOST_POINTS = 200  # of a curve
LARGEST_KEPT = 2**23  # bytes of weights that an earlier run holds on to

Curve = tuple[np.ndarray, np.ndarray]  # steps and values


def weight_bytes(run: Run) -> int:
    """Of the last and the best weights. A tied weight counts once."""
    return sum(
        {id(each): each.nbytes for each in (*run.weights.values(), *run.best_changes.values())}.values()
    )


@dataclass(eq=False)
class Attempt:
    """A trainer goes on from `saved`, if there is one; or starts from the weights of `inherited`."""

    saved: Run | None = None
    trainer: Trainer | None = None
    predictor: Predictor | None = None
    inherited: Run | None = None
    ended: Earlier | None = None

    @property
    def run(self) -> Run | None:
        """The last good checkpoint."""
        return (self.trainer and self.trainer.checkpoint) or self.saved

    @property
    def step(self) -> int:
        return self.trainer.step if self.trainer else self.saved.step if self.saved else 0

    @property
    def report(self) -> dict[str, Any]:
        return self.trainer.report() if self.trainer else self.saved.report if self.saved else {}

    def curves(self) -> dict[str, Curve]:
        """ "train" and "loss" are the two losses, and "score" is validation's accuracy or R²."""
        losses, validations = np.zeros(0), []
        if self.trainer:
            losses, validations = self.trainer.losses, self.trainer.validations
        elif self.saved:
            losses, validations = (self.saved.state or {}).get("losses", losses), self.saved.validations
        some = validations[: -1 : len(validations) // MOST_POINTS + 1] + validations[-1:]
        steps = np.array([each["step"] for each in some], float)
        return {
            "train": thinned(losses, MOST_POINTS),
            "loss": (steps, np.array([each["loss"] for each in some], float)),
            "score": (
                steps,
                np.array([each.get("accuracy", each.get("r2", np.nan)) for each in some], float),
            ),
        }


@dataclass(eq=False)
class Earlier:
    """A run that has ended. Until a reload, the latest keeps its weights, and so does any small one."""

    number: int
    recipe: Recipe
    step: int
    curves: dict[str, Curve]
    run: Run | None = field(default=None, repr=False)

    def lighten(self) -> None:
        if self.run and weight_bytes(self.run) > LARGEST_KEPT:
            self.run = None

    def last(self, curve: str) -> float | None:
        values = self.curves[curve][1]
        return float(values[-1]) if len(values) and np.isfinite(values[-1]) else None

    @cached_property
    def as_json(self) -> dict[str, Any]:
        curves = {
            name: [[float(f"{each:.7g}") if np.isfinite(each) else None for each in axis] for axis in curve]
            for name, curve in self.curves.items()
        }
        return {"number": self.number, "recipe": self.recipe.to_json(), "step": self.step, "curves": curves}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Earlier:
        pairs = {name: np.array(saved["curves"][name], float) for name in ("train", "loss", "score")}
        curves = {name: (steps, values) for name, (steps, values) in pairs.items()}
        return cls(int(saved["number"]), Recipe.from_json(saved["recipe"]), int(saved["step"]), curves)
