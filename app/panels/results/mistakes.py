"""Where the model goes wrong on held-out data."""

from __future__ import annotations

import numpy as np
from bokeh.models import ColumnDataSource, Slope

from pytensor_wgpu.data import IGNORE, Dataset
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.data.preprocessor import Supervised

from ...state import Workspace
from ...ui import Child, charts, embed, h, palette, pictures, words
from ..data.previews import thumbnail
from .checkpoint import OfHeldOut

_MOST_NAMED, _MOST_DRAWN, _WORST = 12, 200, 15  # classes, classes, and images


class Confusion(OfHeldOut):
    """Which classes are taken for which, on held-out data."""

    title = "Confusion"
    awaited = "Train, and this shows which classes the model takes for which."

    def digest(self, data: Dataset, inputs: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> Child:
        classes = (data.classes or [])[:_MOST_DRAWN]
        actual, predicted = targets.ravel(), outputs.argmax(-1).ravel()
        kept = (actual != IGNORE) & (np.maximum(actual, predicted) < len(classes))
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (actual[kept], predicted[kept]), 1)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        if len(classes) > _MOST_NAMED:
            about = "A row for each actual class, and a column for each predicted one."
            return h("div.square", pictures.heatmap(shares, "sequential", "Confusion matrix")), h(
                "p.legend", about
            )

        def cell(row: int, column: int) -> Child:
            strength = 14 + 46 * shares[row, column] if counts[row, column] else 0
            help = f"{counts[row, column]} of class {classes[row]} taken for {classes[column]}."
            style = f"--shade:var(--c{int(row != column)});--strength:{strength:.0f}%"
            return h("td", int(counts[row, column]) or "·", style=style, help=help)

        head = h("tr", h("td"), (h("th", name, scope="col") for name in classes))
        rows = (
            h("tr", h("th", name, scope="row"), (cell(row, column) for column in range(len(classes))))
            for row, name in enumerate(classes)
        )
        widest = min(max(map(len, classes)) + 1, 11)
        table = h("table", h("tbody", head, rows), aria_label="Confusion matrix", style=f"--names:{widest}ch")
        return h("div.confusion", h("span.across", "Predicted"), h("span.down", "Actual"), table)

    def show(self) -> Child:
        return self.found


class Mistakes(OfHeldOut):
    """The held-out images that the model is most sure and most wrong about."""

    title = "Mistakes"
    awaited = "Train, and the images that the model gets most wrong appear here."

    def digest(self, data: Dataset, inputs: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> Child:
        assert isinstance(data.preprocessor, ImagePreprocessor) and data.classes
        margins = outputs.max(1) - outputs[np.arange(len(targets)), targets]
        wrong = np.flatnonzero(outputs.argmax(1) != targets)
        if not wrong.size:
            return h("p.empty", f"It gets all {len(targets):,} held-out images right.")
        figures = (
            thumbnail(
                data.preprocessor.pixels(inputs[at]),
                f"{data.classes[targets[at]]} → ",
                h("strong", data.classes[outputs[at].argmax()]),
            )
            for at in wrong[np.argsort(-margins[wrong])][:_WORST]
        )
        about = f"{words.plural(wrong.size, 'mistake')} in {len(targets):,}, worst first: actual → predicted"
        return h("div.thumbnails.five.scrolls", figures, role="group", aria_label="Worst mistakes"), h(
            "p.legend", about
        )

    def show(self) -> Child:
        return self.found


class Scatter(OfHeldOut):
    """Predicted against actual values, on held-out data. A perfect model is on the line."""

    title = "Fit"
    awaited = "Train, and this plots what the model predicts against the truth."

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._source, self._drawn = ColumnDataSource({"actual": [], "predicted": []}), None
        self._figure = charts.figure(x_axis_label="Actual", y_axis_label="Predicted", min_border_right=14)
        self._dots = self._figure.scatter(
            "actual", "predicted", source=self._source, size=5, alpha=0.55, line_color=None
        )
        self._line = Slope(gradient=1, y_intercept=0, line_dash="dashed")
        self._figure.add_layout(self._line)

    def digest(
        self, data: Dataset, inputs: np.ndarray, targets: np.ndarray, outputs: np.ndarray
    ) -> dict[str, np.ndarray]:
        scaling = data.preprocessor.targets.scaling if isinstance(data.preprocessor, Supervised) else None
        pair = (scaling.undo(each) if scaling else each for each in (targets, outputs.reshape(targets.shape)))
        return dict(
            zip(
                ("actual", "predicted"),
                (each.reshape(len(each), -1)[:, 0].copy() for each in pair),
                strict=True,
            )
        )

    def show(self) -> Child:
        colours = palette.of(self.work.layout.dark)
        if charts.restyle(self._figure, self.work.layout.dark):
            self._dots.glyph.fill_color, self._line.line_color = colours.classes[0], colours.muted
        if self._drawn is not self.found:
            self._source.data = self._drawn = self.found
        return h("div.chart", embed(self._figure), role="img", aria_label="Predicted against actual")
