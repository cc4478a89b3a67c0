"""The held-out images or texts that the model gets wrong."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from pytensor_wgpu.data import Dataset, Examples
from pytensor_wgpu.data.images.datasets import ImagePreprocessor

from ... import words
from ...state import Workspace
from ...state.chosen_example import ChosenExample, explain, text_of
from ...state.evaluation import Evaluation, Mistake
from ...ui import Child, controls, h, pictures
from .checkpoint import HeldOutView, caption

_PAGE = 24  # mistakes
_EXCERPT = 160  # characters of a text
_SHORT_NAME = 8  # characters, up to which two mistakes fit side by side


class Mistakes(HeldOutView):
    """The held-out examples that the model is most sure and most wrong about. Click one to see why."""

    title = "Mistakes"
    awaited = "Train, and the examples that the model gets most wrong appear here."
    listed = _PAGE

    def asked(self) -> Hashable:
        return self.listed

    def show(self, data: Dataset, evaluation: Evaluation) -> Child:
        order = ", worst first" * (evaluation.wrong > 1)
        about = caption(f"{words.plural(evaluation.wrong, 'mistake')} in {evaluation.caption}{order}")
        if not evaluation.mistakes:
            noun = "images" if data.kind == "images" else "texts"
            some = "all" if evaluation.examples == evaluation.total else "these"
            return h("p.empty", f"It gets {some} {evaluation.examples:,} held-out {noun} right."), about
        assert isinstance(data.validation, Examples) and data.classes
        left = len(evaluation.mistakes) - self.listed
        more = left > 0 and controls.button(
            f"Show {min(left, _PAGE)} more",
            partial(self.set, "listed", self.listed + _PAGE),
            "The next worst mistakes.",
            kind="small",
            key="more",
        )
        is_compact = data.kind == "images" and not data.validation.names
        is_compact = is_compact and max(map(len, data.classes)) <= _SHORT_NAME
        items = (_item(self.work, data, each) for each in evaluation.mistakes[: self.listed])
        return h(
            "div.wrong-images.scrolls",
            h("ol", items, classes={"compact": is_compact}),
            more,
            role="group",
            aria_label="Worst mistakes",
            help="The worst come first: those in which the model favours the wrong class most.",
            tabindex=0,
        ), about


def _item(work: Workspace, data: Dataset, mistake: Mistake) -> Child:
    split, classes = data.validation, data.classes
    assert isinstance(split, Examples) and classes
    if isinstance(data.preprocessor, ImagePreprocessor):
        name = split.names[mistake.index] if split.names else f"Image {mistake.index + 1:,}"
        name = name.removeprefix(f"{classes[mistake.actual]}/")  # the folder would only repeat the class
        picture = pictures.thumbnail(data.preprocessor.pixels(split.inputs[mistake.index]), name)
    else:
        name, picture = words.excerpt(text_of(data, "validation", mistake.index), _EXCERPT), None
    sureness = h("span.muted", f" ({mistake.probability:.0%})")
    why = h(
        "button.cover.file-name" if picture else "button.cover",
        name,
        type="button",
        aria_label=f"Explain {name}",
        help="See why the model answered so, under Inspect.",
        on_click=partial(explain, work, ChosenExample(index=mistake.index)),
    )
    return h(
        "li",
        picture,
        h(
            "div",
            h("p", h("span.muted", "Actual "), h("span.actual", classes[mistake.actual])),
            h("p", h("span.muted", "Predicted "), h("strong", classes[mistake.predicted]), sureness),
            why,
        ),
        classes={"worded": not picture},
    )
