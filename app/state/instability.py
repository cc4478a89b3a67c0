"""Tells when a rate is too high although nothing has blown up, and which weights to go back to.

Bounded activations keep such a loss finite and low enough for the trainer's own guard, but it never falls.
"""

from __future__ import annotations

import numpy as np

from pytensor_wgpu.training import Run, Trainer

BLOCK, BLOCKS = 50, 3  # steps, and how many such blocks in a row must be worse than guessing
WORSE = 1.05  # times the loss of knowing nothing
FEWEST_VALIDATIONS = 3


def chance_loss(trainer: Trainer) -> float:
    """That of guessing, or of the untrained model if that is higher."""
    first = trainer.losses[:1]
    return float(max([trainer.data.baseline.scores["loss"], *first[np.isfinite(first)]]))


def is_below(run: Run, loss: float) -> bool:
    """By its training loss and by its latest validation."""
    losses = [run.report.get(name) for name in ("train_loss", "last_val_loss")]
    return all(not isinstance(each, float) or each <= loss for each in losses)


def unstable_loss(trainer: Trainer, since: int) -> float | None:
    """The mean loss, if from the step `since` on it has stayed worse than guessing, and jumped about.

    Under too low a rate it may be as high, but then each validation is a little lower than the last.
    """
    if trainer.step - since < BLOCK * BLOCKS or trainer.settings.divergence_factor is None:
        return None
    chance = chance_loss(trainer)
    blocks = trainer.losses[-BLOCK * BLOCKS :].reshape(BLOCKS, BLOCK).mean(1, dtype=np.float64)
    if not (blocks.min() > WORSE * chance and blocks[-1] > 0.8 * blocks[0]):
        return None
    held_out = np.array([each["loss"] for each in trainer.validations[-8:] if each["step"] > since])
    if len(held_out) < FEWEST_VALIDATIONS or held_out.mean() <= trainer.data.baseline.scores["loss"]:
        return None
    return float(blocks.mean()) if (held_out[1:] > WORSE * held_out[:-1]).any() else None
