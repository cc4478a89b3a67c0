"""A GPT's output layer and its loss as one op, where the logits would take most of a step's memory."""

from __future__ import annotations

import math

from ..core import Tensor
from ..data import IGNORE
from ..models import GPT
from ..models.spec.network import sole_layer
from ..nn import Module
from .objective import Objective


def can_fuse(model: Module, objective: Objective, batch_size: int) -> bool:
    """Whether the model is a GPT with many logits, which nothing else needs to see."""
    gpt = sole_layer(model)
    if objective.custom is not None or not isinstance(gpt, GPT) or not model._runs_as(type(model)):
        return False
    *lengths, classes = objective.output_shape
    return gpt.vocab_size == classes and gpt._fuses_loss(batch_size * math.prod(lengths))


def fused_share(
    model: Module, objective: Objective, inputs: Tensor, targets: Tensor, all_targets: Tensor
) -> Tensor:
    """What `Objective.share` gives for this model's outputs."""
    gpt = sole_layer(model)
    assert isinstance(gpt, GPT)
    model._name_layers()
    total = gpt.loss(inputs, targets, reduction="sum", label_smoothing=objective.label_smoothing)
    return total / (all_targets != IGNORE).sum().clamp(min=1)
