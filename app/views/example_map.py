"""The training and held-out examples on a plane, by their features."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.inspection.similarity import ExampleMap

from .. import words
from ..state.chosen_example import ChosenExample, shown_as
from ..ui import Child, h, pictures
from .base import swatch
from .explaining import ExplainingView, advice, features_in_words, label_of, name_of, names_of, verdict

_HELD_OUT, _MISTAKE = 1, 2  # as in web/explain.js
_SHAPES = 4
_MAX_KEYS = 24  # classes in the legend
_GREY = int(pictures.shades(7, np.ones(())))
_EXCERPT = 200  # characters


class MapView(ExplainingView[ExampleMap]):
    name, title = "map", "Map"
    help = "All the examples on a plane. Those that the model finds alike lie close together."
    pointed: int | None = None  # a row of the map

    async def find(self, inspector: Inspector, example: Any, part: Any) -> ExampleMap:
        report = partial(self.report, inspector)
        return await inspector.example_map(example, part=part, refresh=self.wants_latest, on_progress=report)

    def forget(self) -> None:
        super().forget()
        self.pointed = None

    def _point(self, found: ExampleMap, row: Any, is_chosen: Any) -> None:
        self.pointed = row if type(row) is int and 0 <= row < len(found.points) else None
        if self.pointed is not None and is_chosen is True:
            self.choose(_example_at(found, self.pointed))

    def draw(self, data: Dataset, example: ChosenExample, found: ExampleMap) -> Child:
        inspector = self.inspection.current
        assert inspector is not None
        both = np.vstack([found.points, found.point])
        low, size = both.min(0), np.ptp(both, axis=0)
        places = np.where(size > 0, (both - low) / np.maximum(size, 1e-30), 0.5)
        flags = _HELD_OUT * found.is_held_out + _MISTAKE * found.is_mistake
        held, total = int(found.is_held_out.sum()), len(data.train) + len(data.validation)
        about = f"{len(flags) - held:,} training and {held:,} held-out examples"
        about += f", of {total:,} in all" * (len(flags) < total)
        plane = pictures.canvas(
            "examples",
            f"Map of {about}",
            {
                "on_point": partial(self._point, found),
                "tabindex": 0,
                "role": "application",
                "help": "Point at an example to see it; click to choose it. By keyboard: arrows, Enter.",
            },
            points=_packed(places[:-1], *_styles(data, found.targets), flags),
            present=places[-1].round(4).tolist(),
            pointed=self.pointed,
        )
        return [
            h("div.map-row", plane, self._card(data, example, found)),
            h("p.legend", _keys(data, found)),
            advice(
                "Examples that the model finds alike lie close together. ",
                "Classes that mix are hard to tell apart. " if data.classes else "",
                "An example far from the rest is unlike what it has seen.",
            ),
            h(
                "p.aside",
                f"{about}. The two principal axes of {features_in_words(inspector, found.layer)} show "
                f"{found.explained:.0%} of the variance, so some examples only seem close.",
            ),
        ]

    def _card(self, data: Dataset, example: ChosenExample, found: ExampleMap) -> Child:
        """The example that is pointed at, or else the chosen one."""
        row = self.pointed
        inputs = found.inputs if row is None else None
        if row is None:
            answer = verdict(data, example, found.outputs)
        else:
            example = _example_at(found, row)
            answer = verdict(data, example, found.outputs_by_example[row])
        name = name_of(data, example)
        content = (
            self.picture(data, example, 112, "The example", inputs)
            if shown_as(data) == "picture"
            else h("p", words.excerpt(self.text(data, example), _EXCERPT))
        )
        return h("div.present", content, h("div", h("p.aside", name), answer), role="status")


def _example_at(found: ExampleMap, row: int) -> ChosenExample:
    return ChosenExample("validation" if found.is_held_out[row] else "train", int(found.indices[row]))


def _styles(data: Dataset, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shades and shapes. Classes differ in both, and the shapes shift when the colours repeat."""
    if data.classes:
        return pictures.shades(targets, np.ones(len(targets))), (
            targets + targets // pictures.COLOURS
        ) % _SHAPES
    amounts = targets[:, 0].astype(np.float64)
    return pictures.signed(amounts - (amounts.min() + amounts.max()) / 2), np.zeros(len(targets))


def _packed(places: np.ndarray, *columns: Any) -> str:
    return pictures.packed(np.column_stack([65535 * places, *columns]).round().astype("<u2"))


def _keys(data: Dataset, found: ExampleMap) -> Child:
    def key(text: str, shade: int = _GREY, shape: int = 0, flags: int = 0, **others: Any) -> Child:
        points = "" if others else _packed(np.full((1, 2), 0.5), [shade], [shape], [flags])
        return h("span", pictures.canvas("examples", "", points=points, **others), text)

    if data.classes:
        shades, shapes = _styles(data, np.arange(len(data.classes)))
        keys = list(map(key, data.classes[:_MAX_KEYS], shades, shapes))
        keys += [h("span", f"and {len(data.classes) - _MAX_KEYS:,} more")] * (len(data.classes) > _MAX_KEYS)
    else:
        order = found.targets[:, 0].argsort()
        ends = (label_of(data, found.targets[order[at]]).split(", ")[0] for at in (0, -1))
        keys = [h("span", swatch(f"var(--c{n})"), f"{names_of(data)[0]} {end}") for n, end in enumerate(ends)]
    keys += [key("training"), key("held out", flags=_HELD_OUT)]
    keys += [key("mistake", flags=_MISTAKE)] * bool(data.classes)
    return [*keys, key("chosen", present=[0.5, 0.5])]
