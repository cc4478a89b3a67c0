"""`train --tune`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from ..profiler import tune_async
from ..training import Trainer
from .terminal import say

NOTHING_TO_TUNE = "There is nothing to tune: only large matrix products on a GPU have a choice of tiles."


def tuning_once(trainer: Trainer, then: Callable[[Trainer], Any] | None) -> Callable[[Trainer], Any]:
    """An `on_update` that tunes after the first step, which shows what products the model has."""
    first_step, is_due = trainer.step, True

    async def update(trainer: Trainer) -> None:
        nonlocal is_due
        if then:
            then(trainer)
        if is_due and trainer.step > first_step:
            is_due = False
            found = await tune_async(trainer.device)
            with tqdm.external_write_mode(sys.stderr):  # above the progress bar
                say("\n".join(f"tuned {each}" for each in found) or NOTHING_TO_TUNE)

    return update
