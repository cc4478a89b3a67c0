"""What the views under Why share: choosing an example, showing one, and reading many with progress."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.data.preprocessor import Supervised, Targets
from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.inspection import Inspector

from .. import words
from ..browser import Files
from ..state import Workspace
from ..state.chosen_example import ChosenExample, shown_as, text_of
from ..state.loading import decoded
from ..ui import Child, Element, View, controls, h, pictures
from .base import ProbeView
from .inspector_state import STAGE, InspectorState

Found = TypeVar("Found")

OFFERED = 6  # held-out pictures at a time
MAX_TYPED = 4000  # characters
_PHOTO_SIDE = 48  # pixels, above which a picture is smoothed when it is enlarged
_PROGRESS_PERIOD = 0.3  # seconds


class _Abandoned(Exception):
    """The view was closed, or its run ended, in the middle of a long reading."""


class Still(View):
    """Content that never changes. As a view of its own, it goes to the browser only once."""

    def __init__(self, work: Workspace, content: Child) -> None:
        super().__init__(work)
        self._content = content

    def render(self) -> Child:
        return self._content


class ExplainingView(ProbeView[tuple[ChosenExample, Found]]):
    """A subclass says what to `find` for the chosen example, and how to `draw` that."""

    group = "Why"
    suits: tuple[str, ...] = ("picture", "text")
    target: str | None = None  # None for the predicted class

    def __init__(self, work: Workspace, inspection: InspectorState) -> None:
        super().__init__(work, inspection)
        self._progress, self._told = "", 0.0
        self._first = 0  # of the offered pictures
        self._stills: dict[Hashable, Still] = {}
        self._shown: set[Hashable] = set()
        work.on("data", self._stills.clear)

    def applies(self) -> bool:
        return super().applies() and shown_as(self.work.data) in self.suits

    def asked(self) -> Hashable:
        return self.work.layout.example, self.target

    @abstractmethod
    async def find(self, inspector: Inspector, example: Any, part: Any) -> Found:
        """`example` and `part` are as the inspector takes them."""

    @abstractmethod
    def draw(self, data: Dataset, example: ChosenExample, found: Found) -> Child:
        """Must be quick, as `render` must."""

    async def read(self, inspector: Inspector) -> tuple[ChosenExample, Found]:
        chosen = self.work.layout.example
        if self.target not in names_of(inspector.trainer.data):
            self.target = None
        return chosen, await self.find(
            inspector, chosen.index if chosen.value is None else chosen.value, chosen.part
        )

    async def probe(self) -> None:
        try:
            await super().probe()
        except _Abandoned:
            self.work.changed()  # which frees the inspector's memory
        finally:
            self._progress = ""

    @property
    def wants_latest(self) -> bool:
        """While it trains, a new choice is answered at once, from the examples that were read last."""
        return not self.work.training.is_running or self._answered == self.asked()

    def report(self, inspector: Inspector, done: int, total: int) -> None:
        layout = self.work.layout
        is_open = (layout.tab, layout.stage, self.inspection.view) == (None, STAGE, self.name)
        if not is_open or self.inspection.current is not inspector:
            raise _Abandoned
        self._progress = f"Reading {done:,} of {total:,}…"
        if perf_counter() > self._told + _PROGRESS_PERIOD:
            self._told = perf_counter()
            self.work.changed()

    def waiting(self) -> str:
        return self._progress or super().waiting()

    def step_of(self, reading: tuple[ChosenExample, Any]) -> int:
        return reading[1].step

    def examples(self, inspector: Inspector, reading: tuple[ChosenExample, Found]) -> str:
        return " · ".join(filter(None, [name_of(inspector.trainer.data, reading[0]), self._progress]))

    def render(self) -> Child:
        self._shown = set()
        content = super().render()
        for key in self._stills.keys() - self._shown:
            del self._stills[key]
        return content

    def show(self, inspector: Inspector, reading: tuple[ChosenExample, Found]) -> Child:
        is_untrained = not (self.step_of(reading) or self.work.start or self.work.training.current.inherited)
        return [
            is_untrained
            and controls.callout("info", "The model has not been trained yet, so it only guesses."),
            self.draw(inspector.trainer.data, *reading),
        ]

    # Parts

    def picture(
        self, data: Dataset, example: ChosenExample, side: int, label: str = "", inputs: Any = None
    ) -> Child:
        """As the model gets it, at most `side` pixels wide. A visitor's own picture needs its `inputs`."""
        key = (example if example.value is not None else (example.part, example.index), side, label)
        if key not in self._stills:
            assert isinstance(data.preprocessor, ImagePreprocessor)
            if inputs is None:
                inputs = getattr(data, example.part).take(np.array([example.index]))[0][0]
            pixels = pictures.shrunk(data.preprocessor.pixels(inputs), side)
            is_photo = {"photo": max(inputs.shape[1:]) > _PHOTO_SIDE}
            self._stills[key] = Still(self.work, pictures.image(pixels, label, classes=is_photo))
        self._shown.add(key)
        return self._stills[key]

    def target_choice(self, data: Dataset, shown: int) -> Child:
        names = names_of(data)
        if len(names) < 2:
            return None
        choices: dict[str | None, str] = {name: name for name in names}
        if data.classes:
            choices = {None: "The predicted class"} | choices
        return controls.select(
            "Evidence for",
            self.target if data.classes else names[shown],
            partial(self.set, "target"),
            "See what speaks for another answer, and what against it.",
            choices,
        )

    def choose(self, example: ChosenExample) -> None:
        self.work.layout.example = example

    def entry(self) -> Child:
        data = self.work.data
        if data is None or not (kind := shown_as(data)):
            return None
        return self._picture_entry(data) if kind == "picture" else self._text_entry(data)

    def _held_out(self, data: Dataset, place: int) -> ChosenExample:
        """They are often sorted by class. Steps near the golden ratio mix them, and reach every one."""
        count = len(data.validation)
        stride = next(each for each in range(int(count * 0.618) or 1, 2 * count) if np.gcd(each, count) == 1)
        return ChosenExample(index=place * stride % count)

    def _picture_entry(self, data: Dataset) -> Element:
        chosen, count = self.work.layout.example, len(data.validation)
        offered = [self._held_out(data, self._first + place) for place in range(min(OFFERED, count))]
        buttons = (
            h(
                "button",
                self.picture(data, each, 64),
                type="button",
                aria_label=f"Held-out image {each.index + 1}",
                aria_pressed=chosen.value is None and (chosen.part, chosen.index) == (each.part, each.index),
                help="Explain the answer for this image.",
                on_click=partial(self.choose, each),
            )
            for each in offered
        )
        more = count > OFFERED and controls.button(
            "More images",
            partial(self.set, "_first", self._first + OFFERED),
            "Other held-out images.",
            icon="shuffle",
            kind="small.bare",
        )
        own = controls.file_button(
            "Open a picture",
            self._open_picture,
            "Explain the answer for a picture of your own.",
            accept="image/*",
            icon="upload",
            kind="small.bare",
        )
        return h(
            "div.entry.picker", h("div.offered", buttons, role="group", aria_label="Examples"), more, own
        )

    async def _open_picture(self, files: Files) -> None:
        work, data = self.work, self.work.data
        with work.doing("Reading the picture"):
            uploads = await decoded(await work.browser.receive(files), data.preprocessor if data else None)
            if data is None or len(uploads) != 1:
                raise ArgumentError("choose one picture")
            count = len((await work.off_loop(data.preprocessor.read, uploads[0])).inputs)
        if count != 1:
            raise ArgumentError(f"{uploads[0].name!r} holds {count:,} pictures; choose a file with one")
        self.choose(ChosenExample(value=uploads[0], name=uploads[0].name))

    def _text_entry(self, data: Dataset) -> Element:
        def another() -> None:
            self._first += 1
            self.choose(self._held_out(data, self._first))

        typed = h(
            "input",
            type="text",
            value=" ".join(self.text(data, self.work.layout.example)[:MAX_TYPED].split()),
            aria_label="Text to explain",
            on_change=lambda text: self.choose(ChosenExample(value=str(text)[:MAX_TYPED], name="your text")),
            autocomplete="off",
            help="Type any text, and press Enter.",
        )
        button = controls.button("Another", another, "Another held-out text.", icon="shuffle", kind="small")
        return h("div.entry.picker", typed, button)

    def text(self, data: Dataset, example: ChosenExample) -> str:
        return example.value if isinstance(example.value, str) else text_of(data, example.part, example.index)


