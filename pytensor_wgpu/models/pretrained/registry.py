"""What a family of pretrained models registers: how to read its config, weights and preprocessing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ... import nn
from ...errors import ArgumentError
from ...files import hub

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class ImageInput:
    """Published preprocessing: scale the shorter side to `resize`, and cut `size` pixels from the middle.

    `mean` and `std` are by channel, for pixels from 0 to 1.
    """

    size: int
    resize: int
    mean: list[float]
    std: list[float]
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"


@dataclass(frozen=True)
class Description:
    """All that is known of a pretrained model before its weights are read. A run stores its encoder's.

    `layer` is a key of `FAMILIES` and a spec's "type", and `arguments` are that layer's.
    """

    name: str
    layer: str
    arguments: dict[str, Any]
    image: ImageInput | None = None

    def build(self) -> nn.Module:
        """The model, without its weights."""
        return FAMILIES[self.layer].layer(**self.arguments)

    def without_classifier(self) -> Description:
        return replace(self, arguments={key: x for key, x in self.arguments.items() if key != "num_classes"})


@dataclass(frozen=True)
class Family:
    """One architecture, in every layout that it is published in.

    Attributes:
        takes: "images" or "text" for an encoder, or "prompts" for a language model.
        recognises: whether the content of a config.json is of this family.
        describe: reads the config and the preprocessing, and refuses what the layer cannot do.
        weights: the layer's `state_dict` on the host, checked against the description.
    """

    title: str
    layer: type[nn.Module]
    takes: Literal["images", "text", "prompts"]
    recognises: Callable[[dict[str, Any]], bool]
    describe: Callable[[hub.ModelFiles], Description]
    weights: Callable[[hub.ModelFiles, Description], Weights]


FAMILIES: dict[str, Family] = {}


def register(family: Family) -> None:
    FAMILIES[family.layer.__name__] = family


def describe(files: hub.ModelFiles) -> Description:
    """Reads the small files only. A model of no known family is refused by name."""
    config = files.json(hub.CONFIG)
    for family in FAMILIES.values():
        if family.recognises(config):
            return family.describe(files)
    kind = config.get("architecture", config.get("model_type"))
    known = ", ".join(family.title for family in FAMILIES.values())
    raise ArgumentError(f"{files.name} is a model of the type {kind!r}; only these can be read: {known}")


def read_weights(files: hub.ModelFiles, description: Description) -> Weights:
    return FAMILIES[description.layer].weights(files, description)
