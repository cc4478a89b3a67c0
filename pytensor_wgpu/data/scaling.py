"""Standardised numbers, and targets that can be turned back into what the user's data said."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError
from . import limits
from .options import listing

FARTHEST = 1e6  # deviations: a value beyond it would overflow float32 in the first layers


@dataclass(frozen=True)
class Scaling:
    """A mean and a deviation for each entry of the last axis."""

    mean: list[float]
    deviation: list[float]

    @classmethod
    def fit(cls, values: np.ndarray) -> Scaling:
        """`values` is (N, C), with NaN where one is missing."""
        means, deviations = [], []
        for column in values.T:
            known = column[~np.isnan(column)].astype(np.float64)
            varies = known.size and known.min() < known.max()
            means.append(float(known.mean()) if known.size else 0.0)
            deviations.append((float(known.std()) if varies else 0.0) or 1.0)
        return cls(means, deviations)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """A missing value becomes the mean, which is 0."""
        scaled = (values - np.array(self.mean)) / np.array(self.deviation)
        return np.nan_to_num(scaled.clip(-FARTHEST, FARTHEST)).astype(np.float32)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * np.array(self.deviation) + np.array(self.mean)


@dataclass(frozen=True)
class Targets:
    """What is predicted: one of `classes`, or numbers under a `scaling`, in `units` where they are known."""

    names: list[str]
    classes: list[str] | None = None
    scaling: Scaling | None = None
    units: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if (self.classes is None) == (self.scaling is None):
            raise ArgumentError("targets have either classes or a scaling")
        if self.classes is not None:
            limits.check(f"the target {listing(self.names)}", len(self.classes), limits.CLASSES, "classes")
            if len(self.classes) < 2:
                raise ArgumentError(
                    f"the target {listing(self.names)} has only the class {listing(self.classes)}, "
                    "so there is nothing to learn"
                )

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    def decode(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        outputs, width = np.asarray(outputs, np.float64), len(self.classes or self.names)
        if outputs.ndim != 2 or outputs.shape[1] != width:
            raise ShapeError(f"decode: expected outputs of shape (N, {width}), got {outputs.shape}")
        if self.scaling is not None:
            return dict(zip(self.names, self.scaling.undo(outputs).T.tolist(), strict=True))
        assert self.classes is not None
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        chances = {f"p({name})": column for name, column in zip(self.classes, odds.T.tolist(), strict=True)}
        return {self.names[0]: [self.classes[index] for index in odds.argmax(1)], **chances}