def targets_of(data: Dataset) -> Targets:
    assert isinstance(data.preprocessor, Supervised)
    return data.preprocessor.targets


def names_of(data: Dataset) -> list[str]:
    """Of the classes, or else of the amounts."""
    return data.classes or targets_of(data).names


def name_of(data: Dataset, example: ChosenExample) -> str:
    if example.value is not None:
        return example.name
    split, noun = getattr(data, example.part), "image" if shown_as(data) == "picture" else "text"
    part = "training" if example.part == "train" else "held-out"
    return f"{part} {noun} {example.index + 1:,} of {len(split):,}"


def label_of(data: Dataset, value: Any) -> str:
    """A class by its number, or the first few amounts in their own units."""
    targets = targets_of(data)
    if targets.scaling is None:
        return names_of(data)[int(value)]
    return ", ".join(words.figure(float(each), 4) for each in targets.scaling.undo(value)[:3])


def verdict(data: Dataset, example: ChosenExample, outputs: np.ndarray) -> Child:
    """What the model predicts, and for one of the data's examples what is right."""
    predicted: Any = outputs
    sureness = ""
    if data.classes:
        predicted, odds = outputs.argmax(), np.exp(outputs.astype(np.float64) - outputs.max())
        sureness = f" ({1 / odds.sum():.0%})"
    actual = None if example.value is not None else getattr(data, example.part).targets[example.index]
    is_wrong = bool(data.classes) and actual is not None and actual != predicted
    return h(
        "p.answer",
        h(
            "span",
            h("span.muted", "Predicted "),
            h("strong", label_of(data, predicted), classes={"alarm": bool(is_wrong)}),
            h("span.muted", sureness),
        ),
        actual is not None and h("span", h("span.muted", "Actual "), h("strong", label_of(data, actual))),
    )


def for_and_against(data: Dataset, target: int) -> tuple[str, str]:
    name = names_of(data)[target]
    return (f"For {name}", f"Against {name}") if data.classes else (f"Raises {name}", f"Lowers {name}")


def features_in_words(inspector: Inspector, layer: str) -> str:
    is_encoder = layer == inspector.encoder_path
    return "the encoder's features" if is_encoder else f"what the layer {layer or 'output'} gets"


def advice(*text: Child) -> Child:
    """How to read a view."""
    return h("p.advice", text)
