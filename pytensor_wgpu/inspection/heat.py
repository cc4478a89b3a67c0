"""Which places of a picture speak for a class or an amount, and which against."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import nn
from ..autograd import grad
from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange
from ..errors import ArgumentError
from ..nn.module import observing
from .tracing import ProbeContext, encoder_in


@dataclass(frozen=True)
class HeatMap:
    """`heat` is a grid (rows, columns) over the model's input. Above zero, a place speaks for `target`.

    It sums to the class's log-odds, or to the amount as the model gives it.

    Attributes:
        target: the number of the class, or of the amount.
        layer: the path of the layer whose output was weighed, or "" for the pixels themselves.
        outputs: the model's, for the picture.
        inputs: the picture as the model got it, (C, H, W).
    """

    heat: Any
    target: Any
    layer: str
    outputs: Any
    inputs: Any = None
    step: int = 0  # of the weights


class _Call(NamedTuple):
    module: nn.Module
    input: Any
    output: Tensor


def find_heat(context: ProbeContext, inputs: Tensor, target: Tensor) -> HeatMap:
    """For the first of `inputs`. A `target` of -1 is the predicted class. Call it in a dry run."""
    calls: list[_Call] = []

    def note(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim in (3, 4):
            calls.append(_Call(module, next(iter(arguments), None), output))

    pixels = inputs.detach().requires_grad_()  # so that frozen layers are tracked too
    with observing(note):
        outputs = context.objective.shaped(context.objective.outputs(context.model, pixels.clone()))
    outputs = outputs[0].float()
    target = where(target < 0, outputs.argmax(), target)
    is_target = arange(len(outputs)) == target
    score = where(is_target, outputs, 0.0).sum()
    if context.objective.task.has_labels:  # the log-odds: a logit alone means nothing under a softmax
        score = score - outputs.masked_fill(is_target, -math.inf).logsumexp(0)

    layer, heat, shares = _weighed(context.model, score, calls, pixels)
    path = next((path for path, module in context.model.named_modules() if module is layer), "")
    heat = heat + (score.detach() - heat.sum()) * shares  # what the biases add is at no place of its own
    return HeatMap(heat, target, path, outputs.detach())


def _weighed(
    model: nn.Module, score: Tensor, calls: list[_Call], pixels: Tensor
) -> tuple[nn.Module | None, Tensor, Tensor | float]:
    """Gradient times output, summed over the channels: HiResCAM (Draelos and Carin, 2020).

    It is Grad-CAM where the map is averaged next, and stays faithful where it is flattened instead.
    Gives the layer, the heat, and each place's share in the biases.
    """
    sizes = (each.output.shape[2:] for each in reversed(calls) if isinstance(each.module, nn.Conv2d))
    grid = next((size for size in sizes if math.prod(size) > 1), None)
    if grid is None:
        return None, *_of_map(score, pixels)
    if encoder := encoder_in(model):
        inner, last_block = set(encoder.modules()), encoder.block_list()[-1]
        tokens = [each for each in calls if each.module in inner and each.output.ndim == 3]
        if block := next((each for each in tokens if each.module is last_block), None):
            heat, shares = _of_tokens(score, block.input, tokens[-1].output, math.prod(grid))
            return tokens[-1].module, heat.view(grid), shares.view(grid)
    last = next(each for each in reversed(calls) if each.output.shape[2:] == grid)
    return last.module, *_of_map(score, last.output)


def _of_map(score: Tensor, maps: Tensor) -> tuple[Tensor, float]:
    heat = (_gradients(score, maps)[0] * maps.detach().float())[0].sum(0)
    return heat, 1 / heat.numel()


def _of_tokens(
    score: Tensor, before_last_block: Tensor, final: Tensor, patches: int
) -> tuple[Tensor, Tensor]:
    """The heat of a vision transformer's patches, which are its last tokens.

    A head that reads only the class token gives the final patches no gradient, and gradient times output
    in an earlier block has nearly random signs. So each final patch is scored as the class token is, and
    weighted by its share of the gradient that enters the last block.
    """
    earlier, latest = (each[0] for each in _gradients(score, before_last_block, final))
    tokens = final.detach().float()[0, -patches:]
    heat = (tokens * latest[-patches:]).sum(1)  # for a head that averages the patches
    reach = earlier[-patches:].square().sum(1).sqrt() + 1e-20
    shares = reach / reach.sum()
    return heat + (tokens * latest[:-patches].sum(0)).sum(1) * shares, shares


def _gradients(score: Tensor, *tensors: Tensor) -> list[Tensor]:
    if not all(each.requires_grad for each in (score, *tensors)):
        raise ArgumentError("this model lets no gradient through to the picture, so it has no heat map")
    return [each.float() for each in grad(score, tensors, materialize_grads=True)]
