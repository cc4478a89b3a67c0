"""A model's spec while it is being built, when it may be empty or wrong."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.models.spec.network import PRETRAINED
from pytensor_wgpu.models.spec.parsing import (
    FORMAT,
    MAX_DEPTH,
    MAX_NODES,
    NAME,
    check_name,
    default_name,
    upgraded,
)
from pytensor_wgpu.models.spec.registry import BLOCK_TYPES, LayerInfo, find_layer
from pytensor_wgpu.nn.tree import join_path

Layer = dict[str, Any]
Place = Literal["before", "after", "inside"]

UNSET: Any = object()  # as a setting's value: leave it out
LINKS = ("from", "share", "tie")


class Design:
    """Each edit gives a new one. Every layer has a name, and a path such as "block1.linear2"."""

    def __init__(self, spec: list[Any] | Mapping[str, Any] = ()) -> None:  # type: ignore[assignment]
        whole = copy.deepcopy(upgraded(dict(spec)) if isinstance(spec, Mapping) else {"layers": spec})
        self.layers = _named(whole.pop("layers", None), 0)
        self._others = {"format": FORMAT} | whole
        if sum(1 for _ in self.walk()) > MAX_NODES:
            raise ArgumentError(f"a model may have up to {MAX_NODES:,} layers")

    def to_dict(self) -> dict[str, Any]:
        return self._others | {"layers": self.layers}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and other.to_dict() == self.to_dict()

    def has_weights_of(self, other: Design) -> bool:
        """Whether they differ in no more than which layers learn, and how fast."""

        def essence(design: Design) -> list[Any]:
            ignored = ("frozen", "lr_factor", "layers")
            return [
                (path, {key: layer[key] for key in layer if key not in ignored})
                for path, layer in design.walk()
            ]

        return essence(self) == essence(other)

    def walk(self) -> Iterator[tuple[str, Layer]]:
        """In running order, a block before its layers."""
        return _walk("", self.layers)

    def find(self, path: str | None) -> Layer | None:
        return next((layer for where, layer in self.walk() if where == path), None)

    @property
    def encoder_path(self) -> str | None:
        """Of the encoder that starts from pretrained weights."""
        return next((path for path, layer in self.walk() if is_pretrained(layer)), None)

    def siblings(self, path: str) -> tuple[list[Layer], int]:
        """The list that holds a layer, and its place there."""
        parent, _, name = path.rpartition(".")
        layers = (self.find(parent) or {}).get("layers", []) if parent else self.layers
        for place, layer in enumerate(layers):
            if layer["name"] == name:
                return layers, place
        raise ArgumentError("that layer is no longer there")

    def module_path(self, path: str) -> str:
        """In the built model, where a repeated layer is a list: the path of its first copy."""
        parts = path.split(".")
        layers = (self.find(".".join(parts[:end])) or {} for end in range(1, len(parts) + 1))
        return ".".join(
            name + ".0" * ("repeat" in layer and "share" not in layer)
            for name, layer in zip(parts, layers, strict=True)
        )

    def inserted(self, layer: Layer | str, place: Place = "inside", path: str = "") -> tuple[Design, str]:
        """Also gives the new layer's path. By default it goes at the end."""
        draft = Design(self.to_dict())
        layers, at = draft.siblings(path) if path else (draft.layers, 0)
        if place == "inside":
            layers = layers[at]["layers"] if path else layers
            parent, at = path, len(layers)
        else:
            parent, at = parent_of(path), at + (place == "after")
        layer = {"type": layer} if isinstance(layer, str) else dict(layer)
        used = {each["name"] for each in layers}
        if layer.get("name") in (None, *used):
            layer["name"] = default_name(layer, used)
        layers.insert(at, layer)
        return Design(draft.to_dict()), join_path(parent, layer["name"])

    def removed(self, path: str) -> Design:
        return self._edited(path, lambda layers, at: layers.pop(at))

    def duplicated(self, path: str) -> tuple[Design, str]:
        layers, at = self.siblings(path)
        return self.inserted(layers[at], "after", path)

    def moved(self, path: str, place: Place, target: str) -> tuple[Design, str]:
        if f"{target}.".startswith(f"{path}."):
            return self, path
        layers, at = self.siblings(path)
        return self.removed(path).inserted(layers[at], place, target)

    def nudged(self, path: str, down: bool) -> tuple[Design, str]:
        """One row up or down in the list, which may be into a block or out of one."""
        (layers, at), parent = self.siblings(path), parent_of(path)
        beyond: Place = "after" if down else "before"
        if not 0 <= (next_to := at + (1 if down else -1)) < len(layers):
            return self.moved(path, beyond, parent) if parent else (self, path)
        neighbour = layers[next_to]
        target = join_path(parent, neighbour["name"])
        if not is_block(neighbour) or is_block(layers[at]):
            return self.moved(path, beyond, target)
        if down and neighbour["layers"]:
            return self.moved(path, "before", join_path(target, neighbour["layers"][0]["name"]))
        return self.moved(path, "inside", target)

    def updated(self, path: str, changes: Mapping[str, Any]) -> Design:
        def update(layers: list[Layer], at: int) -> None:
            layers[at] = {
                key: value for key, value in (layers[at] | dict(changes)).items() if value is not UNSET
            }

        return self._edited(path, update)

    def renamed(self, path: str, name: str) -> tuple[Design, str]:
        """The layers that refer to it follow."""

        def rename(layers: list[Layer], at: int) -> None:
            old = re.compile(rf"^{re.escape(layers[at]['name'])}(?=$|\[)")

            def relinked(link: Any) -> Any:
                if isinstance(link, list):
                    return list(map(relinked, link))
                return old.sub(name, link) if isinstance(link, str) else link

            _check_name(name, {each["name"] for each in layers} - {layers[at]["name"]})
            layers[at]["name"] = name
            for layer in layers[at + 1 :]:
                layer.update({key: relinked(layer[key]) for key in LINKS if key in layer})

        return self._edited(path, rename), join_path(parent_of(path), name)

    def _edited(self, path: str, edit: Callable[[list[Layer], int], object]) -> Design:
        draft = Design(self.to_dict())
        edit(*draft.siblings(path))
        return Design(draft.to_dict())


