"""What a model of text writes: samples as it learns, and continuations of a prompt."""

from __future__ import annotations

from contextlib import aclosing
from functools import partial
from time import perf_counter

import numpy as np

from pytensor_wgpu.data import IGNORE

from ...state import Workspace
from ...ui import Child, controls, h
from .checkpoint import OfCheckpoint

_SAMPLE_TOKENS, _MOST_SAMPLES, _PROBLEMS = 100, 30, 4
_TEMPERATURES = tuple(step / 10 for step in range(16))
_LENGTHS = (20, 50, 100, 200, 300, 500, 1000)
_LONGEST_PROMPT = 20_000  # characters
_FRAME = 0.05  # seconds between updates of a stream


class Samples(OfCheckpoint):
    """What the model wrote at each stage of its training."""

    title = "Samples"

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._samples: dict[int, str] = {}
        self._of: int | None = None

    async def probe(self) -> None:
        training = self.work.training
        number, step = training.number, training.run.step if training.run else 0
        self._samples = {at: text for at, text in self._samples.items() if at <= step and self._of == number}
        if not self.has_weights or step in self._samples:
            return
        lines = []
        async with training.predicting:
            predictor = await training.predictor()
            for prompt in self._prompts():
                sampling = {"temperature": 0} if prompt else {"temperature": 0.8, "seed": 0}
                pieces = [
                    piece async for piece in predictor.generate_async(prompt, _SAMPLE_TOKENS, **sampling)
                ]
                lines.append(prompt + "".join(pieces).strip())
        self._samples, self._of = (
            dict([*self._samples.items(), (step, "\n".join(lines))][-_MOST_SAMPLES:]),
            number,
        )

    def _prompts(self) -> list[str]:
        """For a task, the questions of some held-out problems."""
        data = self.work.data
        if data is None or data.tokenizer is None or data.task != "sequence":
            return [""]
        inputs, targets = data.validation.take(np.arange(min(_PROBLEMS, len(data.validation))))
        return [
            data.tokenizer.decode(row[: (answer != IGNORE).argmax() + 1])
            for row, answer in zip(inputs, targets, strict=True)
        ]

    def render(self) -> Child:
        if not self._samples or not self.has_weights:
            return h("p.empty", "Train, and samples of the model's writing appear here as it learns.")
        samples = (
            h("li", h("span.label", f"Step {step:,}"), h("pre", text), key=str(step))
            for step, text in reversed(self._samples.items())
        )
        return h("ol.samples.scrolls", samples, aria_label="Samples", tabindex=0)


class Prompt(OfCheckpoint):
    """Give the model a beginning, and watch it go on."""

    title = "Prompt"

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.temperature = 0.0 if work.data and work.data.task == "sequence" else 0.8
        self.length = 200
        self._prompt = self._written = ""
        self._turn, self._is_writing = 0, False

    def render(self) -> Child:
        box = h(
            "input",
            type="text",
            name="prompt",
            aria_label="Prompt",
            placeholder="Once upon a time",
            autocomplete="off",
            maxlength=_LONGEST_PROMPT,
            help="The text that the model continues. It may be empty.",
        )
        if self._is_writing:
            action = controls.button("Stop", self._stop, "Stop writing.", icon="pause", key="stop")
        else:
            action = controls.button(
                "Generate",
                None,
                "Continue the prompt, token by token.",
                kind="primary",
                type="submit",
                disabled=not self.has_weights,
            )
        waiting = h("span.muted", "The continuation appears here." if self.has_weights else "Train first.")
        written = [h("strong", self._prompt), self._written] if self._prompt or self._written else waiting
        return (
            h("form.row", box, action, on_submit=self._generate, name="prompt"),
            h(
                "pre.written.scrolls",
                written,
                role="log",
                aria_label="Continuation",
                aria_busy=self._is_writing,
                follows=True,
                tabindex=0,
            ),
            h(
                "div.pair",
                controls.slider(
                    "Temperature",
                    self.temperature,
                    partial(self.set, "temperature"),
                    "0 always takes the likeliest token; more is wilder.",
                    _TEMPERATURES,
                ),
                controls.slider(
                    "Tokens", self.length, partial(self.set, "length"), "The most that it writes.", _LENGTHS
                ),
            ),
        )

    def _stop(self) -> None:
        self._turn, self._is_writing = self._turn + 1, False

    async def _generate(self, form: dict[str, str]) -> None:
        self._turn += 1
        turn, training, shown = self._turn, self.work.training, 0.0
        self._prompt, self._written, self._is_writing = str(form["prompt"])[:_LONGEST_PROMPT], "", True
        self.work.changed()
        try:
            async with training.predicting:
                pieces = (await training.predictor()).generate_async(
                    self._prompt, self.length, temperature=self.temperature
                )
                async with aclosing(pieces):  # type: ignore[type-var]
                    async for piece in pieces:
                        if turn != self._turn:
                            return
                        self._written += piece
                        if perf_counter() > shown + _FRAME:
                            shown = perf_counter()
                            self.work.changed()
        finally:
            self._is_writing &= turn != self._turn
