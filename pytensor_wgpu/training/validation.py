"""Scores a model on a split. Sums and predictions stay on the device until the end."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.compile import compile
from ..core.nested import map_leaves
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange, tensor, zeros
from ..core.ops.joining import stack
from ..data import IGNORE, Examples, Preprocessor, Split, TokenStream
from ..data.preprocessor import Supervised
from ..data.scaling import Targets
from ..data.scores import class_scores, error_scores
from ..functional import cross_entropy
from ..nn import Module
from . import causality
from .aside import aside, carries_state
from .batches import Arguments, Batches
from .objective import Objective
from .order import stride_of

PADDING = 2**31 - 1  # as a count of targets to skip: all of them
MOST_RESIDENT_TOKENS = 2**20  # of a longer text, passes read far less than it would take to upload

# Scoring by generating calls the model once for each place in a batch.
CALLS_PER_BATCH = 2  # that the usual pass would have taken
MOST_CALLS = 1024  # unless one batch of whole answers needs more
PLACES_IN_TEXT = 16  # of each window


class Scorer:
    """Holds what all passes over one split share: the examples, and the compiled function."""

    def __init__(
        self,
        model: Module,
        split: Split,
        objective: Objective,
        batch_size: int,
        preprocessor: Preprocessor | None,
    ) -> None:
        self.tokenizer = preprocessor.tokenizer if preprocessor else None
        self.targets = preprocessor.targets if isinstance(preprocessor, Supervised) else None
        if self.tokenizer is not None:  # the examples may be shorter or longer than those trained on
            lengths = split.take(np.arange(1))[1].shape[1:]
            objective = replace(objective, output_shape=(*lengths, objective.output_shape[-1]))
        self.model, self.split, self.objective = model, split, objective
        self.has_answers = self.tokenizer is not None and isinstance(split, Examples)
        self.is_stateful = carries_state(model)
        self.batch_size = batch_size if self.is_stateful else min(batch_size, len(split))
        is_long_text = isinstance(split, TokenStream) and len(split) > MOST_RESIDENT_TOKENS
        self.batches = Batches(split, may_stay=not is_long_text)
        self.sums = zeros(3)  # of losses, of hits or squared errors, and of examples with no miss
        tally = _Sums(model, self.batches, objective, self.sums, self.targets)
        self.add, self.add_outputs = compile(tally), tally.add
        rows = batch_size if self.is_stateful else min(batch_size, causality.ROWS)
        self.causality = causality.CausalityTest(split, objective, rows)


class _Sums:
    """Apart from the scorer, so that the compiled function makes no reference cycle."""

    def __init__(
        self, model: Module, batches: Batches, objective: Objective, sums: Tensor, targets: Targets | None
    ) -> None:
        self._model, self._batches, self._objective, self._sums = model, batches, objective, sums
        self._width = len(targets.names) if targets else 0

    def __call__(
        self, arguments: Arguments, skipped: Tensor, unpadded: int | None
    ) -> tuple[bool, Tensor | None]:
        """Says whether there is more than a loss, and gives what `add` does."""
        objective = self._objective
        inputs, targets = self._batches.batch(arguments)
        outputs = objective.outputs(self._model, inputs)
        is_scored = objective.custom is None or objective.fits(outputs)
        return is_scored, self.add(outputs, targets, skipped, unpadded, is_scored)

    def add(
        self, outputs: Any, targets: Tensor, skipped: Tensor, unpadded: int | None, is_scored: bool = True
    ) -> Tensor | None:
        """Leaves out the first `skipped` targets of each example.

        Gives the predicted classes (B, T), or each target's sums of absolute and squared errors (2, K).
        """
        loss = hits = exact = targets.new_zeros(()).float()
        details = None
        if is_scored:
            rows = targets.reshape(len(targets), -1)
            counts = arange(rows.shape[1]) >= skipped.unsqueeze(1)
            if targets.is_floating_point():
                errors = where(counts, outputs.reshape(rows.shape) - rows, 0.0)
                loss = hits = errors.square().sum()
                if self._width:
                    errors = errors.reshape(-1, self._width)
                    details = stack([errors.abs().sum(0), errors.square().sum(0)])
            else:
                labels = where(counts, rows, IGNORE)
                logits = outputs.reshape(labels.numel(), -1)
                loss = cross_entropy(logits, labels.flatten(), reduction="sum")
                predicted = logits.argmax(1).view(labels.shape)
                is_hit = predicted == labels
                hits = is_hit.sum().float()
                exact = ((is_hit | (labels == IGNORE)).all(1) & counts.any(1)).sum().float()
                details = predicted if self._width else None
        if unpadded is not None:  # a mean that cannot be masked, so the padding is cut off
            kept = map_leaves(lambda x: x[:unpadded] if _is_batch(x, len(targets)) else x, outputs)
            loss = self._objective.custom_loss(kept, targets[:unpadded]) * unpadded
        self._sums += stack([loss, hits, exact])
        return details


def _is_batch(thing: object, size: int) -> bool:
    return isinstance(thing, Tensor) and thing.shape[:1] == (size,)


class Pass:
    """One pass over at most `most_batches` batches, spread evenly over the split. It can run in parts."""

    def __init__(self, scorer: Scorer, most_batches: int | None = None) -> None:
        self._scorer, self._most_batches = scorer, most_batches
        self._indices, self._skipped, self._total = _plan(scorer, most_batches)
        self.left = len(self._indices)  # calls of the model
        self._done = 0  # batches
        self._carried: list[Tensor] = []
        self._details: list[Tensor] = []
        self._is_scored = True
        self._places: list[np.ndarray] = []  # by generating: in each batch, those that are scored
        self._logits: list[Tensor] = []  # and what the model gave at those of this batch so far

    async def prepare(self, look: causality.Look) -> None:
        """If the model sees what it must predict, the pass will score it by generating."""
        scorer = self._scorer
        if not await scorer.causality.fails(look):
            return
        length, draws = scorer.objective.output_shape[0], np.random.default_rng(0)
        per_batch = length if scorer.has_answers else min(length, PLACES_IN_TEXT)
        calls = min(CALLS_PER_BATCH * (self._most_batches or MOST_CALLS), MOST_CALLS)
        self._indices, self._skipped, _ = _plan(scorer, max(calls // per_batch, 1))
        for indices in self._indices:
            places = np.flatnonzero((scorer.split.take(indices)[1] != IGNORE).any(0))
            parts = np.array_split(places, min(per_batch, len(places))) if len(places) else [np.arange(1)]
            self._places.append(np.array([draws.choice(part) for part in parts]))
        self.left = sum(map(len, self._places))

    def advance(self, turns: Iterator[object]) -> tuple[Tensor, list[Tensor]]:
        """Calls the model for each of `turns`, while there are any. The last result is for `scores`."""
        scorer, model = self._scorer, self._scorer.model
        with aside(model):
            if not self._done:
                scorer.sums.zero_()
            for buffer, values in zip(model.buffers(), self._carried, strict=False):
                buffer.copy_(values)
            for _ in zip(range(self.left), turns, strict=False):
                self._call_model()
                self.left -= 1
            if scorer.is_stateful:
                self._carried = [buffer.clone() for buffer in model.buffers()]
        return scorer.sums.clone(), [] if self.left else self._details

    def _call_model(self) -> None:
        scorer, indices, skipped = self._scorer, self._indices[self._done], self._skipped[self._done]
        unpadded = None if scorer.objective.custom is None else int((skipped != PADDING).sum())
        if self._places:
            places, inputs = self._places[self._done], scorer.split.take(indices)[0]
            self._logits.append(causality.next_logits(scorer.model, inputs, int(places[len(self._logits)])))
            if len(self._logits) < len(places):
                return
            outputs, self._logits = stack(self._logits, 1), []
            skipped = np.where(skipped == PADDING, PADDING, np.searchsorted(places, skipped))
            targets = scorer.split.take(indices)[1][:, places]
            scorer.add_outputs(outputs, tensor(targets), tensor(skipped), unpadded)
        else:
            arguments = scorer.batches.arguments(indices)
            self._is_scored, details = scorer.add(arguments, tensor(skipped), unpadded)
            self._details += [] if details is None else [details]
        self._done += 1

    def scores(self, result: tuple[np.ndarray, list[np.ndarray]]) -> dict[str, Any]:
        """The loss is a mean over targets, in nats or in squared scaled units."""
        scorer, (sums, details) = self._scorer, result
        loss, hits, exact = sums.tolist()
        is_custom, is_example = scorer.objective.custom is not None, self._skipped.ravel() != PADDING
        examples, truth = int(is_example.sum()), self._truth()
        is_counted = np.ones(truth.shape, bool) if truth.dtype.kind == "f" else truth != IGNORE
        count, targets = max(int(is_counted.sum()), 1), scorer.targets
        scores: dict[str, Any] = {"loss": loss / (examples if is_custom else count)}
        if self._is_scored and truth.dtype.kind == "f":
            scale = float(truth.var(0, dtype=np.float64).sum()) * examples
            scores["r2"] = 1 - hits / scale if scale else 0.0
            if details and targets:
                absolute, squared = np.sum(details, 0, np.float64) * len(targets.names) / count
                scores |= error_scores(absolute, squared, targets)
        elif self._is_scored:
            scores["accuracy"] = hits / count
            if details and targets and targets.classes:
                predicted = np.concatenate(details)[is_example]
                scores |= class_scores(truth[is_counted], predicted[is_counted], targets.classes)
            size = int(scorer.tokenizer.byte_lengths[truth[is_counted]].sum()) if scorer.tokenizer else 0
            if size and not is_custom:
                scores["bits_per_byte"] = loss / math.log(2) / size
            if scorer.has_answers:
                scores["exact_match"] = exact / examples
        scores |= {"examples": examples, "total_examples": self._total}
        if scorer.tokenizer is not None:
            scores["tokens"] = count
        if self._places:
            scores |= {"by_generating": True, "warnings": [causality.WARNING]}
        return scores

    def _truth(self) -> np.ndarray:
        """A row of targets for each example, with IGNORE for a token that is not scored."""
        parts = []
        for batch, (indices, skipped) in enumerate(zip(self._indices, self._skipped, strict=True)):
            rows = self._scorer.split.take(indices)[1].reshape(len(indices), -1)
            if rows.dtype.kind != "f":
                places = np.arange(rows.shape[1])
                is_scored = np.isin(places, self._places[batch]) if self._places else True
                rows = np.where(is_scored & (places >= skipped[:, None]), rows, IGNORE)
            parts.append(rows[skipped != PADDING])
        return np.concatenate(parts)


def _plan(scorer: Scorer, most_batches: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Each batch's examples, how many leading targets of each to leave out, and a whole pass's count."""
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
    return both[0], both[1], total
