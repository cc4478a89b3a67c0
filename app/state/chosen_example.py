"""The example whose prediction the Inspect tab explains. Any part of the page can choose it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from pytensor_wgpu.errors import ArgumentError

if TYPE_CHECKING:
    from .workspace import Workspace


@dataclass(frozen=True, eq=False)
class ChosenExample:
    """One of the data's, by `part` and `index`; or the visitor's own `value`, pixels or a text."""

    part: Literal["train", "validation"] = "validation"
    index: int = 0
    value: np.ndarray | str | None = None
    name: str = ""


def explain(work: Workspace, example: ChosenExample) -> None:
    """Opens the Inspect tab on the views that explain this example."""
    work.layout.example = example
    work.emit("explain")
    work.changed()


def explain_picture(work: Workspace, pixels: np.ndarray, name: str = "the camera's picture") -> None:
    """`pixels` are uint8 (H, W) or (H, W, 1 to 4), of any size. They are copied, and never stored."""
    pixels = np.array(pixels)
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or not pixels.size:
        raise ArgumentError(f"a picture is uint8 (H, W) or (H, W, C), not {pixels.dtype} {pixels.shape}")
    explain(work, ChosenExample(value=pixels, name=name))
