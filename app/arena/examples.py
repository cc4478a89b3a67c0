"""Offers each family's ready example: its data, its model and its settings at once."""

from __future__ import annotations

from pytensor_wgpu.training import EXAMPLES

from ..state import DataChoice, Recipe
from ..state.design import Design
from ..ui import Child, View, controls, h

_HELP = "Replaces the data, the model and the settings with a ready example of one family of the zoo."


class ExamplePicker(View):
    _opened: tuple[str, Design] | None = None

    def render(self) -> Child:
        if not self.work.layout.shows("builder"):
            return None
        family = self._opened[0] if self._opened and self._opened[1] == self.work.design else None
        choices = {None: "Choose a family…"} | {
            name: f"{name}, on {x.source}" for name, x in EXAMPLES.items()
        }
        return h(
            "div.zoo-example",
            controls.select("Example from the zoo", family, self._open, _HELP, choices),
            family and h("p.arena-note", EXAMPLES[family].description),
        )

    async def _open(self, family: str | None) -> None:
        if family is not None:
            example = EXAMPLES[family]
            recipe = Recipe(
                DataChoice(example.source, example.data), Design(example.layers), example.settings
            )
            await self.work.apply(recipe)
            self._opened = family, recipe.design
