"""Where in a picture the model found its evidence."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.inspection.heat import HeatMap

from ..state.chosen_example import ChosenExample
from ..ui import Child, h, pictures
from .base import layer_name, swatch
from .explaining import ExplainingView, advice, for_and_against, verdict
from .heatmaps import full_strength

_SIDE = 256  # pixels of the picture that are sent, at most
_EVEN = 1e-5  # the share by which rounding can make equal cells differ
_PLACES = ("top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right")


class HeatMapView(ExplainingView[HeatMap]):
    name, title, suits = "heatmap", "Heat map", ("picture",)
    help = "Why the model answered as it did: where in the picture it looked."

    async def find(self, inspector: Inspector, example: Any, part: Any) -> HeatMap:
        return await inspector.heat_map(example, self.target, part=part)

    def draw(self, data: Dataset, example: ChosenExample, found: HeatMap) -> Child:
        heat, (pro, contra) = (
            np.nan_to_num(found.heat, posinf=0, neginf=0),
            for_and_against(data, found.target),
        )
        if np.ptp(heat) <= _EVEN * np.abs(heat).max():  # only the biases speak, as in an untrained head
            heat = np.zeros_like(heat)
        cells = (127 * (heat / full_strength(heat)).clip(-1, 1)).round().astype(np.int8)
        places = [_strongest(pro, heat), _strongest(contra, -heat)]
        overlay = pictures.canvas(
            "heat", f"Heat map. {'. '.join(places)}.", size=cells.shape, cells=pictures.packed(cells)
        )
        source = (
            f"{layer_name(found.layer)}, {' × '.join(map(str, heat.shape))}" if found.layer else "the pixels"
        )
        return [
            h(
                "div.answer-row",
                verdict(data, example, found.outputs),
                self.target_choice(data, found.target),
            ),
            h(
                "div.heat-pair",
                h("div", self.picture(data, example, _SIDE, "The picture that the model sees", found.inputs)),
                h(
                    "div.heated",
                    self.picture(data, example, _SIDE, "", found.inputs),
                    overlay,
                    help=f"From {source}. Each picture has its own scale.",
                ),
            ),
            h(
                "p.legend",
                h("span", swatch("var(--for)"), places[0]),
                h("span", swatch("var(--against)"), places[1]),
            ),
            advice(
                "The stronger the colour, the more that place counted. Orange should lie on the thing "
                "itself. If it lies on the background in many pictures, the model has learnt a shortcut."
                if heat.any()
                else "No place counts more than another. If the model is new, train it first."
            ),
        ]


def _strongest(label: str, heat: np.ndarray) -> str:
    """In words too, for those who cannot see the map."""
    if heat.max() <= 0:
        return f"{label}: nowhere"
    row, column = (3 * (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / heat.shape).astype(int)
    return f"{label}: most {'in' if row == column == 1 else 'at'} the {_PLACES[3 * row + column]}"
