"""Gives a spec's encoders the weights that "weight_init": "pretrained" asks for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...files import hub
from ...nn.tree import join_path
from ..pretrained import Description, describe, read_weights
from ..pretrained.checks import Weights
from ..pretrained.registry import HEAD_ARGUMENTS
from .errors import SpecError
from .network import PRETRAINED, Block, Layer


def pretrained_layers(block: Block, path: str = "") -> Iterator[tuple[str, Layer]]:
    """Those that ask for pretrained weights, each with its module's path."""
    for node in block.nodes:
        for number, unit in enumerate(node.units):
            where = join_path(path, node.name if node.repeat is None else f"{node.name}.{number}")
            if isinstance(unit, Block):
                yield from pretrained_layers(unit, where)
            elif node.weight_init == PRETRAINED:
                yield where, unit


def read_pretrained(path: str, layer: Layer, source: hub.Source | None) -> tuple[Description, Weights]:
    """The weights for one layer. Its arguments must be those of the published model."""
    if source is None:
        fix = 'Pass their name or folder to build(pretrained=...), or leave out "weight_init" and "frozen".'
        raise SpecError(path, "it starts from pretrained weights, but none were given", fix)
    files, arguments = hub.ModelFiles(source), layer.settings(at_call=False)
    found = describe(files)
    if found.layer != layer.info.name:
        problem = f"it is a {layer.info.name}, but {files.name} is a {found.layer}"
        raise SpecError(path, problem, "Use the weights and the layer of one model.")
    has_head = any(arguments.get(name) for name in HEAD_ARGUMENTS)
    found = found.family.complete(files, found) if has_head else found.without_classifier()
    for name in layer.info.arguments:
        ours, theirs = (_value(layer, each, name) for each in (arguments, found.arguments))
        if ours != theirs and name not in found.family.free_arguments:
            problem = f"its {name} is {ours!r}, but the weights of {files.name} are for {theirs!r}"
            raise SpecError(path, problem, 'Change it back, or leave out "weight_init" and "frozen".')
    return found, read_weights(files, found)


def _value(layer: Layer, arguments: Mapping[str, Any], name: str) -> Any:
    value = arguments.get(name, layer.info.arguments[name].default)
    return list(value) if isinstance(value, tuple) else value
