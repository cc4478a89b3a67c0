"""Running a pass of one's own over a trainer's weights, between two steps and without any write."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import nn
from ..errors import ArgumentError, DTypeError
from ..models.snapshot import preserved
from ..optim.fused import steps_on_device
from ..training import Trainer
from ..training.validation import carries_state
from .tracing import ProbeContext, dry_run, encoder_in

# One pass holds up training and, in a browser, the page. These keep it short.
_MAX_PASS_VALUES = 4 * 3 * 224**2
_MAX_PASS_EXAMPLES, _MAX_ENCODED_EXAMPLES = 128, 8


class Prober:
    """The base of `Inspector`: it compiles each measure as a dry run, and keeps the latest of each kind."""

    def __init__(self, trainer: Trainer) -> None:
        if not isinstance(trainer, Trainer):
            raise DTypeError(f"Inspector: expected a pw.Trainer, got a {type(trainer).__name__}")
        if getattr(trainer.data.preprocessor, "parts", None):
            raise ArgumentError("Inspector: this model takes several inputs, and the views follow only one")
        self.trainer = trainer
        optimizer = trainer.optimizer if steps_on_device(trainer.optimizer) else None
        self._context = ProbeContext(trainer.model, trainer.objective, optimizer, trainer.settings.clip)
        self._is_stateful = carries_state(trainer.model)
        self._encoder = encoder_in(trainer.model)
        self._probes: dict[str, tuple[Hashable, Callable[..., Any]]] = {}

    def release(self) -> None:
        """Frees the working memory of earlier passes."""
        self._probes.clear()

    @cached_property
    def encoder_path(self) -> str | None:
        """The path of the model's pretrained encoder, if it has one."""
        return next(
            (path for path, each in self.trainer.model.named_modules() if each is self._encoder), None
        )

    @cached_property
    def _pass_size(self) -> int:
        """How many examples one pass takes, where many have to be read."""
        if self._is_stateful:
            return self.trainer.settings.batch_size
        most = _MAX_ENCODED_EXAMPLES if self._encoder else _MAX_PASS_EXAMPLES
        return max(1, min(_MAX_PASS_VALUES // math.prod(self.trainer.data.input_shape), most))

    async def _probe(self, *arguments: Any, training: bool = False) -> Any:
        """For a measure whose record has a `step`."""
        step, found = await self._dated_probe(*arguments, training=training)
        return replace(found, step=step)

    async def _dated_probe(
        self, measure: Callable[..., Any], fixed: tuple[Any, ...], *arrays: Any, training: bool = False
    ) -> tuple[int, Any]:
        """The count of steps so far, and a dry run of `measure(*fixed, *tensors)`."""
        return await self._dated_look(lambda model: self._prepared(measure, fixed, arrays, training)(*arrays))

    async def _dated_look(self, function: Callable[[nn.Module], Any]) -> tuple[int, Any]:
        """The count of steps in the weights, which `trainer.step` may lag behind, and `function(model)`."""
        return await self.trainer.look(lambda model: (self.trainer.submitted_steps, function(model)))

    def _prepared(
        self, measure: Callable[..., Any], fixed: tuple[Any, ...], arguments: Sequence[Any], training: bool
    ) -> Callable[..., Any]:
        """Call it within `Trainer.look`, which restores the mode. Each `measure` keeps one recording."""
        key = fixed, tuple(tuple(each.shape) for each in arguments)
        known = self._probes.get(measure.__name__)
        if known is None or known[0] != key:
            known = self._probes[measure.__name__] = key, dry_run(partial(measure, *fixed))
        self.trainer.next_step()  # which sets the learning rate
        self.trainer.model.train(training)
        return preserved(list(self.trainer.model.modules()), attributes=True)(known[1])

    def _filled(self, one: np.ndarray) -> np.ndarray:
        """Repeats one example to fill a batch, if the model carries state for that batch size."""
        return one.repeat(self.trainer.settings.batch_size if self._is_stateful else 1, 0)
