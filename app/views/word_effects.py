"""The words of a text that mattered to the model's answer."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.inspection.explainer import text_columns
from pytensor_wgpu.inspection.words import MAX_WORDS, Word, WordEffects

from .. import words
from ..state.chosen_example import ChosenExample, text_of
from ..ui import Child, charts, controls, h
from .base import section
from .explaining import MAX_TYPED, ExplainingView, advice, for_and_against, verdict

_LISTED = 5  # words on each side


class WordsView(ExplainingView[WordEffects]):
    name, title, suits = "words", "Words", ("text",)
    help = "Why the model answered as it did: the words that mattered."
    column: str | None = None

    def asked(self) -> Hashable:
        return super().asked(), self.column

    def _column_in(self, data: Dataset) -> str | None:
        return self.column if self.column in text_columns(data) else None

    def text(self, data: Dataset, example: ChosenExample) -> str:
        if isinstance(example.value, str):
            return example.value
        return text_of(data, example.part, example.index, self._column_in(data))

    async def find(self, inspector: Inspector, example: Any, part: Any) -> WordEffects:
        column, report = self._column_in(inspector.trainer.data), partial(self.report, inspector)
        return await inspector.words(example, self.target, part=part, column=column, on_progress=report)

    def draw(self, data: Dataset, example: ChosenExample, found: WordEffects) -> Child:
        ranked, columns = found.strongest(), text_columns(data)
        largest = abs(ranked[0].effect or 0) if ranked else 1.0
        pro, contra = for_and_against(data, found.target)

        def listed(title: str, sign: int) -> Child:
            colour = "var(--for)" if sign > 0 else "var(--against)"
            some = [word for word in ranked if sign * (word.effect or 0) > 0][:_LISTED]
            rows = (
                h(
                    "div.chance",
                    h("span.token", word.text),
                    charts.bar(abs(word.effect or 0) / largest, colour),
                    h("span.figure", _signed(word)),
                )
                for word in some
            )
            unit = "the class's log-odds" if data.classes else "the amount"
            return section(
                title,
                h("div.chances", rows, role="group", aria_label=title) if some else h("p.aside", "No word."),
                help=f"How much higher {unit} is with the word than without it.",
            )

        notes = [f"Only the first {MAX_WORDS} different words were tried."] * bool(found.untried)
        if any(word.effect is None for word in found.words):
            notes.append("The other grey words" if found.untried else "The grey words")
            notes.append("are unknown to the model, or beyond the length that it reads.")
        if isinstance(example.value, str) and len(data.preprocessor.fields()) > 1:
            notes.append("The table's other columns are taken to be empty.")
        return [
            h(
                "div.answer-row",
                verdict(data, example, found.outputs),
                len(columns) > 1
                and controls.select(
                    "Column", found.column, partial(self.set, "column"), "The text to look at.", columns
                ),
                self.target_choice(data, found.target),
            ),
            h(
                "p.weighed",
                _marked(found, largest) or "The text is empty.",
                role="group",
                aria_label="The text",
            ),
            h("div.duo", listed(pro, 1), listed(contra, -1)),
            advice(
                "Each word was left out in turn. The stronger its colour, the more the answer changed: "
                "orange and underlined is for, blue and dotted is against. ",
                " ".join(notes),
            ),
        ]


def _signed(word: Word) -> str:
    return "+" * ((word.effect or 0) > 0) + words.short(word.effect or 0, 2)


def _marked(found: WordEffects, largest: float) -> list[Child]:
    parts, end = [], 0
    for word in (each for each in found.words if each.end <= MAX_TYPED):
        if word.effect is None:
            marked = h("span.unread", word.text)
        else:
            marked = h(
                "span.for" if word.effect > 0 else "span.against",
                word.text,
                style=f"--weight:{abs(word.effect) / largest:.0%}",
                title=_signed(word),
            )
        parts += [found.text[end : word.start], marked]
        end = word.end
    rest = found.text[end:MAX_TYPED] + "…" * (len(found.text) > MAX_TYPED)
    return [each for each in (*parts, rest) if each]
