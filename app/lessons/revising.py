"""Carries a teacher's changes on the page into a lesson's file, around the parts that its choices decide."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pytensor_wgpu.training import Settings

from ..state.design import Design, Layer
from .choices import filled
from .lesson import Lesson, Setup
from .rules import recipe_of

_ABSENT: Any = object()


@dataclass(frozen=True)
class Revision:
    """`setup` still has the "@name" of each choice. `overruled` names changes to what a choice decides."""

    setup: Setup
    choices: list[dict[str, Any]] | None
    without_webgpu: dict[str, Any] | None
    overruled: list[str]


def revised(
    lesson: Lesson, labels: Mapping[str, str], has_webgpu: bool, page: Setup, dropped: Collection[str]
) -> Revision:
    """The `dropped` choices give way to what the page has."""
    chosen, file = lesson.chosen(labels), lesson.outline
    values = {each.name: each.options[chosen[each.name]] for each in lesson.choices}
    fixed = {name: value for name, value in values.items() if name in dropped}
    merge = _Merge({name: value for name, value in values.items() if name not in dropped})
    given = {"options": file["data"].get("options", {}), "settings": file.get("settings", {})}
    main = filled(given | {"model": file["model"]}, fixed)
    smaller = filled(file.get("without_webgpu", {}), fixed)
    in_use = {} if has_webgpu else smaller

    start = recipe_of(lesson.setup(labels, has_webgpu))
    holder = in_use if "model" in in_use else main
    holder["model"] = merge.model(holder["model"], start.design, Design(page.model))
    settings = start.settings.replace(steps=start.settings.steps), Settings().replace(**page.settings)
    for part, (before, after) in {
        "options": (start.data.options, page.options),
        "settings": (settings[0].to_dict(), settings[1].to_dict()),
    }.items():
        for name in dict.fromkeys([*before, *after]):
            holder = in_use if name in filled(in_use.get(part, {}), values) else main
            old, new = ({name: each[name]} if name in each else {} for each in (before, after))
            holder[part] = merge.part(name, holder[part], old, new)

    choices = [
        each | {"options": filled(each["options"], fixed)}
        for each in file.get("choices", [])
        if each["name"] not in dropped
    ]
    return Revision(replace(page, **main), choices or None, smaller or None, merge.overruled)


class _Merge:
    """Each method takes a part of the file, what the lesson makes of it, and what the page has instead."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self.overruled: list[str] = []

    def _has_choice(self, template: Any) -> bool:
        return template is not _ABSENT and filled(template, self._values) != template

    def part(self, name: str, template: Any, before: Any, after: Any) -> Any:
        if before == after:
            return template
        if all(isinstance(each, dict) for each in (template, before, after)):
            merged = dict(template)
            for key in dict.fromkeys([*before, *after]):
                parts = (each.get(key, _ABSENT) for each in (template, before, after))
                merged[key] = self.part(name, *parts)
            return {key: value for key, value in merged.items() if value is not _ABSENT}
        if not self._has_choice(template):
            return after
        self.overruled.append(name.replace("_", " "))
        return template

    def model(self, template: Any, before: Design, after: Design) -> Any:
        if before == after:
            return template
        if not self._has_choice(template):
            return after.to_dict()
        if isinstance(template, list):
            return self._layers(template, before.layers, after.layers)
        if isinstance(template, dict):
            return self._layer("the model", template, before.to_dict(), after.to_dict())
        return self.part("the model", template, before.layers, after.layers)

    def _layer(self, name: str, template: dict[str, Any], before: Layer, after: Layer) -> Layer:
        if not (isinstance(template.get("layers"), list) and "layers" in after):
            return self.part(name, template, before, after)
        layers = self._layers(template["layers"], before["layers"], after["layers"])
        return self.part(name, template, before, after | {"layers": before["layers"]}) | {"layers": layers}

    def _layers(self, template: list[Any], before: list[Layer], after: list[Layer]) -> list[Any]:
        """The page's layers, with each entry that has a choice in place of the layers that it made."""
        now = {layer["name"]: layer for layer in after}
        entries: dict[str, list[Any]] = {"": []} | {name: [layer] for name, layer in now.items()}
        previous, remaining = "", before
        for entry in template:
            count = len(filled([entry], self._values))
            made, remaining = remaining[:count], remaining[count:]
            names = [layer["name"] for layer in made if layer["name"] in now]
            if self._has_choice(entry):
                first = list(now).index(names[0]) if names else 0
                if isinstance(entry, dict) and names:
                    entry = self._layer(f"the layer {names[0]}", entry, made[0], now[names[0]])
                elif after[first : first + count] != made:
                    self.overruled.append(
                        f"the layer{'s' * (count > 1)} {', '.join(x['name'] for x in made)}"
                    )
                entries |= {name: [] for name in names}
                entries[names[0] if names else previous].append(entry)
            previous = names[-1] if names else previous
        return [entry for each in entries.values() for entry in each]
