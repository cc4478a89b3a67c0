"""The example whose prediction the Inspect tab explains. Any part of the page can choose it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from pytensor_wgpu.data import Dataset, Upload
from pytensor_wgpu.inspection.explainer import has_one_answer, text_columns

if TYPE_CHECKING:
    from .workspace import Workspace


@dataclass(frozen=True, eq=False)
class ChosenExample:
    """One of the data's, by `part` and `index`; or the visitor's own `value`, pixels, a text or a file."""

    part: Literal["train", "validation"] = "validation"
    index: int = 0
    value: np.ndarray | str | Upload | None = None
    name: str = ""


def shown_as(data: Dataset | None) -> Literal["picture", "text"] | None:
    """What an example is, for the views that explain one; None if they have nothing for these data."""
    if data is None or not has_one_answer(data):
        return None
    return "picture" if data.kind == "images" else "text" if getattr(data.train, "rows", None) else None


def text_of(data: Dataset, part: str, index: int, column: str | None = None) -> str:
    """A row's text in that column, or else in its first column of text."""
    return getattr(data, part).rows[index][column or text_columns(data)[0]]


def explain(work: Workspace, example: ChosenExample | None = None) -> None:
    """Opens the Inspect tab on the views that explain this example, or else the one chosen last."""
    work.layout.example = example or work.layout.example
    work.emit("explain")
    work.changed()
