"""Predicted amounts against the actual ones."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

import numpy as np
from bokeh.models import ColumnDataSource, Slope

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.data.preprocessor import Supervised

from ...state import Workspace
from ...state.evaluation import Evaluation, Evaluator
from ...ui import Child, charts, controls, embed, h, palette
from .checkpoint import OfHeldOut, caption

_MAX_DOTS = 5000


class Scatter(OfHeldOut):
    """Predicted against actual values, on held-out data. A perfect model is on the line."""

    title = "Fit"
    awaited = "Train, and this plots what the model predicts against the truth."
    target = 0

    def __init__(self, work: Workspace, evaluator: Evaluator) -> None:
        super().__init__(work, evaluator)
        self._source = ColumnDataSource({"actual": [], "predicted": []})
        self._figure = charts.figure(x_axis_label="Actual", y_axis_label="Predicted", min_border_right=24)
        self._dots = self._figure.scatter(
            "actual", "predicted", source=self._source, size=5, alpha=0.55, line_color=None
        )
        self._line = Slope(gradient=1, y_intercept=0, line_dash="dashed")
        self._figure.add_layout(self._line)

    def asked(self) -> Hashable:
        return self.target

    def show(self, data: Dataset, evaluation: Evaluation) -> Child:
        colours = palette.of(self.work.layout.dark)
        if charts.restyle(self._figure, self.work.layout.dark):
            self._dots.glyph.fill_color, self._line.line_color = colours.classes[0], colours.muted
        assert isinstance(data.preprocessor, Supervised)
        targets, amounts = data.preprocessor.targets, np.concatenate(evaluation.amounts, 1)
        assert targets.scaling is not None
        count = min(evaluation.examples, _MAX_DOTS)
        pair = amounts[:, np.arange(count) * evaluation.examples // count, self.target].astype(np.float64)
        actual, predicted = pair * targets.scaling.deviation[self.target] + targets.scaling.mean[self.target]
        self._source.data = {"actual": actual, "predicted": predicted}
        names = dict(enumerate(targets.names[: amounts.shape[2]]))
        chooser = len(names) > 1 and controls.bare_select(
            "Target shown", self.target, partial(self.set, "target"), "Which target to plot.", names
        )
        drawn = f"; {count:,} of them are drawn" * (count < evaluation.examples)
        return (
            chooser,
            h("div.chart", embed(self._figure), role="img", aria_label="Predicted against actual"),
            caption(f"{names[self.target]}, on {evaluation.caption}{drawn}"),
        )
