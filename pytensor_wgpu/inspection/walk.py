"""One example's way through a training step: forward, the loss, backward and the update."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..core import Tensor
from ..data import IGNORE
from .descriptions import Description, describe
from .reductions import Picture, output_picture, rms, weight_picture
from .subject import Subject
from .tracing import Trace

SIDE = 40
LIKELIEST = 8
MOST_VALUES = 32


@dataclass(frozen=True)
class Glimpse:
    """A tensor's shape, root mean square and picture."""

    shape: tuple[int, ...]
    size: Any
    picture: Picture


@dataclass(frozen=True)
class Stage:
    """`parameter` is the layer's largest, and `change` what the optimizer would add to it."""

    about: Description
    output: Glimpse
    output_gradient: Glimpse | None
    parameter: str | None = None
    weight: Glimpse | None = None
    weight_gradient: Glimpse | None = None
    change: Glimpse | None = None


@dataclass(frozen=True)
class Answer:
    """For classes, the likeliest `labels` with their probabilities as `values`, and the target's probability.

    Of a sequence, this is the last position that counts. For numbers, `labels` is None.
    """

    values: Any
    targets: Any
    labels: Any = None
    target_probability: Any = None


@dataclass(frozen=True)
class Walk:
    """`loss_after` is the example's loss if the update were made; None under an optimizer of your own.

    `plain_loss` is `loss` without label smoothing and auxiliary losses.
    """

    input: Glimpse
    stages: list[Stage]
    answer: Answer | None
    loss: Any
    loss_after: Any
    plain_loss: Any


def walk_through(subject: Subject, inputs: Tensor, targets: Tensor) -> Walk:
    model, objective = subject.model, subject.objective
    trace = Trace(model)
    outputs = trace.forward(objective, inputs)
    loss = trace.loss(objective, outputs, targets)
    plain_loss = replace(objective, label_smoothing=0.0).share(outputs, targets, targets).detach()
    trace.backward(loss)
    stages, shown = [], []
    for path, call in trace.calls.items():
        own = {name: param for name, param in call.module.named_parameters(recurse=False) if param.numel()}
        if not (call.computes or own):
            continue
        name = max(own, key=lambda name: own[name].numel(), default=None)
        weight = own.get(name or "")
        shown.append(weight)
        stages.append(
            Stage(
                describe(path, call.module),
                _of_output(call.output),
                None if call.gradient is None else _of_output(call.gradient),
                name,
                _of_weight(weight),
                _of_weight(None if weight is None else trace.gradients.get(weight)),
            )
        )
    loss_after = None
    if changes := subject.changes(trace):
        stages = [
            stage if weight is None else replace(stage, change=_of_weight(changes.get(weight)))
            for stage, weight in zip(stages, shown, strict=True)
        ]
        model.reset_state()
        again = Trace(model)
        loss_after = again.loss(objective, again.forward(objective, inputs), targets).detach()
    answer = _answer(objective.shaped(outputs).detach()[0], targets[0]) if objective.fits(outputs) else None
    return Walk(_of_output(inputs), stages, answer, loss.detach(), loss_after, plain_loss)


def _of_output(output: Tensor) -> Glimpse:
    first = output[:1] if output.ndim else output  # a model that carries state gets copies of the example
    return Glimpse(tuple(first.shape), rms(first), output_picture(first, SIDE))


def _of_weight(weight: Tensor | None) -> Glimpse | None:
    return None if weight is None else Glimpse(tuple(weight.shape), rms(weight), weight_picture(weight, SIDE))


def _answer(output: Tensor, target: Tensor) -> Answer:
    if target.is_floating_point():
        return Answer(output.flatten()[:MOST_VALUES].float(), target.flatten()[:MOST_VALUES].clone())
    labels = target.flatten()
    last = (labels != IGNORE).long().cumsum(0).argmax().view(1)
    odds, label = output.reshape(len(labels), -1)[last][0].float().softmax(-1), labels[last].clamp(min=0)
    values, likeliest = odds.topk(min(LIKELIEST, len(odds)))
    return Answer(values, label, likeliest, odds[label])
