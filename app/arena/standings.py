"""The card with a contest's progress, its table and its plots."""

from __future__ import annotations

from functools import partial

from pytensor_wgpu.arena import Result, Scoreboard
from pytensor_wgpu.arena.plot import plot
from pytensor_wgpu.arena.results import COSTS, Measure
from pytensor_wgpu.files.csv import as_csv

from ..ui import Child, View, controls, embed, h, words
from .contest import Contest
from .plots import Plots

_INTRODUCTION = (
    "Each layer goes into the same small model, and trains on the same batches with the same settings. "
    "Choose a task and some layers, and press Start."
)


class Standings(View):
    def __init__(self, contest: Contest) -> None:
        super().__init__(contest.work)
        self._contest, self._cost = contest, COSTS[1]
        self._plots: Plots | None = None

    def render(self) -> Child:
        board = self._contest.scoreboard
        content = (
            h("p.arena-empty", _INTRODUCTION) if board is None else [self._table(board), self._charts(board)]
        )
        return h("section.card.arena-standings", self._bar(board), content, aria_label="Results")

    def _bar(self, board: Scoreboard | None) -> Child:
        contest, arena = self._contest, self._contest.arena
        if contest.is_running:
            action = controls.button(
                "Stop", contest.pause, "You can go on later.", icon="pause", kind="primary"
            )
        else:
            label, about = "Go on" if contest.can_go_on else "Start", "Trains one layer after another."
            action = controls.button(
                label, self._start, about, icon="play", kind="primary", disabled=not contest.choice.layers
            )
        state = "Getting ready" if contest.is_running else ""
        if arena is not None and (arena.running or not contest.is_running):
            doing = f"Training {arena.running.name}" if arena.running else "Stopped"
            state = "Finished" if arena.is_done else f"{doing} · {arena.progress:.0%}"
        downloads = board and [
            controls.button(
                label, partial(self._download, name, board), about, icon="download", kind="quiet.small"
            )
            for label, name, about in [
                ("CSV", "arena.csv", "The table's numbers."),
                ("SVG", "arena.svg", "The table as a picture."),
            ]
        ]
        return h("div.arena-bar", action, h("span.arena-state", state, aria_live="polite"), downloads)

    def _start(self) -> None:
        self.work.spawn(self._contest.run())

    async def _download(self, name: str, board: Scoreboard) -> None:
        await self.work.browser.download(name, plot(board) if name.endswith(".svg") else _as_csv(board))

    def _table(self, board: Scoreboard) -> Child:
        def bar(measure: Measure, result: Result) -> Child:
            share = (measure.of(result) or 0) / (max(measure.of(each) or 0 for each in board.results) or 1)
            track = h("span.arena-track", h("span", style=f"width:{100 * share:.1f}%;{colour(result)}"))
            return [measure.text(result), track]

        def colour(result: Result) -> str:
            return f"background:var(--{'edge' if result.is_baseline else f'c{board.results.index(result)}'})"

        def name(result: Result) -> Child:
            note = result.is_baseline and h("span.arena-note", "baseline")
            return h(
                "span.arena-name", h("span.arena-dot", style=colour(result)), h("span", result.name), note
            )

        header = ["Layer", *(each.label.capitalize() for each in board.measures)]
        rows = [[name(result), *(bar(each, result) for each in board.measures)] for result in board.ranking()]
        problems = (
            controls.callout("warning", f"{each.name}: {words.sentence(each.problem)}")
            for each in board.results
            if each.problem
        )
        return [h("p.arena-note", board.title), controls.table(header, rows, "Standings"), problems]

    def _charts(self, board: Scoreboard) -> Child:
        self._plots = plots = self._plots or Plots()
        plots.show(board, self._cost, self.work.layout.dark)
        costs = dict(zip(COSTS, ("Parameters", "Time", "Memory"), strict=True))
        chooser = controls.segments(
            "Cost", self._cost, partial(self.set, "_cost"), "What to plot against.", costs
        )
        return h(
            "div.arena-charts",
            h("figure", h("figcaption", h("h2", "While training")), embed(plots.curves, height=260)),
            h("figure", h("figcaption", h("h2", "Against cost"), chooser), embed(plots.costs, height=260)),
        )


def _as_csv(board: Scoreboard) -> str:
    columns = {"layer": "name", board.measures[0].label: "quality", "spread": "spread"}
    columns |= {each.attribute: each.attribute for each in COSTS}
    return as_csv(
        {label: [getattr(each, name) for each in board.ranking()] for label, name in columns.items()}
    )
