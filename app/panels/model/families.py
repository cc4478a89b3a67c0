"""The colour and the description of each type of layer."""

from __future__ import annotations

from functools import cache

from pytensor_wgpu.models.spec.registry import registered_layers
from pytensor_wgpu.zoo.entries import Entry, catalog

from ...state.design import Layer, info_of, kind_of

_COLOURS = {"linear": 0, "activation": 1, "convolution": 2, "pooling": 4, "attention": 3, "recurrent": 5}
_COLOURS["encoder"] = 2
_PLAIN = ("norm", "dropout", "shape", "merge", "block")
BLOCKS = {
    "Residual": "Adds its input to what its layers give, so that gradients flow through a deep network.",
    "Block": "A group of layers, to repeat, move or freeze as one.",
}


@cache
def variants() -> dict[str, Entry]:
    """The zoo's entries that are a layer with options, but for those that only add a second input."""
    layers = registered_layers()
    return {
        entry.name: entry
        for entry in catalog()
        if any(not layers[entry.layer.__name__].arguments[key].inferred for key in entry.options)
    }


def colour_of(layer: Layer) -> str:
    """As a style that sets `--family`."""
    info = info_of(layer)
    family = info.family if info else "block"
    return f"--family:var(--c{7 if family in _PLAIN else _COLOURS.get(family, 3)})"


def description_of(layer: Layer) -> str:
    if "share" in layer:
        return f"Runs {layer['share']} again, with the same weights."
    info = info_of(layer)
    return (
        info.description.replace("`", "")
        if info
        else BLOCKS.get(kind_of(layer), "This version has no such layer.")
    )
