"""The Inspect tab: a strip of views, of which one is open."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..state import Workspace
from ..ui import Child, View, controls, h
from .base import ProbeView
from .inspector_state import InspectorState


class InspectorPanel(View):
    def __init__(self, work: Workspace, inspection: InspectorState, views: Sequence[ProbeView]) -> None:
        super().__init__(work)
        self.inspection, self._views = inspection, views
        self.is_wide = False

    def render(self) -> Child:
        inspection, tabs = self.inspection, dict[str, list[ProbeView]]()
        for view in self._views:
            if view.applies():
                tabs.setdefault(view.group or view.title, []).append(view)
        offered = [view for views in tabs.values() for view in views]
        shown = next((view for view in offered if view.name == inspection.view), offered[0])
        tab = shown.group or shown.title
        helps = {title: views[0].help for title, views in tabs.items()}
        siblings = len(tabs[tab]) > 1 and h(
            "div.subviews",
            (
                h(
                    "button",
                    view.title,
                    type="button",
                    aria_pressed=view is shown,
                    help=view.help,
                    on_click=partial(inspection.open, view.name),
                )
                for view in tabs[tab]
            ),
            role="group",
            aria_label=tab,
        )
        strip = controls.segments(
            "What to inspect", tab, lambda title: inspection.open(tabs[title][0].name), helps, list(tabs)
        )
        widen = controls.button(
            "Widen",
            partial(self.set, "is_wide", not self.is_wide),
            "Hide the list of layers, to make room.",
            icon="widen",
            kind="quiet.small.bare",
            aria_pressed=self.is_wide,
        )
        body = h(
            "div.inside-body",
            shown,
            tabindex=0,
            role="region",
            aria_label=f"Inspect: {shown.title}",
            key=f"body {inspection.jumps}",
            autofocus=inspection.jumps > 0,
            revealed=inspection.jumps > 0,
        )
        return h("div.inside", h("div.row", strip, widen), siblings, body, classes={"widened": self.is_wide})
