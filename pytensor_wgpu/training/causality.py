"""Finds out whether a model of tokens sees what it must predict, and runs it so that it cannot."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.generator import default_generator
from ..core.ops.creation import tensor
from ..data import IGNORE, Split
from ..nn import Module
from .objective import Objective, first_of

Look = Callable[[Callable[[Module], Any]], Awaitable[Any]]  # as `Trainer.look`

ROWS = 4  # of a test, each with a cut of its own
TOLERANCE = 2e-3  # of the largest logit: more than rounding, even in 16 bits
ABOVE_NOISE = 4  # times what the outputs move by themselves

WARNING = (
    "The model can see the answer: its outputs change when later tokens do. So it is scored by generating, "
    "each token from the earlier ones alone, and its training loss means little. Make its layers causal, "
    "as with causal=true or is_causal=true."
)


class CausalityTest:
    """Changes the tokens after a cut, and sees whether the scored outputs up to the cut move."""

    def __init__(self, split: Split, objective: Objective, batch_size: int, is_stateful: bool) -> None:
        self._split, self._objective, self._batch_size = split, objective, batch_size
        self._rows = batch_size if is_stateful else min(batch_size, ROWS)

    async def fails(self, look: Look) -> bool:
        if self._rows < self._batch_size:
            with suppress(Exception):  # a model may be made for one batch size
                return await self._sees_ahead(look)
            self._rows = self._batch_size
        return await self._sees_ahead(look)

    def _batches(self) -> list[tuple[np.ndarray, ...]]:
        """Inputs, targets, other tokens for the inputs, and each row's cut. The same each time."""
        count = max(self._rows, 2)
        inputs, targets = self._split.take(np.arange(count) * len(self._split) // count)
        if not _holds_answers(inputs, targets):
            return []
        draws, tokens = np.random.default_rng(0), np.unique(inputs)
        shifts = draws.integers(1, max(len(tokens), 2), inputs.shape)
        others = tokens[(np.searchsorted(tokens, inputs) + shifts) % len(tokens)]
        # At a scored place, since a model may rightly read its whole prompt in both directions.
        # Odd and even places in turn, since one that reads tokens in groups is causal at a group's end.
        preference = 1 + np.indices(targets.shape).sum(0) % 2 + draws.random(targets.shape)
        cuts = ((targets != IGNORE) * preference)[:, :-1].argmax(1)
        parts = (np.split(each, count // self._rows) for each in (inputs, targets, others, cuts))
        return list(zip(*parts, strict=True))

    async def _sees_ahead(self, look: Look) -> bool:
        for inputs, targets, others, cuts in self._batches():
            measure = partial(self._movement, look, inputs, targets, others)
            if not (moved := await measure(cuts)).any():
                continue
            # One cut for all rows, since a model may mix them. Without a cut, only noise moves the outputs.
            cut = cuts[moved.argmax()]
            again, noise = await measure(np.full_like(cuts, cut)), await measure(cuts + inputs.shape[1])
            if again.max() > ABOVE_NOISE * noise.max():
                return True
        return False

    async def _movement(
        self, look: Look, inputs: np.ndarray, targets: np.ndarray, others: np.ndarray, cuts: np.ndarray
    ) -> np.ndarray:
        """For each row, the most that an output moved; 0 if rounding explains that."""
        is_later = np.arange(inputs.shape[1]) > cuts[:, None]
        both = [inputs, np.where(is_later, others, inputs)]
        before, after = await look(lambda model: [self._logits(model, each, targets) for each in both])
        with np.errstate(invalid="ignore"):
            moved = np.where(is_later | (targets == IGNORE), 0, np.abs(after - before)).max(1)
            return np.where(moved > TOLERANCE * np.abs(before).max(), moved, 0)

    def _logits(self, model: Module, inputs: np.ndarray, targets: np.ndarray) -> Any:
        """(B, T): each target's logit above the mean. Each call has the same state and the same draws."""
        state = default_generator().get_state()
        model.reset_state()
        outputs = self._objective.outputs(model, tensor(inputs))
        default_generator().set_state(state)
        if not self._objective.fits(outputs):  # only the user's own loss knows what they mean
            return np.zeros(inputs.shape)
        logits = self._objective.shaped(outputs).float()
        return logits.gather(2, tensor(targets.clip(0)).unsqueeze(2)).squeeze(2) - logits.mean(2)


def _holds_answers(inputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether each target is the next input, as in text. It is not where blanks stand for the answer."""
    if inputs.ndim != 2 or inputs.shape != targets.shape or "f" in (inputs.dtype.kind, targets.dtype.kind):
        return False
    is_scored = targets != IGNORE
    is_followed = is_scored[:, :-1] & is_scored[:, 1:]  # an answer's last token may be no input
    return bool(is_followed.any() and (targets[:, :-1] == inputs[:, 1:])[is_followed].all())


def next_logits(model: Module, inputs: np.ndarray, place: int) -> Tensor:
    """(B, vocabulary), from the tokens up to `place` alone, as `Sampler` has them."""
    rows, prefix = len(inputs), inputs[:, : place + 1]
    with suppress(Exception):  # a model that takes only some lengths says so in its own way
        model.reset_state()
        if (outputs := first_of(model(tensor(prefix)))).shape[:-1] == prefix.shape:
            return outputs[:, -1].clone()
    model.reset_state()
    padded = np.pad(prefix, ((0, 0), (0, inputs.shape[1] - prefix.shape[1])))
    return first_of(model(tensor(padded))).reshape(rows, inputs.shape[1], -1)[:, place].clone()
