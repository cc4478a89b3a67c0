"""The training examples that are most like the chosen one."""

from __future__ import annotations

from functools import partial
from typing import Any

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.inspection.similarity import Neighbours

from .. import words
from ..state.chosen_example import ChosenExample, shown_as
from ..ui import Child, h
from .base import section
from .explaining import ExplainingView, advice, features_in_words, label_of, verdict

_SIDE = 112  # pixels
_EXCERPT = 200  # characters


class NearestView(ExplainingView[Neighbours]):
    name, title = "nearest", "Nearest"
    help = "The training examples that, to the model, are most like this one."

    async def find(self, inspector: Inspector, example: Any, part: Any) -> Neighbours:
        report = partial(self.report, inspector)
        return await inspector.nearest(example, part=part, refresh=self.wants_latest, on_progress=report)

    def draw(self, data: Dataset, example: ChosenExample, found: Neighbours) -> Child:
        is_picture, inspector = shown_as(data) == "picture", self.inspection.current
        assert inspector is not None

        def item(index: int, similarity: float, target: Any) -> Child:
            other, label = ChosenExample("train", index), label_of(data, target)
            button = h(
                "button.cover",
                h("strong", label),
                type="button",
                aria_label=f"Training example {index + 1}",
                help="Explain the answer for this example.",
                on_click=partial(self.choose, other),
            )
            content = (
                self.picture(data, other, _SIDE)
                if is_picture
                else h("p", words.excerpt(self.text(data, other), _EXCERPT))
            )
            likeness = h("span.muted", f"{similarity:.2f}".replace("-", "−"))
            return h("li", content, h("div.row.spread", button, likeness))

        items = map(item, found.indices.tolist(), found.similarities.tolist(), found.targets)
        searched = f"{found.searched:,} of the " * (found.searched < len(data.train))
        return [
            h(
                "div.present",
                is_picture and self.picture(data, example, _SIDE, "The chosen picture", found.inputs),
                verdict(data, example, found.outputs),
            ),
            section(
                "Most alike",
                h("ol.neighbours", items, classes={"pictured": is_picture}, aria_label="Nearest examples"),
                note=f"among {searched}{words.plural(len(data.train), 'training example')}",
                help=f"By the cosine of {features_in_words(inspector, found.layer)}.",
            ),
            advice(
                "The number says how alike two examples are to the model; 1 is the same. Ask what these "
                "share: the subject, or something else? A wrong label here can explain a mistake."
            ),
        ]
