"""What a run has measured so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .divergence import PATIENCE

RECENT = 100  # the most steps that a reported training loss is averaged over
BLOWN_UP = 10  # times the loss of an untrained model


class History:
    """Entries are only ever added, so a checkpoint can share them."""

    def __init__(self, losses: np.ndarray | None = None, validations: Sequence[dict[str, Any]] = ()) -> None:
        self._buffer = np.array([] if losses is None else losses, np.float32)
        self.step = len(self._buffer)
        self.skipped = int(np.isnan(self._buffer).sum())
        self.validations = list(validations)

    @property
    def losses(self) -> np.ndarray:
        """Of every step, with NaN for one that was refused."""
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
        recent = _finite(self.losses[-min(self.step // 10 + 1, RECENT) :])
        return float(recent.mean(dtype=np.float64)) if recent.size else None

    @property
    def is_validated(self) -> bool:
        return bool(self.validations) and self.validations[-1]["step"] == self.step

    def refused_from(self, new: int) -> int | None:
        """Where a run of refused steps began, if it grew too long within the last `new` steps."""
        start = max(self.step - new - PATIENCE + 1, 0)
        found = np.isnan(self.losses[start:]).tobytes().find(b"\1" * PATIENCE)
        return None if found < 0 else start + found

    def looks_sound(self, baseline: float) -> bool:
        """Whether the weights are worth going back to: a loss that is blowing up stays finite for a while."""
        latest = _finite(self.losses[-2:]).tolist()
        if self.is_validated:
            latest.append(self.validations[-1]["loss"])
        ceiling = BLOWN_UP * max([1.0, baseline, *np.abs(_finite(self.losses[:1]))])
        return bool(latest) and max(latest) <= ceiling


def _finite(losses: np.ndarray) -> np.ndarray:
    return losses[~np.isnan(losses)]
