"""An encoder's block in the builder: its marks, how much of it learns, and the layers inside it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pytensor_wgpu.models.overview import NodeSummary

from ... import words
from ...state import Workspace
from ...state.design import Layer, is_pretrained
from ...state.encoder_layers import EncoderLayers
from ...state.unfreezing import has_cached_features, unfreeze
from ...ui import Child, controls, h, icon

_COUNTS = (1, 2, 4, 8)  # of last blocks, on offer


def batch_bytes(work: Workspace, path: str, row: NodeSummary) -> int:
    """What a layer makes for each batch. A frozen encoder makes nothing: its features are computed once."""
    return 0 if has_cached_features(work, path) else row.activation_bytes


def _learning(blocks: int | str) -> str:
    if isinstance(blocks, str):
        return "All of it learns"
    return {0: "Frozen", 1: "The last block learns"}.get(blocks, f"The last {blocks} blocks learn")


def origin_badge(layer: Layer) -> Child:
    if is_pretrained(layer):
        return h(
            "span.badge.input", "pretrained", help="It starts from weights that were learnt on other data."
        )
    return h("span.badge.unstored", "random weights", help="It is not pretrained, so it learns from nothing.")


def in_words(work: Workspace, layer: Layer) -> str:
    learning = _learning(work.settings.unfreeze if layer.get("frozen") is True else "all")
    return f"pretrained · {learning.lower()}" if is_pretrained(layer) else "random weights"


def unfreeze_control(work: Workspace, path: str, layer: Layer) -> Child:
    if not (is_pretrained(layer) and layer.get("frozen") is True and work.layout.shows("unfreeze")):
        return None
    layers, chosen = work.review.encoders.get(path), work.settings.unfreeze
    counts = {count for count in _COUNTS if layers and count < len(layers.blocks)}
    choices: list[int | str] = [*sorted({0, *counts, *[chosen] * isinstance(chosen, int)}), "all"]
    return controls.bare_select(
        "Unfreeze",
        chosen,
        partial(unfreeze, work),
        "Fine-tune the encoder too. A new, slower run starts from the weights so far, at a lower rate.",
        {each: _learning(each) for each in choices},
    )


def opener(work: Workspace, key: str, label: str, text: Child = None) -> Child:
    """Shows or hides the layers inside. `key` tells the list's from the diagram's."""
    opened = work.layout.opened
    return h(
        "button.opener",
        icon("next"),
        text,
        type="button",
        aria_label=label,
        aria_expanded=key in opened,
        help="Show or hide the layers inside.",
        on_click=partial(opened.symmetric_difference_update, {key}),
    )


def inspect_inside(work: Workspace, path: str, row: NodeSummary) -> Callable[[], None]:
    return lambda: work.layout.inspect(f"{work.design.module_path(path)}.{row.name}")


def learns(work: Workspace, layer: Layer, layers: EncoderLayers, row: NodeSummary) -> bool:
    """Whether it is a part of a pretrained encoder that has been unfrozen."""
    if not (row.parameters and is_pretrained(layer) and work.settings.unfreeze):
        return False
    return not any(key.startswith(f"{row.name}.") for key in layers.frozen_weights(work.settings.unfreeze))


def encoder_block(work: Workspace, path: str, layer: Layer) -> Child:
    """What follows its row in the list."""
    layers = work.review.encoders.get(path)
    count = layers and words.plural(len(layers.inside[""]), "layer")
    return h(
        "div.encoder-block",
        h("div.row", origin_badge(layer), layers and opener(work, path, f"{count} inside {path}", count)),
        unfreeze_control(work, path, layer),
        layers and path in work.layout.opened and _rows(work, path, layer, layers, ""),
    )


def _rows(work: Workspace, path: str, layer: Layer, layers: EncoderLayers, parent: str) -> Child:
    def item(row: NodeSummary) -> Child:
        key, name = f"{path}.{row.name}", row.name.removeprefix(f"{parent}.")
        size = row.parameters > 0 and f"{words.count(row.parameters)} param."
        show = controls.card_button(
            row.type,
            f"{row.type} {key}",
            inspect_inside(work, path, row),
            "Look at this layer under Inspect.",
        )
        return h(
            "li",
            h(
                "div.inner-head",
                h(
                    "div.layer-row",
                    h("span", h("span.kind", show), h("span.shape", words.shape(row.shape[1:]))),
                    h(
                        "span",
                        h("span.name", name),
                        h("span.sizes", size, learns(work, layer, layers, row) and " · learns"),
                    ),
                ),
                bool(layers.inside[row.name]) and opener(work, key, f"Layers inside {key}"),
            ),
            key in work.layout.opened and _rows(work, path, layer, layers, row.name),
            key=row.name,
        )

    return h("ol.inner-layers", map(item, layers.inside.get(parent, [])))
