"""A forecast against what really came."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
from bokeh.models import BoxAnnotation, ColumnDataSource

from pytensor_wgpu.data import Dataset, Windows
from pytensor_wgpu.data.tables.series import SeriesPreprocessor

from ...state import Workspace
from ...state.provenance import predicting
from ...ui import Child, charts, controls, embed, h, palette
from .checkpoint import OfCheckpoint
from .predictions import predict_file_button

_PLACES = tuple(step / 50 for step in range(51))
_MAX_LISTED = 2000  # series


class Forecast(OfCheckpoint):
    """The forecast from one held-out moment, against what really came."""

    title = "Forecast"

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.place, self.series, self._drawn = 0.5, "", None
        self._found: Any = None
        self._sources = [ColumnDataSource({"x": [], "y": []}) for _ in range(2)]
        self._figure = charts.figure(x_axis_label="Steps ahead", min_border_left=34, min_border_right=14)
        self._lines = [
            self._figure.line("x", "y", source=each, line_width=width)
            for each, width in zip(self._sources, (1.5, 2.4), strict=True)
        ]
        self._future = BoxAnnotation(left=0, fill_alpha=0.12, line_color=None, level="underlay")
        self._figure.add_layout(self._future)
        self._figure.x_range.range_padding = 0
        self._figure.xgrid.visible = False

    def stamp(self) -> Hashable:
        return super().stamp(), self.asked()

    def asked(self) -> Hashable:
        return self.place, self.series

    @property
    def _held_out(self) -> Windows | None:
        """If it is of several series."""
        split = self.work.data and self.work.data.validation
        return split if isinstance(split, Windows) and split.names else None

    def _chosen(self, split: Windows) -> str:
        return self.series if self.series in split.names else split.names[0]

    async def probe(self) -> None:
        if (data := self.work.data) is None or not self.has_weights:
            return
        split = self._held_out
        examples = split.examples_of(self._chosen(split)) if split else range(len(data.validation))
        inputs, targets = data.validation.take(np.array([examples[round(self.place * (len(examples) - 1))]]))
        async with predicting(self.work) as (predictor, provenance):
            outputs = await predictor.outputs_async(inputs)
        self._found, self.provenance = self.digest(data, inputs, targets, outputs), provenance

    def digest(self, data: Dataset, inputs: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> Any:
        series = data.preprocessor
        assert isinstance(series, SeriesPreprocessor) and series.targets.scaling
        past = inputs[0][
            -3 * series.horizon :, [series.channels.index(name) for name in series.targets.names]
        ]
        truth, forecast = (
            series.targets.scaling.undo(np.concatenate(parts))[:, 0].copy()
            for parts in ([past, targets[0]], [past[-1:], outputs[0]])
        )
        steps = np.arange(1.0 - len(past), series.horizon + 1)
        return (
            series.targets.names[0],
            {"x": steps, "y": truth},
            {"x": steps[-len(forecast) :], "y": forecast},
        )

    def render(self) -> Child:
        if self.provenance is None or not self.has_result:
            awaited = "Train, and this draws the model's forecast against what really came."
            return h("p.empty", "Forecasting…" if self.has_weights else awaited)
        colours, (name, *lines) = palette.of(self.work.layout.dark), self._found
        if charts.restyle(self._figure, self.work.layout.dark):
            self._future.fill_color = colours.muted
            for line, colour in zip(self._lines, colours.classes, strict=False):
                line.glyph.line_color = colour
        if self._drawn is not self._found:
            self._drawn = self._found
            for source, values in zip(self._sources, lines, strict=True):
                source.data = values
        keys = (
            h("span", h("span.stroke", style=f"color:var(--c{at})"), text)
            for at, text in enumerate((f"{name}, as it was", f"forecast from {self.provenance.weights}"))
        )
        moment = controls.slider(
            "Moment",
            self.place,
            partial(self.set, "place"),
            "Where in the held-out steps the forecast starts.",
            _PLACES,
            "{:.0%}".format,
        )
        chooser = (split := self._held_out) and controls.bare_select(
            "Series shown",
            self._chosen(split),
            partial(self.set, "series"),
            "Which of the table's series to draw.",
            split.names[:_MAX_LISTED],
        )
        return (
            chooser,
            h("div.chart", embed(self._figure), role="img", aria_label="Forecast against truth"),
            h("p.legend", keys),
            h(
                "div.row.ends",
                moment,
                predict_file_button(
                    self.work, "Forecast a file", "Forecast what follows a table's last row."
                ),
            ),
        )