def is_block(layer: Layer) -> bool:
    return layer.get("type") in BLOCK_TYPES


def is_pretrained(layer: Layer) -> bool:
    return layer.get("weight_init") == PRETRAINED


def kind_of(layer: Layer) -> str:
    return layer.get("type") or "Shared"


def info_of(layer: Layer) -> LayerInfo | None:
    return None if is_block(layer) else find_layer(kind_of(layer))


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


def name_in(path: str) -> str:
    return path.rpartition(".")[2]


def _walk(parent: str, layers: list[Layer]) -> Iterator[tuple[str, Layer]]:
    for layer in layers:
        yield (path := join_path(parent, layer["name"])), layer
        if is_block(layer):
            yield from _walk(path, layer["layers"])


def _check_name(name: Any, used: set[str]) -> None:
    """A reserved name passes: a design with one must open, and then shows it as its mistake."""
    if not (isinstance(name, str) and NAME.fullmatch(name)) or name in used:
        check_name("", name, used)


def _named(given: Any, depth: int) -> list[Layer]:
    if depth >= MAX_DEPTH:
        raise ArgumentError(f"blocks may be nested up to {MAX_DEPTH - 1} deep")
    if not isinstance(given, list | tuple) or len(given) > MAX_NODES:
        raise ArgumentError(f"a model is a list of up to {MAX_NODES:,} layers")
    layers: list[Any] = [{"type": each} if isinstance(each, str) else each for each in given]
    used: set[str] = set()
    for layer in layers:
        if not (isinstance(layer, dict) and isinstance(layer.get("type", layer.get("share")), str)):
            raise ArgumentError('a layer is its type, or an object with a "type"')
        if "name" in layer:
            _check_name(layer["name"], used)
            used.add(layer["name"])
    for layer in layers:
        if "name" not in layer:
            layer["name"] = default_name(layer, used)
            used.add(layer["name"])
        if is_block(layer):
            layer["layers"] = _named(layer.get("layers", []), depth + 1)
    return layers
