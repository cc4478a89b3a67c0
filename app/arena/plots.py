"""Quality as training goes on, and against a cost. Baselines are dashed lines."""

from __future__ import annotations

from typing import Any

from bokeh.models import ColumnDataSource, HoverTool, NumeralTickFormatter, Range1d

from pytensor_wgpu.arena import Scoreboard
from pytensor_wgpu.arena.results import Measure

from ..ui import charts, palette

_UNITS = {"parameters": ("parameters", 1), "ms_per_step": ("ms per step", 1), "peak_bytes": ("MiB", 2**20)}


class Plots:
    def __init__(self) -> None:
        self._lines = ColumnDataSource({"xs": [], "ys": [], "colour": []})
        self._points = ColumnDataSource({"x": [], "y": [], "colour": [], "name": []})
        self._ends = ColumnDataSource({"x": [], "y": [], "colour": []})
        self._levels = ColumnDataSource({"y": [], "colour": []})
        self.curves, self.costs = (charts.figure(x_range=Range1d(), y_range=Range1d()) for _ in range(2))
        self.curves.xaxis.axis_label = "step"
        self.curves.multi_line("xs", "ys", line_color="colour", line_width=2, source=self._lines)
        self.curves.scatter("x", "y", color="colour", size=6, source=self._ends)
        self.curves.xaxis[0].ticker.min_interval = 1
        dots = self.costs.scatter("x", "y", color="colour", size=12, source=self._points)
        self.costs.add_tools(HoverTool(renderers=[dots], tooltips="@name"))
        for chart in (self.curves, self.costs):
            chart.hspan("y", line_color="colour", line_dash="dashed", source=self._levels)
        self._percent, self._plain = NumeralTickFormatter(format="0%"), charts.tick_labels()

    def show(self, board: Scoreboard, cost: Measure, dark: bool) -> None:
        colours, quality, (label, unit) = palette.of(dark), board.measures[0], _UNITS[cost.attribute]
        entered = [
            (x, colour)
            for x, colour in zip(board.results, colours.classes, strict=False)
            if not x.is_baseline
        ]
        scored = [(each, colour) for each, colour in entered if each.quality is not None]
        steps, scores = ([[point[at] for point in each.curve] for each, _ in entered] for at in (0, 1))
        prices, finals = (
            [(cost.of(each) or 0) / unit for each, _ in scored],
            [each.quality or 0 for each, _ in scored],
        )
        levels = [each.quality or 0 for each in board.results if each.is_baseline]
        _fill(self._lines, xs=steps, ys=scores, colour=[colour for _, colour in entered])
        _fill(
            self._points, x=prices, y=finals, colour=[c for _, c in scored], name=[x.name for x, _ in scored]
        )
        ends = [(*each.curve[-1], colour) for each, colour in entered if each.curve]
        _fill(self._ends, **{name: [end[at] for end in ends] for at, name in enumerate(("x", "y", "colour"))})
        _fill(self._levels, y=levels, colour=[colours.muted] * len(levels))

        self.costs.xaxis.axis_label = label
        for chart, xs, ys in [
            (self.curves, [x for each in steps for x in each], [y for each in scores for y in each]),
            (self.costs, prices, finals),
        ]:
            charts.restyle(chart, dark)
            chart.x_range.update(end=1.08 * max(xs, default=1) or 1)
            chart.y_range.update(
                **_span([*ys, min(levels)]) if board.is_series else {"start": 0, "end": 1.04}
            )
            chart.yaxis.axis_label = quality.label
            chart.yaxis.formatter = self._plain if board.is_series else self._percent


def _span(errors: list[float]) -> dict[str, float]:
    """Around the contenders and the best baseline: a far worse one would squeeze them together."""
    margin = 0.1 * (max(errors) - min(errors)) or 0.1 * max(errors) or 1
    return {"start": min(errors) - margin, "end": max(errors) + margin}


def _fill(source: ColumnDataSource, **columns: list[Any]) -> None:
    if source.data != columns:
        source.data = columns
