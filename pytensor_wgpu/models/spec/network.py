"""A spec as objects, and the module that they build.

Parsing makes the objects; inference gives a copy with every size filled in.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import nn
from ...errors import ArgumentError
from ...nn.init import skip_init
from .registry import LayerInfo

# The values of "weight_init". Each is a function of `nn.init`, ours and PyTorch's. The bias starts at zero.
INITIALIZERS = {
    "zeros": "zeros_",
    "ones": "ones_",
    "normal": "normal_",
    "xavier": "xavier_uniform_",
    "he": "kaiming_normal_",
}
PRETRAINED = "pretrained"  # for an encoder, whose weights `Spec.build` is given
INITIALIZABLE_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d)


class Ref(NamedTuple):
    """An input or an earlier node, and the indices that lead into a tuple of outputs."""

    name: str
    indices: tuple[int, ...] = ()

    def __str__(self) -> str:
        return self.name + subscripts(self.indices)


def subscripts(indices: tuple[int, ...]) -> str:
    """`(0, 1)` as "[0][1]"."""
    return "".join(f"[{index}]" for index in indices)


def picked(value: Any, indices: tuple[int, ...]) -> Any:
    """`value[i][j]...` for these indices."""
    for index in indices:
        value = value[index]
    return value


@dataclass(frozen=True)
class Layer:
    """A registered layer, with the arguments that a spec gives it."""

    info: LayerInfo
    arguments: Mapping[str, Any]

    def settings(self, at_call: bool) -> dict[str, Any]:
        """The arguments of `forward`, or of the constructor, in the signature's order."""
        names = [name for name, each in self.info.arguments.items() if each.at_call == at_call]
        return {name: self.arguments[name] for name in names if name in self.arguments}

    def filled(self, inputs: list[Any]) -> list[Any]:
        """Repeats the last input for missing ones: attention with one input is self-attention."""
        return inputs + inputs[-1:] * (self.info.min_inputs - len(inputs))


@dataclass(frozen=True)
class Block:
    """Nodes in running order: a whole model, a "Block" or a "Residual"."""

    inputs: tuple[str, ...]
    nodes: tuple[SpecNode, ...]
    outputs: tuple[Ref, ...]
    is_residual: bool

    def node(self, name: str) -> SpecNode:
        """The node of that name."""
        return next(each for each in self.nodes if each.name == name)


@dataclass(frozen=True)
class SpecNode:
    """One entry of a spec's "layers": what it runs, and what it reads."""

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


def make_unit(unit: Layer | Block) -> nn.Module:
    """The module for one repeat of a node."""
    return Network(unit) if isinstance(unit, Block) else unit.info.layer(**unit.settings(at_call=False))


def make_node(node: SpecNode) -> nn.Module:
    """The module for a node: a `ModuleList`, if it has "repeat"."""
    with skip_init() if node.weight_init == PRETRAINED else nullcontext():  # `Spec.build` fills them in
        modules = [make_unit(unit) for unit in node.units]
    if node.weight_init in INITIALIZERS:
        for module in modules:
            getattr(nn.init, INITIALIZERS[node.weight_init])(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
    return modules[0] if node.repeat is None else nn.ModuleList(modules)


def call_unit(unit: Layer | Block, module: nn.Module, inputs: list[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls `module`, which `make_unit(unit)` gave, with the spec's arguments for `forward`."""
    if isinstance(unit, Block):
        return module(*inputs)
    return module(*unit.filled(inputs), **keywords, **unit.settings(at_call=True))


def call_node(
    owner: SpecNode, module: Any, times: int, inputs: list[Any], keywords: Mapping[str, Any]
) -> Any:
    """Runs all the repeats of `owner`, `times` over. Each takes the last one's output as its first input."""
    steps = list(zip(owner.units, [module] if owner.repeat is None else module, strict=True)) * times
    for unit, each in steps:
        output = call_unit(unit, each, inputs, keywords)
        inputs = [picked(output, owner.carry), *inputs[1:]]
    return output


class Network(nn.Module):
    """Runs a block. It has a child for each node that owns its layer, under that node's name."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self._block = block
        self._owners = {node.name: node for node in block.nodes if node.units}
        for name, node in self._owners.items():
            module = make_node(node)
            if node.tie:
                module.weight = self._modules[node.tie].weight
            setattr(self, name, module.requires_grad_(False).train() if node.frozen else module)

    def forward(self, *inputs: Any) -> Any:
        block = self._block
        if len(inputs) != len(block.inputs):
            raise ArgumentError(
                f"this model takes the inputs ({', '.join(block.inputs)}), but got {len(inputs)}"
            )
        values = dict(zip(block.inputs, inputs, strict=True))
        last_readers = {
            ref.name: node.name for node in block.nodes for ref in (*node.sources, *node.keywords.values())
        } | {ref.name: "" for ref in block.outputs}

        def value_of(ref: Ref) -> Any:
            return picked(values[ref.name], ref.indices)

        for node in block.nodes:
            owner = self._owners[node.share or node.name]
            values[node.name] = call_node(
                owner,
                self._modules[owner.name],
                (node.repeat or 1) if node.share else 1,
                [value_of(ref) for ref in node.sources],
                {key: value_of(ref) for key, ref in node.keywords.items()},
            )
            for ref in (*node.sources, *node.keywords.values()):  # so that memory does not grow with depth
                if last_readers[ref.name] == node.name:
                    values.pop(ref.name, None)
        outputs = tuple(map(value_of, block.outputs))
        if block.is_residual:
            return inputs[0] + outputs[0]
        return outputs if len(outputs) > 1 else outputs[0]


def block_of(model: nn.Module) -> Block | None:
    """The block behind a `Network`. A public attribute could clash with a layer's name."""
    return model._block if isinstance(model, Network) else None


def sole_layer(model: nn.Module) -> nn.Module:
    """The only layer of a network that does nothing else, such as a GPT; any other model as it is."""
    block = block_of(model)
    if block is None or len(block.nodes) > 1 or block.is_residual:
        return model
    (node,) = block.nodes
    is_plain = isinstance(node.units[0], Layer) and not node.units[0].settings(at_call=True)
    is_called_once = node.repeat is None and len(node.sources) == 1 and block.outputs == (Ref(node.name),)
    return model.get_submodule(node.name) if is_plain and is_called_once else model
