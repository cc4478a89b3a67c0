"""Suggests a fix when a layer refuses its settings or its input."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...core import Tensor
from ...errors import DTypeError, ShapeError
from .nodes import Layer

SAME_SHAPE = "Make the shapes equal: with a Linear for features, or a padded Conv2d for channels."


def for_rank(layer: Layer, shape: tuple[int, ...]) -> str:
    wanted = layer.info.layouts[0].count(",") + 1
    if wanted == 2 and len(shape) > 2:
        return 'Put a "Flatten" before it.'
    if wanted == 3 and len(shape) == 2:
        return 'Put an "Embedding" (for token ids) or a "Reshape" before it.'
    return f'Put a "Reshape" to {wanted - 1} sizes before it, or choose a layer for {len(shape)} dimensions.'


def for_error(layer: Layer, inputs: Sequence[Tensor], inferable: Mapping[str, Any], error: Exception) -> str:
    """`inferable` holds what inference would have chosen for the arguments that the spec set itself."""
    message = str(error)
    if division := re.search(r"(\w+)=\d+ must divide (.*)", message):
        totals = list(map(int, re.findall(r"=(\d+)", division[2])))
        divisors = [n for n in range(1, 65) if not any(total % n for total in totals)]
        return f"Set {division[1]} to one of {', '.join(map(str, divisors))}."
    if "either size or scale_factor" in message:
        return "Set one of the two to null."
    if isinstance(error, DTypeError) and inputs[0].is_floating_point():
        return 'It takes token ids. For numbers, use a "Linear".'
    if not inputs[0].is_floating_point() and "floating point" in message:
        return 'Put an "Embedding" before it, to turn the ids into vectors.'
    if isinstance(error, ShapeError):
        for name, value in inferable.items():
            if layer.arguments[name] not in (value, (value,)):
                return f"Leave {name} out, or set it to {value}."
        if "window" in message:
            return (
                "Use a smaller kernel_size, add padding, or remove a layer that shrinks the input before it."
            )
        if len(inputs) > 1:
            return SAME_SHAPE
    return f"Change its settings, or the layer before it, which gives the shape {inputs[0].shape}."
