"""The card of results, which shows the views that suit the task."""

from __future__ import annotations

from functools import partial

from ...state import Workspace
from ...state.chosen_example import explain, shown_as
from ...state.evaluation import Evaluator
from ...ui import Child, View, controls, h
from ..plane import GridPredictions
from .boundary import Boundary
from .checkpoint import HeldOutView
from .confusion import Confusion
from .curves import Curves
from .live import Live, with_camera
from .predictions import Predictions
from .scores import Scores


class ResultsPanel(View):
    def __init__(self, work: Workspace, grid: GridPredictions) -> None:
        super().__init__(work)
        self._scores, self._curves, self._boundary = Scores(work), Curves(work), Boundary(work, grid)
        self._views: dict[type[View], View] = {}
        self.chosen: type[View] | None = None
        self.evaluator = Evaluator(work)
        work.on("data", self._views.clear)
        work.on("change", self._close_outdated)

    def _close_outdated(self) -> None:
        work, dialog = self.work, self.work.layout.dialog
        if (isinstance(dialog, Predictions) and not dialog.provenance.is_of_present_run(work)) or (
            isinstance(dialog, Confusion) and Confusion not in self._offered()
        ):
            work.layout.dialog = None

    def _view(self, view: type[View]) -> View:
        if view is Boundary:  # which outlasts the data, since each stroke of a drawing changes them
            return self._boundary
        if view not in self._views:
            work = self.work
            self._views[view] = view(work, self.evaluator) if issubclass(view, HeldOutView) else view(work)
        return self._views[view]

    def _offered(self) -> list[type[View]]:
        work, task, kind = self.work, self.work.task_ui, self.work.kind_ui
        held_out = kind.results(work.data, task.results) if work.data else ()
        return with_camera(work, [*held_out, *kind.trials, *task.trials])

    def _why(self, view: object) -> Child:
        work = self.work
        what = shown_as(work.data)
        shown = "where in a picture it looked" if what == "picture" else "the words that mattered"
        help = f"Why does the model answer as it does? See {shown}, and the examples most like it."

        def ask() -> None:
            explain(work, view.example() if isinstance(view, Live) else None)

        has_learnt = work.training.step or work.training.current.inherited
        return bool(what) and controls.button("Why?", ask, help, kind="small", disabled=not has_learnt)

    def render(self) -> Child:
        offered = self._offered()
        chosen = self.chosen if self.chosen in offered else next(iter(offered), None)
        shown = (
            self._view(chosen) if chosen else self.work.data is None and h("p.empty", self.work.lack_of_data)
        )
        tabs = controls.segments(
            "View of the results",
            chosen,
            partial(self.set, "chosen"),
            {each: each.__doc__ or "" for each in offered},
            {each: each.title for each in offered},
        )
        return h(
            "section.card.results",
            h("header", h("h2", "Results"), self._why(shown), len(offered) > 1 and tabs),
            h("div.outcomes", self._scores, h("div.outcome", shown), self._curves),
            aria_label="Results",
        )
