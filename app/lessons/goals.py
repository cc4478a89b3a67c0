"""A lesson's goal: bounds on what can be measured of a run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import checks
from .checks import LessonError

MOST_CONDITIONS = 6


class Measure(NamedTuple):
    label: str
    format: str
    more_is_better: bool

    def shown(self, value: float | None) -> str:
        return "–" if value is None else format(value, self.format)


MEASURES = {
    "val_accuracy": Measure("Validation accuracy", ".1%", True),
    "val_exact_match": Measure("Whole answers right", ".1%", True),
    "val_r2": Measure("Validation R²", ".3f", True),
    "val_loss": Measure("Validation loss", ".3f", False),
    "train_loss": Measure("Training loss", ".3f", False),
    "loss_share": Measure("Loss, as a share of the baseline's", ".0%", False),
    "val_bits_per_byte": Measure("Bits per byte", ".2f", False),
    "steps": Measure("Steps", ",.0f", True),
    "finished": Measure("Run done", ".0%", True),
    "parameters": Measure("Parameters", ",.0f", False),
    "dead_share": Measure("Dead units in the worst layer", ".0%", False),
    "sample_fit": Measure("Fit of the samples to the shape", ".0%", True),
    "shards": Measure("Shards", ",.0f", True),
    "split_difference": Measure("Difference in loss", ".1e", False),
}

Measured = Mapping[str, float | None]


@dataclass(frozen=True)
class Condition:
    measure: str
    bound: float
    is_floor: bool

    @classmethod
    def parse(cls, given: Any) -> Condition:
        checks.record("a condition of the goal", given, ["measure"], ["at_least", "at_most"])
        measure = checks.one_of("the goal's measure", given["measure"], MEASURES)
        if len(given) != 2:
            raise LessonError(f"the condition on {measure} needs either 'at_least' or 'at_most'")
        is_floor = "at_least" in given
        return cls(
            measure,
            checks.number(f"the bound on {measure}", given["at_least" if is_floor else "at_most"]),
            is_floor,
        )

    def holds(self, measured: Measured) -> bool:
        value = measured.get(self.measure)
        if value is None or not math.isfinite(value):
            return False
        return value >= self.bound if self.is_floor else value <= self.bound

    def __str__(self) -> str:
        measure = MEASURES[self.measure]
        return f"{measure.label} {'≥' if self.is_floor else '≤'} {measure.shown(self.bound)}"


@dataclass(frozen=True)
class Goal:
    """It is reached when all its conditions hold at once. `conclusion` is shown only then."""

    conditions: tuple[Condition, ...]
    conclusion: str

    @classmethod
    def parse(cls, given: Any) -> Goal:
        checks.record("the goal", given, ["conditions"], ["conclusion"])
        conditions = checks.listed("the goal's conditions", given["conditions"], MOST_CONDITIONS, 1)
        conclusion = checks.text("the goal's conclusion", given.get("conclusion", ""), 1000)
        return cls(tuple(map(Condition.parse, conditions)), conclusion)

    @property
    def measures(self) -> set[str]:
        return {condition.measure for condition in self.conditions}

    def is_reached(self, measured: Measured) -> bool:
        return all(condition.holds(measured) for condition in self.conditions)
