"""Which layer of a design feeds which, and with what shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.models.spec.registry import find_layer
from pytensor_wgpu.models.spec.summary import NodeSummary

from .design import Design, Layer, is_block, kind_of

Shape = tuple[int, ...]  # of one example

INPUT = ""  # in place of a layer's path: the model's input
WIDTHS = ("out_features", "out_channels", "embedding_dim", "hidden_size")  # arguments that set one
_PER_ELEMENT = ("activation", "dropout", "norm")  # families


def sources_of(design: Design, path: str) -> list[str]:
    """The paths of the layers whose outputs it takes. A block's input is what the block takes."""
    (layers, at), parent = design.siblings(path), path.rpartition(".")[0]
    earlier = [each["name"] for each in layers[:at]]
    given = layers[at].get("from") or earlier[-1:] or "x"
    found = []
    for name in given if isinstance(given, list) else [given]:
        if (name := str(name).partition("[")[0]) in earlier:
            found.append(f"{parent}.{name}" if parent else name)
        else:
            found.append(sources_of(design, parent)[0] if parent else INPUT)
    return found


def width_argument(layer: Layer) -> str | None:
    info = None if is_block(layer) else find_layer(kind_of(layer))
    return next((name for name in WIDTHS if info and name in info.arguments), None)


def is_per_element(layer: Layer) -> bool:
    """Whether it keeps any shape, and leaves positions apart."""
    info = None if is_block(layer) else find_layer(kind_of(layer))
    return info is not None and info.family in _PER_ELEMENT


@dataclass(frozen=True)
class Wiring:
    """`rows` has the layers that inference got through, by path."""

    design: Design
    rows: Mapping[str, NodeSummary]
    data: Dataset

    def layer(self, path: str) -> Layer:
        return self.design.find(path) or {}

    def shape(self, path: str) -> Shape:
        """Of its output; empty if that is not known."""
        if path == INPUT:
            return self.data.input_shape
        return self.rows[path].shape[1:] if path in self.rows else ()

    def source(self, path: str) -> str:
        return sources_of(self.design, path)[0]

    def last_in(self, block: str) -> str:
        return f"{block}.{self.layer(block)['layers'][-1]['name']}"

    def upstream(self, path: str) -> Iterator[str]:
        """The layer, its first source, and so on. A Block stands for its layers; a Residual for itself."""
        while path != INPUT:
            if kind_of(self.layer(path)) == "Block":
                path = self.last_in(path)
            else:
                yield path
                path = self.source(path)

    def width_setter(self, path: str) -> str:
        """The nearest layer, at or before this one, with an argument for its width; or else `INPUT`."""
        return next((each for each in self.upstream(path) if width_argument(self.layer(each))), INPUT)
