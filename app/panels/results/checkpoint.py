"""Views of what a checkpoint predicts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.files.csv import as_csv

from ...state import Workspace
from ...state.loading import decoded
from ...state.runs import file_stem
from ...ui import Child, View, controls, h
from ...ui.browser import Files

MOST_CHECKED = 1000  # held-out examples


class OfCheckpoint(View):
    """Probes once for each checkpoint, and never touches the weights in training."""

    def stamp(self) -> Hashable:
        run = self.work.training.run
        return self.work.revision, run and run.step

    @property
    def has_weights(self) -> bool:
        run = self.work.training.run
        return bool(run and run.step and run.model["spec"]) or self.work.start is not None

    async def outputs(self, inputs: np.ndarray) -> np.ndarray:
        async with self.work.training.predicting:
            return await (await self.work.training.predictor()).outputs_async(inputs)


class OfHeldOut(OfCheckpoint):
    """`found` is what `digest` made of the held-out inputs, their targets and the model's outputs."""

    awaited = ""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.found: Any = None

    @abstractmethod
    def digest(self, data: Dataset, inputs: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> Any:
        """Runs once for each checkpoint."""

    @abstractmethod
    def show(self) -> Child:
        """Draws `found`, at every render."""

    def indices(self, count: int) -> np.ndarray:
        return np.linspace(0, count - 1, min(count, MOST_CHECKED)).astype(int)

    async def probe(self) -> None:
        if (data := self.work.data) is None or not self.has_weights:
            self.found = None
            return
        inputs, targets = data.validation.take(self.indices(len(data.validation)))
        self.found = self.digest(data, inputs, targets, await self.outputs(inputs))

    def render(self) -> Child:
        return self.show() if self.found is not None and self.has_weights else h("p.empty", self.awaited)


def predict_file_button(work: Workspace, label: str, help: str) -> Child:
    async def predict(files: Files) -> None:
        with work.doing("Predicting"):
            uploads = await decoded(await work.browser.receive(files))
            async with work.training.predicting:
                predictor = await work.training.predictor("best")
                columns = await predictor.predict_async(
                    uploads, on_warning=lambda text: work.notify(text, "warning")
                )
            await work.browser.download(f"{file_stem(work)}-predictions.csv", as_csv(columns))
        if predictor.step != predictor.run.step:
            work.notify(f"These predictions are from {predictor.run.weights_in_words()}.")

    return controls.file_button(
        label, predict, f"{help} The predictions download as CSV.", icon="upload", kind="small"
    )
