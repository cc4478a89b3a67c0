"""Previews of a data set, and of one of its examples."""

from __future__ import annotations

import numpy as np

from pytensor_wgpu.data import IGNORE, Dataset, Windows
from pytensor_wgpu.data.images.datasets import ImagePreprocessor

from ... import words
from ...ui import Child, charts, controls, h, pictures

_IMAGES, _ROWS, _COLUMNS, _STEPS = 10, 5, 12, 400


def first_rows(data: Dataset) -> Child:
    names = [each["name"] for each in data.details.get("columns", [])[:_COLUMNS]]
    return names and controls.table(
        names, (row[:_COLUMNS] for row in data.details["preview"][:_ROWS]), "The first rows"
    )


def images(data: Dataset) -> Child:
    assert isinstance(data.preprocessor, ImagePreprocessor)
    inputs, targets = data.train.take(np.linspace(0, len(data.train) - 1, _IMAGES).astype(int))
    figures = (
        h("figure", pictures.thumbnail(pixels, "an example"), h("figcaption", caption))
        for pixels, caption in zip(
            data.preprocessor.pixels(inputs), _captions(data.preprocessor, targets), strict=True
        )
    )
    return h("div.thumbnails.five", figures)


def one_image(data: Dataset, inputs: np.ndarray) -> Child:
    assert isinstance(data.preprocessor, ImagePreprocessor)
    return pictures.thumbnail(data.preprocessor.pixels(inputs), "the example")


def _captions(fitted: ImagePreprocessor, targets: np.ndarray) -> list[str]:
    if fitted.targets.scaling:
        return [words.figure(float(amounts[0]), 4) for amounts in fitted.targets.scaling.undo(targets)]
    return [fitted.classes[each] if fitted.classes and targets.ndim == 1 else "" for each in targets]


def series(data: Dataset) -> Child:
    train, held = data.train, data.validation
    assert isinstance(train, Windows) and isinstance(held, Windows)
    if shared := [name for name in held.names if name in train.names][:1]:
        train, held = train.part(shared[0]), held.part(shared[0])
    before = train.values[-_STEPS * 3 // 4 :, train.target_channels[0]]
    after = np.concatenate([before[-1:], held.values[held.window :][: _STEPS // 4, held.target_channels[0]]])
    lines = [
        charts.Series("", np.arange(1 - len(before), 1), before, "var(--c0)", 1),
        charts.Series("", np.arange(len(after)), after, "var(--c1)", 1),
    ]
    help = "The target, where the steps to learn from (blue) end and those held out (orange) begin."
    return h("div.sparkline", charts.sparkline(lines, "The target over time"), help=help)


def excerpt(data: Dataset) -> Child:
    return h("pre.excerpt", _text(data), tabindex=0, help="The start of the text, as the model gets it.")


def one_text(data: Dataset, ids: np.ndarray) -> Child:
    assert data.tokenizer is not None
    return h("code", data.tokenizer.decode(ids)[-120:])


def _text(data: Dataset) -> str:
    assert data.tokenizer is not None
    if isinstance(shown := data.details.get("preview"), str):
        return shown
    inputs, targets = data.train.take(np.arange(min(_ROWS, len(data.train))))
    ends = [int(np.flatnonzero(row != IGNORE).max(initial=0)) + 1 for row in targets]
    return "\n".join(data.tokenizer.decode(row[:end]).strip() for row, end in zip(inputs, ends, strict=True))
