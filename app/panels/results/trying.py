"""Trying the model on something of the visitor's own: a typed row, or a drawing."""

from __future__ import annotations

import base64
import math
from abc import abstractmethod
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from pytensor_wgpu import Error
from pytensor_wgpu.data import Dataset, Preprocessor
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.data.tables.preprocessing import Tabular

from ...state import Workspace
from ...ui import Child, controls, h, pictures, words
from .checkpoint import OfCheckpoint, predict_file_button

_MOST_FIELDS = 100
_USUAL_FILL = 0.8  # of an image's side that its subject takes


class _Trial(OfCheckpoint):
    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._edits = 0
        self.verdict: Child = None
        self.notes: list[str] = []

    @property
    def preprocessor(self) -> Preprocessor:
        source = self.work.data or self.work.training.run
        assert source is not None
        return source.preprocessor

    @abstractmethod
    def example(self) -> Any:
        """As the preprocessor takes it, or None while there is nothing to try."""

    def stamp(self) -> Hashable:
        return super().stamp(), self._edits

    async def probe(self) -> None:
        preprocessor = self.preprocessor
        if not self.has_weights or (example := self.example()) is None:
            self.verdict = None
            return
        notes: list[str] = []
        try:
            if isinstance(preprocessor, Tabular):
                inputs = preprocessor.encode(example, on_warning=notes.append)
            else:
                inputs = preprocessor.encode(example)
        except Error as error:
            self.verdict = controls.callout("error", words.sentence(error))
        else:
            self.verdict = _prediction(preprocessor.decode(await self.outputs(inputs)), preprocessor.classes)
        self.notes = notes


class Row(_Trial):
    """Type a row, and see what the model predicts for it."""

    title = "Try a row"

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._row = {each["name"]: each["example"] for each in self.preprocessor.fields()}

    def example(self) -> dict[str, str]:
        return self._row

    def _edit(self, name: str, value: str) -> None:
        self._row[name] = value
        self._edits += 1

    def _field(self, field: dict[str, Any]) -> Child:
        name = field["name"]
        arguments = (
            name,
            self._row[name],
            partial(self._edit, name),
            f"A {field['type']}. Leave it empty if it is not known.",
        )
        return (
            controls.select(*arguments, [*field["choices"], ""])
            if "choices" in field
            else controls.text(*arguments)
        )

    def render(self) -> Child:
        fields = h("div.trio.scrolls", map(self._field, self.preprocessor.fields()[:_MOST_FIELDS]))
        if not self.has_weights:
            return fields, h("p.legend", "Train, and the prediction for this row appears here.")
        whole = predict_file_button(self.work, "Predict a file", "Predict every row of a table.")
        notes = self.notes and controls.callout("warning", " ".join(self.notes))
        return fields, notes, h("div.row.ends", self.verdict, whole)


class Pad(_Trial):
    """Draw something, and see what the model takes it for."""

    title = "Draw"

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        assert isinstance(self.preprocessor, ImagePreprocessor)
        self._is_light = np.mean(self.preprocessor.scaling.mean) > 127
        self._fill = _fill_of(work.data, self.preprocessor) if work.data else _USUAL_FILL
        self._ink: np.ndarray | None = None
        self._sheet = 0

    def example(self) -> np.ndarray | None:
        """Centred and scaled as the data's subjects are, on the data's kind of background."""
        if self._ink is None or not self._ink.any():
            return None
        rows, columns = (np.flatnonzero(self._ink.any(axis)) for axis in (1, 0))
        subject = self._ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        side = round(max(subject.shape) / self._fill)
        framed = np.pad(subject, [((side - each) // 2, (side - each + 1) // 2) for each in subject.shape])
        return 255 - framed if self._is_light else framed

    def _sketched(self, ink: str) -> None:
        pixels = np.frombuffer(base64.b64decode(ink), np.uint8)
        self._ink = pixels.reshape(math.isqrt(len(pixels)), -1)
        self._edits += 1

    def clear(self) -> None:
        self._ink, self._sheet, self._edits = None, self._sheet + 1, self._edits + 1

    def canvas(self) -> Child:
        help = "Draw with the pointer. By keyboard: arrows move, and Shift draws as you move."
        attributes = {"on_sketch": self._sketched, "tabindex": 0, "help": help, "role": "application"}
        return pictures.canvas(
            "pad", "Drawing pad", attributes, sheet=self._sheet, light=bool(self._is_light)
        )

    def render(self) -> Child:
        waiting = h("p.muted", "Draw on the pad." if self.has_weights else "Train, then draw on the pad.")
        buttons = [
            controls.button("Clear", self.clear, "Wipe the pad.", icon="trash", kind="small"),
            self.has_weights and predict_file_button(self.work, "Predict images", "Predict image files."),
        ]
        return h("div.pad-row", self.canvas(), self.verdict or waiting), h("div.row", buttons)


def _fill_of(data: Dataset, preprocessor: ImagePreprocessor) -> float:
    images = preprocessor.pixels(data.train.take(np.arange(min(len(data.train), 32)))[0]).mean(-1)
    marked = np.abs(images - np.median(images[:, 0, 0])) > 40
    spans = np.maximum(marked.any(1).mean(1), marked.any(2).mean(1))
    return float(np.clip(np.median(spans), 0.3, 1))


def _prediction(columns: dict[str, list[Any]], classes: list[str] | None) -> Child:
    """Of one example: its likeliest classes with their odds, or its values."""
    if classes is None:
        lines = (
            h("p.verdict", h("span.muted", name), h("strong", f"{values[0]:,.5g}"))
            for name, values in columns.items()
        )
        return h("div.prediction", lines, role="group", aria_label="Prediction")
    name, (verdict,) = next(iter(columns.items()))
    odds = sorted(((columns[f"p({each})"][0], each) for each in classes), reverse=True)[:3]
    bars = (
        [
            h("span", each),
            h("span.bar", h("span", style=f"width:{share:.1%}")),
            h("span.muted", words.percent(share)),
        ]
        for share, each in odds
    )
    headline = h("p.verdict", h("span.muted", name), h("strong", verdict))
    return h("div.prediction", headline, h("div.odds", bars), role="group", aria_label="Prediction")
