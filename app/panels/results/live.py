"""Predictions for what the camera sees, or for one picture."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from pytensor_wgpu import Error
from pytensor_wgpu.data import Upload
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.errors import ArgumentError

from ... import words
from ...browser import Files
from ...state import Workspace
from ...state.album import class_labels, is_album
from ...state.album_editor import frame_from
from ...state.chosen_example import ChosenExample
from ...state.loading import decoded
from ...state.provenance import Provenance, predicting
from ...ui import Child, View, charts, controls, h, pictures
from ...wording import in_page_words
from ..camera import camera_controls, camera_problem, destination, preview
from .checkpoint import CheckpointView
from .predictions import Columns, prediction

_MAX_BARS = 6
_UNTRAINED = "Train, and then try the model on your camera here."


def with_camera(work: Workspace, views: list[type[View]]) -> list[type[View]]:
    """The camera is hidden where uploads are, and comes first for classes that were made in the page."""
    others = [each for each in views if each is not Live]
    if others == views or not work.layout.shows("upload"):
        return others
    return [Live, *others] if work.has_uploads and is_album(work.uploads) else views


@dataclass(frozen=True)
class _Answer:
    """`pixels` are the picture as the model got it."""

    picture: list[Upload]
    decoded: Upload
    pixels: np.ndarray
    columns: Columns
    classes: Sequence[str] | None


class Live(CheckpointView):
    """Point a camera at something, and see what the model takes it for."""

    title = "Camera"

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._order = class_labels(work.uploads) if work.has_uploads else []
        self._answer: _Answer | None = None
        self._still: list[Upload] | None = None  # a frozen frame or a file, in place of the camera
        self._wanted = 1  # the number of the frame that the browser may send
        self._is_busy = False
        self._problem = ""

    async def _predict(self, picture: list[Upload]) -> tuple[_Answer, Provenance]:
        """As for any file, and so as `predict` does."""
        async with predicting(self.work, "best") as (predictor, provenance):
            fitted = predictor.run.preprocessor
            assert isinstance(fitted, ImagePreprocessor)
            readable = await decoded(picture, fitted)
            encoded = await self.work.off_loop(lambda: fitted.read(readable, allow_paths=False))
            if len(inputs := encoded.inputs) != 1:
                raise ArgumentError("choose a single picture here. To predict many, drop them on the page.")
            columns = predictor.run.task.decode(fitted, await predictor.outputs_async(inputs))
        return _Answer(
            picture, readable[0], fitted.pixels(inputs[:1])[0], columns, fitted.classes
        ), provenance

    async def _see(self, frame: str) -> None:
        if self._is_busy or not self._is_live:
            return
        self._is_busy = True
        try:
            found = await self._predict([Upload("camera.jpg", frame_from(frame))])
            if self._still is None:
                (self._answer, self.provenance), self._problem = found, ""
        except Error as error:  # which every further frame would meet too
            self._problem = in_page_words(error)
            self.work.layout.camera.turn_off()
        finally:
            self._is_busy, self._wanted = False, self._wanted + 1

    @property
    def _is_live(self) -> bool:
        work = self.work
        return self.has_weights and work.training.is_idle and not work.layout.dialog and self._still is None

    def stamp(self) -> Hashable:
        return super().stamp(), self.work.layout.camera.is_wanted

    async def probe(self) -> None:
        if not (self._still or self.work.layout.camera.is_wanted):
            self._answer = None
        if (still := self._still) and self.has_weights:
            found = await self._predict(still)
            if still is self._still:
                self._answer, self.provenance = found

    def _freeze(self) -> None:
        self._still = self._answer.picture if self._answer else None

    def _thaw(self) -> None:
        self._still = self._answer = None
        self.work.layout.camera.turn_on()

    async def _choose(self, files: Files) -> None:
        with self.work.doing("Predicting"):
            picture = await self.work.browser.receive(files)
            self._answer, self.provenance = await self._predict(picture)
        self._still, self._problem = picture, ""

    def example(self) -> ChosenExample | None:
        """The picture that shows, which is frozen so that it can be explained."""
        self._freeze()
        picture = self._answer.decoded if self._answer else None
        return ChosenExample(value=picture, name=picture.name) if picture else None

    def render(self) -> Child:
        work, camera = self.work, self.work.layout.camera
        if not self.has_weights or (self._still is None and not work.training.is_idle):
            is_ready = work.training.is_idle
            return h("p.empty", _UNTRAINED if is_ready else "The camera waits until training ends or pauses.")
        answer = self._answer if self.has_result and (self._still or camera.is_wanted) else None
        if self._still and self._answer:
            picture = h(
                "div.viewfinder", pictures.image(self._answer.pixels, "The picture, as the model gets it")
            )
        elif work.layout.dialog:
            picture = h("div.viewfinder")
        else:
            picture = preview(work, on_frame=self._see, data_wanted=self._wanted)
        if answer:
            said = self._bars(answer)
        elif self._problem:
            said = controls.callout("error", self._problem)
        else:
            hint = (
                "Predicting…"
                if camera.is_wanted or self._still
                else "Turn on the camera, or choose a picture."
            )
            said = camera_problem(work) or h("p.muted", hint)
        return h(
            "div.live",
            h("div.live-row", picture, h("div.live-answer", said, tabindex=0)),
            h("div.row", self._buttons(answer)),
            destination(work, is_kept=False),
            revealed=camera.is_wanted,  # on a phone, it may be far down
        )

    def _buttons(self, answer: _Answer | None) -> Child:
        first: Child
        if self._still:
            first = controls.button(
                "Go live", self._thaw, "Go on with the camera.", icon="camera", kind="small"
            )
        else:
            help = "Keep this picture and its prediction. The camera goes off."
            first = (
                controls.button("Freeze", self._freeze, help, icon="pause", kind="small") if answer else None
            )
        file = not (answer and self._still is None) and controls.file_button(
            "Choose a picture",
            self._choose,
            "Predict one image file.",
            accept="image/*",
            icon="upload",
            kind="small",
        )
        return first, file, self._still is None and camera_controls(self.work)

    def _bars(self, answer: _Answer) -> Child:
        """Classes keep their places and colours, so that the eye can follow them."""
        columns, classes = answer.columns, answer.classes
        if classes is None:
            return prediction(columns, None)
        order = self._order if set(self._order) == set(classes) else classes
        shares = {name: columns[f"p({name})"][0] for name in order}
        if None in shares.values():
            return h("p.muted", "The model gives no numbers for this picture.")
        likeliest = sorted(shares, key=lambda name: -shares[name])[:_MAX_BARS]
        bars = (
            h(
                "li",
                h("span.class-name", name, title=name),
                h("span.share", words.percent(share)),
                charts.bar(share, f"var(--c{place % pictures.COLOURS})"),
                classes={"likeliest": name == likeliest[0]},
                key=f"class {place}",
            )
            for place, (name, share) in enumerate(shares.items())
            if name in likeliest
        )
        return h("ul.live-bars", bars, aria_label="Prediction")
