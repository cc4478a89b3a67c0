"""Scores a model on a split. Sums stay on the device until the end."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core import Tensor
from ..core.compile import compile
from ..core.nested import map_leaves
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange, tensor, zeros
from ..core.ops.joining import stack
from ..data import IGNORE, Examples, Split, Tokenizer, TokenStream
from ..functional import cross_entropy
from ..nn import Module
from .aside import aside, carries_state
from .batches import Arguments, Batches
from .objective import Objective
from .order import stride_of

PADDING = 2**31 - 1  # as a count of targets to skip: all of them
MOST_RESIDENT_TOKENS = 2**20  # of a longer text, passes read far less than it would take to upload


class Scorer:
    """Holds what all passes over one split share: the examples, and the compiled function."""

    def __init__(
        self, model: Module, split: Split, objective: Objective, batch_size: int, tokenizer: Tokenizer | None
    ) -> None:
        if tokenizer is not None:  # the examples may be shorter or longer than those that were trained on
            lengths = split.take(np.arange(1))[1].shape[1:]
            objective = replace(objective, output_shape=(*lengths, objective.output_shape[-1]))
        self.model, self.split, self.objective, self.tokenizer = model, split, objective, tokenizer
        self.is_stateful = carries_state(model)
        self.batch_size = batch_size if self.is_stateful else min(batch_size, len(split))
        is_long_text = isinstance(split, TokenStream) and len(split) > MOST_RESIDENT_TOKENS
        self.batches = Batches(split, may_stay=not is_long_text)
        self.sums = zeros(3)  # of losses, of hits or squared errors, and of examples with no miss
        self.add = compile(_Sums(model, self.batches, objective, self.sums))


class _Sums:
    """Apart from the scorer, so that the compiled function makes no reference cycle."""

    def __init__(self, model: Module, batches: Batches, objective: Objective, sums: Tensor) -> None:
        self._model, self._batches, self._objective, self._sums = model, batches, objective, sums

    def __call__(self, arguments: Arguments, skipped: Tensor, unpadded: int | None) -> bool:
        """Leaves out the first `skipped` targets of each example. Says whether there is more than a loss."""
        objective = self._objective
        inputs, targets = self._batches.batch(arguments)
        outputs = objective.outputs(self._model, inputs)
        loss = hits = exact = inputs.new_zeros(()).float()
        if is_scored := objective.custom is None or objective.fits(outputs):
            rows = targets.reshape(len(targets), -1)
            counts = arange(rows.shape[1]) >= skipped.unsqueeze(1)
            if targets.is_floating_point():
                loss = hits = where(counts, (outputs.reshape(rows.shape) - rows).square(), 0.0).sum()
            else:
                labels = where(counts, rows, IGNORE)
                logits = outputs.reshape(labels.numel(), -1)
                loss = cross_entropy(logits, labels.flatten(), reduction="sum")
                is_hit = logits.argmax(1).view(labels.shape) == labels
                hits = is_hit.sum().float()
                exact = ((is_hit | (labels == IGNORE)).all(1) & counts.any(1)).sum().float()
        if unpadded is not None:  # a mean that cannot be masked, so the padding is cut off
            kept = map_leaves(lambda x: x[:unpadded] if _is_batch(x, len(targets)) else x, outputs)
            loss = objective.custom_loss(kept, targets[:unpadded]) * unpadded
        self._sums += stack([loss, hits, exact])
        return is_scored


def _is_batch(thing: object, size: int) -> bool:
    return isinstance(thing, Tensor) and thing.shape[:1] == (size,)


class Pass:
    """One pass over at most `most_batches` batches, spread evenly over the split. It can run in parts."""

    def __init__(self, scorer: Scorer, most_batches: int | None = None) -> None:
        self._scorer = scorer
        self._indices, self._skipped = _plan(scorer, most_batches)
        self._done = 0
        self._carried: list[Tensor] = []
        self._is_scored = True

    @property
    def left(self) -> int:
        return len(self._indices) - self._done

    def advance(self, turns: Iterator[object]) -> Tensor:
        """Submits a batch for each of `turns`, while there are any, and gives the sums so far."""
        scorer, model = self._scorer, self._scorer.model
        with aside(model):
            if not self._done:
                scorer.sums.zero_()
            for buffer, values in zip(model.buffers(), self._carried, strict=False):
                buffer.copy_(values)
            for batch, _ in zip(range(self._done, len(self._indices)), turns, strict=False):
                skipped = self._skipped[batch]
                unpadded = None if scorer.objective.custom is None else int((skipped != PADDING).sum())
                arguments = scorer.batches.arguments(self._indices[batch])
                self._is_scored = scorer.add(arguments, tensor(skipped), unpadded)
                self._done += 1
            if scorer.is_stateful:
                self._carried = [buffer.clone() for buffer in model.buffers()]
        return scorer.sums.clone()

    def scores(self, sums: np.ndarray) -> dict[str, float]:
        """From the last sums. The loss is a mean over targets, in nats or in squared scaled units."""
        scorer, (loss, hits, exact) = self._scorer, sums.tolist()
        examples = int((self._skipped != PADDING).sum())
        count, scale = self._targets
        is_custom = scorer.objective.custom is not None
        scores = {"loss": loss / (examples if is_custom else count)}
        if self._is_scored and scorer.split.take(self._indices[0, :1])[1].dtype.kind == "f":
            scores["r2"] = 1 - hits / scale if scale else 0.0
        elif self._is_scored:
            scores["accuracy"] = hits / count
            if scale and not is_custom:
                scores["bits_per_byte"] = loss / math.log(2) / scale
            if scorer.tokenizer is not None and isinstance(scorer.split, Examples):
                scores["exact_match"] = exact / examples
        return scores | {"examples": examples}

    @cached_property
    def _targets(self) -> tuple[int, float]:
        """How many targets count. Also their bytes if they are tokens, or their sum of squared deviations."""
        split, tokenizer = self._scorer.split, self._scorer.tokenizer
        count = byte_count = 0
        numbers = []
        for indices, skipped in zip(self._indices, self._skipped, strict=True):
            rows = split.take(indices)[1].reshape(len(indices), -1)
            if rows.dtype.kind == "f":
                numbers.append(rows[skipped != PADDING])
                continue
            labels = rows[(np.arange(rows.shape[1]) >= skipped[:, None]) & (rows != IGNORE)]
            count += len(labels)
            byte_count += int(tokenizer.byte_lengths[labels].sum()) if tokenizer else 0
        if not numbers:
            return max(count, 1), byte_count
        truth = np.concatenate(numbers)
        return truth.size, float(truth.var(0, dtype=np.float64).sum()) * len(truth)


def _plan(scorer: Scorer, most_batches: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For each batch, its examples, and how many leading targets of each to leave out."""
    split, size = scorer.split, scorer.batch_size
    in_lanes = scorer.is_stateful and not isinstance(split, Examples)
    stride = stride_of(split) if in_lanes or isinstance(split, TokenStream) else 1
    total = -(-(len(split) - 1) // stride) + 1
    count = min(total, size * (most_batches or total))
    starts = (np.arange(count) if scorer.is_stateful else np.arange(count) * total // count) * stride
    indices = np.minimum(starts, len(split) - 1)  # a text's last window overlaps the one before
    skipped = starts - indices if isinstance(split, TokenStream) else np.zeros(count, np.int64)
    padding = -count % size
    both = np.stack([np.pad(indices, (0, padding)), np.pad(skipped, (0, padding), constant_values=PADDING)])
    both = both.reshape(2, size, -1).swapaxes(1, 2) if in_lanes else both.reshape(2, -1, size)
    return both[0], both[1]
