"""Finds the frozen part of a model's encoder, and runs the model with that part's output given.

The model is called as always. Only `Encoder.features` is intercepted, so any head works, and its hooks too.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..core import Tensor
from ..data.dataset import Nested
from ..models.pretrained.encoder import INTERCEPT, Encoder
from ..models.spec.network import Block, Layer, SpecNode, block_of
from ..nn import Module, Sequential
from .batches import Inputs
from .objective import Objective


def encoders_of(model: Module) -> dict[str, Encoder]:
    """The model's encoders, by path."""
    return {path: each for path, each in model.named_modules() if isinstance(each, Encoder)}


def keep_image_shape(model: Module, shape: Sequence[int]) -> None:
    """Lets a spec's first layer, if it is an encoder of images, refuse other shapes.

    It could take any, but its head would answer wrongly, as for the 32 x 32 inputs of a bare `data.load`.
    """
    block, first = block_of(model), next(iter(model.children()), None)
    shares = not block or any(node.share for node in block.nodes)  # another use may be at another size
    if isinstance(first, Encoder) and len(shape) == 3 and not shares:
        first.trained_shape = tuple(shape)


def version_of(tensor: Tensor) -> Hashable:
    """Changes with each write to the tensor."""
    storage = tensor._storage
    return storage.number, storage.version, storage.data_writes


def block_starts(encoder: Encoder) -> list[int]:
    """Where each block begins among `encoder.parameters()`, which come in running order."""
    places = {id(param): place for place, param in enumerate(encoder.parameters())}
    return [places[id(next(iter(block.parameters())))] for block in encoder.block_list()]


@contextmanager
def _intercepted(encoder: Encoder, answer: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    token = INTERCEPT.set(lambda called, inputs: answer(inputs) if called is encoder else None)
    try:
        yield
    finally:
        INTERCEPT.reset(token)


class _Reached(BaseException):
    """Ends a forward pass at the encoder, and carries its input."""


def input_of(encoder: Encoder, model: Module, inputs: Tensor) -> Tensor | None:
    """What the model passes to its encoder, if it calls it. Later layers do not run."""

    def stop(given: Tensor) -> None:
        raise _Reached(given)

    try:
        with _intercepted(encoder, stop):
            model(inputs)
    except _Reached as reached:
        return reached.args[0]
    return None


@dataclass(frozen=True)
class Wiring:
    """What a model's structure tells of its encoder.

    Attributes:
        is_fixed: the encoder runs once, on something that depends on the example alone.
        is_sole_reader: it gets the model's input as it is, and no other layer does.
    """

    is_fixed: bool = False
    is_sole_reader: bool = False

    @classmethod
    def of(cls, model: Module, encoder: Encoder) -> Wiring:
        if type(model) is Sequential and model.runs_as(Sequential):
            is_first = model[0] is encoder and all(each is not encoder for each in model[1:].modules())
            return cls(is_first, is_first)
        block = block_of(model)
        name = next((name for name, each in model.named_children() if each is encoder), None)
        if block is None or name is None or not model.runs_as(type(model)):
            return cls()
        node = block.node(name)
        if any(each.share == name for each in block.nodes) or not _has_fixed_inputs(model, block, node):
            return cls()
        refs = [ref for each in block.nodes for ref in (*each.sources, *each.keywords.values())]
        readers = [ref for ref in (*refs, *block.outputs) if ref.name in block.inputs]
        return cls(True, len(readers) == 1 and node.sources[0].name in block.inputs)


def _has_fixed_inputs(model: Module, block: Block, node: SpecNode) -> bool:
    """Whether only changes of shape, which learn and draw nothing, lie between the input and this node."""

    def is_fixed(source: SpecNode) -> bool:
        unit = source.units[0] if source.units else None
        if not (isinstance(unit, Layer) and unit.info.family == "shape"):
            return False
        module = model.get_submodule(source.name)
        is_plain = module.runs_as(type(module)) and not module.state_dict()
        return is_plain and _has_fixed_inputs(model, block, source)

    return all(ref.name in block.inputs or is_fixed(block.node(ref.name)) for ref in node.sources)


@dataclass(frozen=True)
class FrozenPart:
    """An encoder up to its first block that learns: that many `blocks`, or with None all of it."""

    encoder: Encoder
    blocks: int | None = None

    @classmethod
    def of(cls, encoder: Encoder, is_waiting: bool) -> FrozenPart | None:
        """None if no part always gives the same output. While it `is_waiting`, nothing in it learns."""
        if any(each.training or not each.runs_as(type(each)) for each in encoder.modules()):
            return None
        learning = [place for place, param in enumerate(encoder.parameters()) if param.requires_grad]
        if is_waiting or not learning:
            return cls(encoder)
        blocks = sum(start <= learning[0] for start in block_starts(encoder)) - 1
        return cls(encoder, blocks) if blocks > 0 else None

    @property
    def parameters(self) -> Sequence[Tensor]:
        end = None if self.blocks is None else block_starts(self.encoder)[self.blocks]
        return list(self.encoder.parameters())[:end]

    @property
    def versions(self) -> list[Hashable]:
        return [version_of(param) for param in self.parameters]

    def run(self, inputs: Tensor) -> Tensor:
        if self.blocks is None:
            return self.encoder.features(inputs)
        return self._through(slice(self.blocks), self.encoder.embed(inputs), inputs)

    def run_rest(self, output: Tensor, inputs: Tensor) -> Tensor:
        """The encoder's features, from what `run` gave."""
        if self.blocks is None:
            return output
        hidden = self._through(slice(self.blocks, None), output, inputs)
        return self.encoder.pool(self.encoder.finish(hidden), inputs)

    def _through(self, blocks: slice, hidden: Tensor, inputs: Tensor) -> Tensor:
        for block in self.encoder.block_list()[blocks]:
            hidden = self.encoder.run_block(block, hidden, inputs)
        return hidden


@dataclass(frozen=True, kw_only=True)
class OnFeatures(Objective):
    """For examples that are the frozen part's output, alone or beside the model's own input."""

    part: FrozenPart
    wiring: Wiring
    input_shape: tuple[int, ...]

    def outputs(self, model: Module, inputs: Inputs) -> Any:
        if isinstance(inputs, Nested):
            cached, inputs = inputs.values
        else:  # nothing reads the values of this input
            cached, inputs = inputs, inputs.new_zeros(()).expand(len(inputs), *self.input_shape)
        version = version_of(inputs)

        def answer(given: Tensor) -> Tensor | None:
            is_known = self.wiring.is_fixed or (given is inputs and version_of(given) == version)
            return self.part.run_rest(cached, given) if is_known else None

        with _intercepted(self.part.encoder, answer):
            return super().outputs(model, inputs)
