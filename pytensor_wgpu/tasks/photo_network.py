"""The default model for photos that have no pretrained encoder."""

from __future__ import annotations

from ..data import Dataset
from .base import DefaultModel, Layers

# No flip, which would turn a class such as "left" into another. The others are small, and favour no side.
USUAL_CHANGES = "shift,scale,light"


def are_photos(data: Dataset) -> bool:
    return bool(data.details.get("photos"))


def photo_cnn(data: Dataset, head: Layers) -> DefaultModel:
    raise NotImplementedError
