"""The card of results, which shows the views that suit the task."""

from __future__ import annotations

from functools import partial

from ...state import Workspace
from ...ui import Child, View, controls, h
from ..plane import Survey
from .boundary import Boundary
from .curves import Curves
from .forecast import Forecast
from .mistakes import Confusion, Mistakes, Scatter
from .scores import ByClass, Errors, Scores
from .text import Prompt, Samples
from .trying import Pad, Row


class ResultsPanel(View):
    def __init__(self, work: Workspace, survey: Survey) -> None:
        super().__init__(work)
        self._scores, self._curves, self._boundary = Scores(work), Curves(work), Boundary(work, survey)
        self._views: dict[type[View], View] = {}
        self.chosen: type[View] | None = None
        work.on("data", self._views.clear)

    def _kinds(self) -> list[type[View]]:
        work = self.work
        if (source := work.data or work.training.run) is None:
            return []
        kind = source.preprocessor.kind
        has_classes = bool(source.preprocessor.classes)
        fit: list[type[View]] = [Confusion, ByClass] if has_classes else [Scatter, Errors]
        scored: dict[str, list[type[View]]] = {
            "table": fit,
            "arrays": fit,
            "series": [Forecast, Errors],
            "text": [Samples],
            "images": [Mistakes, *fit] if has_classes else fit,
        }
        tried: dict[str, list[type[View]]] = {"table": [Row], "images": [Pad], "text": [Prompt]}
        return [*(scored.get(kind, []) if work.data else []), *tried.get(kind, [])]

    def render(self) -> Child:
        work, kinds = self.work, self._kinds()
        chosen = self.chosen if self.chosen in kinds else next(iter(kinds), None)
        shown: Child
        if chosen is not None:
            shown = self._views.get(chosen) or self._views.setdefault(chosen, chosen(work))
        else:
            shown = (
                h("p.empty", work.lack_of_data)
                if work.choice.is_upload and work.data is None
                else self._boundary
            )
        tabs = controls.segments(
            "View of the results",
            chosen,
            partial(self.set, "chosen"),
            {each: each.__doc__ or "" for each in kinds},
            {each: each.title for each in kinds},
        )
        return h(
            "section.card.results",
            h("header", h("h2", "Results"), len(kinds) > 1 and tabs),
            h("div.outcomes", self._scores, h("div.outcome", shown), self._curves),
            aria_label="Results",
        )
