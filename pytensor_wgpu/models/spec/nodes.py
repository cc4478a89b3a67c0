"""A spec as objects. Parsing makes them; inference gives back a copy with nothing left open."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .registry import LayerInfo


class Ref(NamedTuple):
    """An input or an earlier node, and the indices that lead into a tuple of outputs."""

    name: str
    indices: tuple[int, ...] = ()

    def __str__(self) -> str:
        return self.name + subscripts(self.indices)


def subscripts(indices: tuple[int, ...]) -> str:
    return "".join(f"[{index}]" for index in indices)


def picked(value: Any, indices: tuple[int, ...]) -> Any:
    for index in indices:
        value = value[index]
    return value


@dataclass(frozen=True)
class Layer:
    info: LayerInfo
    arguments: Mapping[str, Any]

    def settings(self, at_call: bool) -> dict[str, Any]:
        """For `forward`, or for the constructor, in the signature's order."""
        names = [name for name, each in self.info.arguments.items() if each.at_call == at_call]
        return {name: self.arguments[name] for name in names if name in self.arguments}

    def filled(self, inputs: list[Any]) -> list[Any]:
        """The last input stands in for missing ones: attention with one input is self-attention."""
        return inputs + inputs[-1:] * (self.info._least_inputs - len(inputs))


@dataclass(frozen=True)
class Block:
    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Ref, ...]
    is_residual: bool

    def node(self, name: str) -> Node:
        return next(each for each in self.nodes if each.name == name)


@dataclass(frozen=True)
class Node:
    name: str
    units: tuple[Layer | Block, ...]  # one for each repeat, or none if the node shares another's
    sources: tuple[Ref, ...]
    keywords: Mapping[str, Ref]
    repeat: int | None  # with a count, even 1, the copies are in a ModuleList
    share: str | None
    tie: str | None
    frozen: bool
    lr_factor: float
    weight_init: str | None = None
    carry: tuple[int, ...] = ()  # the part of one repeat's output that the next takes
