"""The parts of a run that a probe uses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .. import nn
from ..core import Tensor
from ..optim import Optimizer
from ..training.objective import Objective
from .tracing import Trace


@dataclass(frozen=True, eq=False)
class Subject:
    """`optimizer` is None if its step is a user's own Python, which a dry run could not take back."""

    model: nn.Module
    objective: Objective
    optimizer: Optimizer | None
    clip: float

    def traced(
        self,
        inputs: Tensor,
        targets: Tensor,
        attention: bool = False,
        chosen: Mapping[str, int] | None = None,
    ) -> tuple[Trace, Tensor]:
        """The forward and backward passes, and the loss."""
        trace = Trace(self.model, attention, chosen)
        loss = trace.loss(self.objective, trace.forward(self.objective, inputs), targets)
        trace.backward(loss)
        return trace, loss.detach()

    def changes(self, trace: Trace) -> dict[Tensor, Tensor]:
        return trace.update(self.optimizer, self.clip) if self.optimizer and trace.gradients else {}
