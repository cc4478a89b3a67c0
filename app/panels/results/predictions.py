"""Predictions for a visitor's own files, on screen and as CSV."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pytensor_wgpu.data import Preprocessor, Upload
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.data.sources import name_of
from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.files.csv import as_csv
from pytensor_wgpu.training import Run, beside

from ... import words
from ...browser import Files
from ...state import Workspace
from ...state.loading import decoded
from ...state.provenance import Provenance, predicting
from ...state.registry import kind_ui
from ...state.runs import file_stem
from ...ui import Child, View, charts, controls, h, pictures
from ...wording import in_page_words
from ..data.choice_dialog import ask_on_option_error

Columns = dict[str, list[Any]]

_MAX_PICTURES, _MAX_ROWS, _MAX_OWN_COLUMNS, _MAX_AMOUNTS = 60, 100, 12, 12  # on screen
_TOP_CLASSES, _DIGITS = 3, 5


async def predict_uploads(work: Workspace, uploads: list[Upload], **options: Any) -> None:
    """Predicts with the best weights, and shows the answer in a dialog."""
    with ask_on_option_error(work, options, partial(predict_uploads, work, uploads)):
        work.layout.show_dialog(await _predict(work, uploads, **options))
    work.changed()


def predict_file_button(work: Workspace, label: str, help: str) -> Child:
    async def predict(files: Files) -> None:
        with work.doing("Reading the files"):
            uploads = await work.browser.receive(files)
        with ask_on_option_error(work, {}, partial(predict_uploads, work, uploads)):
            work.layout.show_dialog(shown := await _predict(work, uploads))
            work.changed()
            await shown.download()

    help = f"{help} The best weights' predictions are shown, and download as CSV."
    return controls.file_button(label, predict, help, icon="upload", kind="small")


async def _predict(work: Workspace, uploads: list[Upload], **options: Any) -> Predictions:
    with work.doing("Predicting"):
        name, uploads = (
            name_of(uploads),
            await decoded(uploads, work.data.preprocessor if work.data else None),
        )
        async with predicting(work, "best") as (predictor, provenance):
            run, fitted = predictor.run, predictor.run.preprocessor
            if run.task.generates:
                raise ArgumentError(f"this model generates {run.task.generates}, so it predicts no files")
            encoded = await work.off_loop(lambda: fitted.read(uploads, allow_paths=False, **options))
            outputs = await predictor.outputs_async(encoded.inputs)
        predicted = await work.off_loop(run.task.decode, fitted, outputs)
        columns = beside(encoded, predicted)
        own = {name: column for name, column in columns.items() if name not in predicted}
        show = kind_ui(fitted.kind).predictions or as_table
        body, some = show(name, fitted, encoded.inputs, own, predicted)
        about = f"{some}, from {_best_weights(run, provenance)}."
        notes = [controls.callout("warning", in_page_words(each)) for each in encoded.warnings]
        return Predictions(work, provenance, columns, about, [notes, body])


def _best_weights(run: Run, provenance: Provenance) -> str:
    if not provenance.step:
        return provenance.weights
    return f"the best weights (step {run.best_step:,}{f' of {run.step:,}' * (run.best_step != run.step)})"


class Predictions(View):
    title = "Predictions"

    def __init__(
        self, work: Workspace, provenance: Provenance, columns: Columns, about: str, body: Child
    ) -> None:
        super().__init__(work)
        self.provenance, self._columns, self._about, self._body = provenance, columns, about, body

    async def download(self) -> None:
        content = await self.work.off_loop(as_csv, self._columns)
        await self.work.browser.download(f"{file_stem(self.work)}-predictions.csv", content)

    def render(self) -> Child:
        help = "All the predictions, with the odds of every class, as a CSV file."
        button = controls.button("Download CSV", self.download, help, icon="download")
        return h("div.predictions", h("div.row.spread", h("p", self._about), button), self._body)


def _first_of(shown: int, count: int, noun: str) -> str:
    return f"The first {shown:,} of " * (shown < count) + words.plural(count, noun)


def as_gallery(
    source: str, fitted: ImagePreprocessor, inputs: np.ndarray, own: Columns, predicted: Columns
) -> tuple[Child, str]:
    pixels = fitted.pixels(inputs[:_MAX_PICTURES])
    names = [each if isinstance(each, str) else f"image {each:,}" for each in next(iter(own.values()))]
    items = (
        h(
            "li",
            pictures.image(image, name) if len(pixels) == 1 else pictures.thumbnail(image, name),
            h("div", h("p.file-name", name), prediction(predicted, fitted.classes, at)),
        )
        for at, (image, name) in enumerate(zip(pixels, names, strict=False))
    )
    attributes = {"aria_label": "Predicted images", "tabindex": 0, "classes": {"single": len(pixels) == 1}}
    return h("ul.answers", items, **attributes), _first_of(len(pixels), len(inputs), "image")


def as_table(
    source: str, fitted: Preprocessor, inputs: np.ndarray, own: Columns, predicted: Columns
) -> tuple[Child, str]:
    """Also says which are shown. Answers come first, or a wide file would push them out of sight."""
    count = len(next(iter(predicted.values())))
    names = list(predicted)[: 1 if fitted.classes else _MAX_AMOUNTS]
    others = list(own)[:_MAX_OWN_COLUMNS]

    def row(at: int) -> list[Child]:
        answers = [predicted[name][at] for name in names]
        cells: list[Child] = [h("strong", _cell(each)) for each in answers]
        if fitted.classes:
            cells.append("–" if answers[0] is None else words.percent(predicted[f"p({answers[0]})"][at]))
        return [*cells, *(_cell(own[name][at]) for name in others)]

    header = [*(f"Predicted {name}" for name in names), *["Probability"] * bool(fitted.classes), *others]
    table = controls.table(header, map(row, range(min(count, _MAX_ROWS))), "Predicted rows")
    return table, f"{_first_of(_MAX_ROWS, count, 'row')} for {source}"


def _cell(value: Any) -> str:
    return "–" if value is None else words.figure(value, _DIGITS) if isinstance(value, float) else str(value)


def prediction(columns: Columns, classes: Sequence[str] | None, at: int = 0) -> Child:
    """Of one example: its likeliest classes with their odds, or its values."""
    name, verdict = next((name, column[at]) for name, column in columns.items())
    if verdict is None:
        return h("p.muted", "It could not be read.")
    if classes is None:
        lines = (
            h("p.verdict", h("span.muted", name), h("strong", _cell(column[at])))
            for name, column in list(columns.items())[:_MAX_AMOUNTS]
        )
        return h("div.prediction", lines, role="group", aria_label="Prediction")
    odds = sorted(((columns[f"p({each})"][at], each) for each in classes), key=lambda pair: -pair[0])
    bars = (
        [h("span", each), charts.bar(share), h("span.muted", words.percent(share))]
        for share, each in odds[:_TOP_CLASSES]
    )
    headline = h("p.verdict", h("span.muted", name), h("strong", verdict))
    return h("div.prediction", headline, h("div.odds", bars), role="group", aria_label="Prediction")
