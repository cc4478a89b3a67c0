"""The card of results, which shows the views that suit the task."""

from __future__ import annotations

from functools import partial

from ...state import Workspace
from ...state.evaluation import Evaluator
from ...ui import Child, View, controls, h
from ..plane import Survey
from .boundary import Boundary
from .checkpoint import OfHeldOut
from .confusion import Confusion
from .curves import Curves
from .fit import Scatter
from .forecast import Forecast
from .mistakes import Mistakes
from .predictions import Predictions
from .scores import ByClass, Errors, Scores
from .text import Prompt, Samples
from .trying import Draw, Row


class ResultsPanel(View):
    def __init__(self, work: Workspace, survey: Survey) -> None:
        super().__init__(work)
        self._scores, self._curves, self._boundary = Scores(work), Curves(work), Boundary(work, survey)
        self._views: dict[type[View], View] = {}
        self.chosen: type[View] | None = None
        self.evaluator = Evaluator(work)
        work.on("data", self._views.clear)
        work.on("change", self._close_outdated)

    def _close_outdated(self) -> None:
        work, dialog = self.work, self.work.layout.dialog
        if (isinstance(dialog, Predictions) and not dialog.provenance.is_of_present_run(work)) or (
            isinstance(dialog, Confusion) and Confusion not in self._kinds()
        ):
            work.layout.dialog = None

    def _view(self, kind: type[View]) -> View:
        if kind not in self._views:
            work = self.work
            self._views[kind] = kind(work, self.evaluator) if issubclass(kind, OfHeldOut) else kind(work)
        return self._views[kind]

    def _kinds(self) -> list[type[View]]:
        work = self.work
        if (source := work.data or work.training.run) is None:
            return []
        kind = source.preprocessor.kind
        has_classes = bool(source.preprocessor.classes)
        has_one_class = has_classes and work.data is not None and len(work.data.output_shape) == 1
        fit: list[type[View]] = [Confusion, ByClass] if has_classes else [Scatter, Errors]
        scored: dict[str, list[type[View]]] = {
            "table": fit,
            "arrays": fit,
            "series": [Forecast, Errors],
            "text": [Samples],
            "images": [Mistakes, *fit] if has_one_class else fit,
        }
        tried: dict[str, list[type[View]]] = {"table": [Row], "images": [Draw], "text": [Prompt]}
        return [*(scored.get(kind, []) if work.data else []), *tried.get(kind, [])]

    def render(self) -> Child:
        work, kinds = self.work, self._kinds()
        chosen = self.chosen if self.chosen in kinds else next(iter(kinds), None)
        shown: Child
        if chosen is not None:
            shown = self._view(chosen)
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
