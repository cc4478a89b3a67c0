"""The palette of everyday layers, and the search through all the others."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from pytensor_wgpu.models import registered_layers
from pytensor_wgpu.models.pretrained import FAMILIES
from pytensor_wgpu.models.spec.network import PRETRAINED

from ...state import Workspace
from ...state.design import Layer, Place, info_of, is_block, is_pretrained
from ...state.encoder_layers import is_encoder
from ...state.review import OUTPUT
from ...ui import Child, View, controls, h
from ..data.encoder import choose_encoder
from .families import BLOCKS, colour_of, description_of, variants

_MAX_FOUND = 60
_USUAL_WIDTH = 32
_EVERYDAY = {
    "Dense": {
        "Linear": "Weighs and sums its inputs",
        "Output": "A Linear sized to the data",
        "Dropout": "Guards against overfitting",
    },
    "Activations": {"ReLU": "Zero below zero", "Tanh": "Squeezes to −1 … 1", "GELU": "A smooth ReLU"},
    "Images": {
        "Conv2d": "Slides filters over a picture",
        "MaxPool2d": "Halves a picture's sides",
        "Flatten": "A picture as one row",
    },
    "Sequences": {
        "Embedding": "A vector for each token",
        "PositionEmbedding": "Says where each one is",
        "Transformer block": "Attention, then dense",
        "MultiheadAttention": "Looks at other positions",
        "LSTM": "Remembers as it reads",
        "Mean": "A sequence as one row",
    },
    "Structure": {
        "LayerNorm": "Keeps values in scale",
        "Residual": "Adds its input back",
        "Block": "A group to repeat",
    },
}


class LayerPalette(View):
    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.query, self.family, self.goes_inside = "", "", True

    def render(self) -> Child:
        families = sorted({info.family for info in registered_layers().values()})
        search = h(
            "input",
            type="search",
            value=self.query,
            placeholder=f"Search {len(registered_layers())} layers",
            aria_label="Search layers",
            on_input=partial(self.set, "query"),
            help="Finds any layer, the zoo's too, by its name, its family or what it does.",
        )
        family = controls.bare_select(
            "Family",
            self.family,
            partial(self.set, "family"),
            "List every layer of one family.",
            {"": "Everyday"} | {each: each for each in families},
        )
        return h(
            "div.shelf",
            h("div.row", search, family),
            self._destination(),
            h("div.shelves", self._found() if self.query.strip() or self.family else self._everyday()),
        )

    def _place(self) -> tuple[Place, str]:
        work = self.work
        if work.selected and (layer := work.design.find(work.selected)):
            return "inside" if is_block(layer) and self.goes_inside else "after", work.selected
        return ("before", OUTPUT["name"]) if work.design.find(OUTPUT["name"]) else ("inside", "")

    def _destination(self) -> Child:
        place, path = self._place()
        if not is_block(self.work.design.find(path) or {}):
            return h(
                "p.destination", "A click adds it ", [f"{place} ", h("code", path)] if path else "at the end"
            )
        help = "Whether a new layer goes into the selected block, or follows it."
        where = controls.segments(
            "Where",
            self.goes_inside,
            partial(self.set, "goes_inside"),
            help,
            {True: "inside", False: "after"},
        )
        return h("p.destination", "A click adds it ", where, " ", h("code", path))

    def _everyday(self) -> Iterator[Child]:
        for title, layers in _EVERYDAY.items():
            yield h("h3", title), h("div.tiles", (self._tile(name, about) for name, about in layers.items()))

    def _found(self) -> Child:
        words, layers = self.query.lower().split(), registered_layers()
        texts = {
            name: f"{name} {info.family} {info.description}"
            for name, info in layers.items()
            if self.family in ("", info.family)
        }
        texts |= {
            name: f"{name} {entry.family} {entry.description}"
            for name, entry in variants().items()
            if self.family in ("", entry.family)
        }
        texts |= {} if self.family else {name: f"{name} {about}" for name, about in BLOCKS.items()}
        names = [name for name, text in texts.items() if all(word in text.lower() for word in words)]
        names.sort(key=lambda name: not all(word in name.lower() for word in words))
        about = {name: entry.description for name, entry in variants().items()}
        tiles = [
            self._tile(name, about.get(name) or description_of({"type": name})) for name in names[:_MAX_FOUND]
        ]
        return h("div.tiles.listed", tiles) if tiles else h("p.empty", "No layer matches that.")

    def _tile(self, name: str, about: str) -> Child:
        stands_for = {"Output": "Linear", "Transformer block": "MultiheadAttention"}
        kind = {"type": stands_for.get(name, name.split("(")[0])}
        help = description_of(kind) if kind["type"] == name else f"{about.rstrip('.')}."
        title = controls.card_button(name, f"Add {name}", partial(self._add, name), help)
        return h("div.tile", title, h("span", about), key=name, style=colour_of(kind))

    def _add_encoder(self, name: str) -> None:
        """It goes first, since it takes the data. It is pretrained only if the data were read for it."""
        work, layer = self.work, self._made(name, "inside", "")
        read_for = work.data.encoder if work.data else None
        if read_for and read_for.layer == name and not work.design.encoder_path:
            layer = {
                "type": name,
                "name": "encoder",
                **read_for.arguments,
                "weight_init": PRETRAINED,
                "frozen": True,
            }
        first = work.design.layers[0]["name"] if work.design.layers else ""
        work.set_design(*work.design.inserted(layer, "before" if first else "inside", first))
        if not is_pretrained(layer):
            is_possible = work.kind in ("images", "table") and work.encoders.takes == FAMILIES[name].takes
            offer = {"Choose a pretrained one": partial(choose_encoder, work)}
            text = f"This {name} has random weights, so it learns from nothing."
            work.notify(
                text,
                "info",
                offer if is_possible and work.layout.shows("encoder") else {},
                work.next_change(),
            )

    def _add(self, name: str) -> None:
        if name in FAMILIES and is_encoder({"type": name}):
            return self._add_encoder(name)
        at_end: tuple[Place, str] = ("inside", "")
        place, path = at_end if name == "Output" else self._place()
        self.work.set_design(*self.work.design.inserted(self._made(name, place, path), place, path))
        self.goes_inside = name in BLOCKS
        return None

    def _made(self, name: str, place: Place, path: str) -> Layer:
        """With first values that suit the data, and the width at that place."""
        is_causal = self.work.task is not None and self.work.task.predicts_tokens
        attention = {"type": "MultiheadAttention", "num_heads": 2} | (
            {"is_causal": True} if is_causal else {}
        )
        if name == "Output":
            return dict(OUTPUT)
        if name in BLOCKS:
            return {"type": name, "layers": []}
        if name == "Transformer block":
            row = self.work.review.layers.get(path)
            width = row.shape[-1] if row and place != "before" else self._last_width()
            dense = [
                {"type": "Linear", "out_features": 4 * width},
                "GELU",
                {"type": "Linear", "out_features": width},
            ]
            halves = [{"type": "Residual", "layers": ["LayerNorm", *part]} for part in ([attention], dense)]
            return {"type": "Block", "layers": halves}
        if variant := variants().get(name):
            return self._made(variant.layer.__name__, place, path) | dict(variant.options)
        info = info_of({"type": name})
        assert info is not None
        layer = {"type": name} | {
            key: each.default
            for key, each in info.arguments.items()
            if each.required and each.default is not None
        }
        layer |= {key: True for key in ("is_causal", "causal") if is_causal and key in info.arguments}
        return layer | ({"padding": 1} if name in ("Conv1d", "Conv2d") else {})

    def _last_width(self) -> int:
        rows = [
            self.work.review.layers.get(each["name"])
            for each in self.work.design.layers
            if each["name"] != OUTPUT["name"]
        ]
        return rows[-1].shape[-1] if rows and rows[-1] else _USUAL_WIDTH
