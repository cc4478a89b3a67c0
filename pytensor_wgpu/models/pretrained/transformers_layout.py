"""Reads an image model's folder as the transformers library saves it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np

from ...errors import ArgumentError
from ...files import hub
from ...typecheck import Length, Range, shown
from .checks import Weights, check_weights, read_config
from .image_parts import IMAGENET_MEAN, IMAGENET_STD, Classes, Side, by_channel, image_description, one_side
from .registry import Description

PREPROCESSOR = "preprocessor_config.json"
_Size = Side | tuple[Side, Side] | dict[str, Side | None]
_Numbers = float | Annotated[list[float], Length(1, 3)]
_CROPPED = {"size": 256, "do_center_crop": True}
# What each image processor does where its file is silent, beside the defaults of `_Processor`.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {},
    "MobileNetV2": _CROPPED,
    "DeiT": _CROPPED | {"resample": 3},
    "ConvNext": {"size": 384, "crop_pct": 0.875, "resample": 3},
    "Bit": {
        "do_center_crop": True,
        "resample": 3,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    },
}
_PROCESSOR_NAME = re.compile(r"(\w*?)(ImageProcessor|FeatureExtractor)\w*")
_USUAL_END = re.compile(r"\.(weight|bias|running_mean|running_var|num_batches_tracked)$")
_UNCROPPED_FROM = 384  # the size from which a processor disregards its crop_pct


@dataclass(frozen=True)
class _Processor:
    do_resize: bool = True
    size: _Size = 224
    resample: Literal[2, 3] = 2  # Pillow's numbers for bilinear and bicubic
    crop_pct: Annotated[float, Range(0.1, 1)] = 1.0
    do_center_crop: bool = False
    crop_size: _Size = 224
    do_rescale: bool = True
    rescale_factor: Annotated[float, Range(1e-5, 1)] = 1 / 255
    do_normalize: bool = True
    image_mean: _Numbers = 0.5
    image_std: _Numbers = 0.5
    do_flip_channel_order: Literal[False] = False
    do_pad: Literal[False] = False


@dataclass(frozen=True)
class _Config:
    architectures: list[str] = field(default_factory=list)
    num_channels: Literal[1, 3] = 3
    id2label: dict[str, str] | None = None
    num_labels: Classes = 2

    @property
    def has_classifier(self) -> bool:
        if not self.architectures:
            return bool(self.id2label)
        return self.architectures[0].endswith("ForImageClassification")


def has_classifier(files: hub.ModelFiles) -> bool:
    return read_config(files.name, files.json(hub.CONFIG), _Config).has_classifier


def imagenet_processor(size: int = 224) -> dict[str, Any]:
    """The usual preprocessing of ResNet and DINOv2."""
    scaling = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
    return {"size": size, "crop_pct": 0.875, "resample": 3} | scaling


def describe_transformers(
    files: hub.ModelFiles, layer: type, arguments: dict[str, Any], usual: dict[str, Any]
) -> Description:
    """Adds the classifier and the preprocessing. `usual` stands in for a missing preprocessor_config.json."""
    config = read_config(files.name, files.json(hub.CONFIG), _Config)
    if config.architectures and not (config.has_classifier or config.architectures[0].endswith("Model")):
        raise ArgumentError(
            f"{files.name} is a {shown(config.architectures[0])}; only the bare model and the one for image "
            "classification can be read"
        )
    count = config.has_classifier * (config.num_labels if config.id2label is None else len(config.id2label))
    arguments = arguments | {"in_channels": config.num_channels, "num_classes": count}
    given = files.optional_json(PREPROCESSOR)
    image = _image(files.name, _processor(files.name, given or {}, usual), config.num_channels)
    return image_description(files.name, layer, arguments, image, config.id2label, given is not None)


def _processor(name: str, given: dict[str, Any], usual: dict[str, Any]) -> _Processor:
    given = {key: x for key, x in given.items() if x is not None}
    kind = str(given.get("image_processor_type", given.get("feature_extractor_type")))[:80]
    if match := _PROCESSOR_NAME.fullmatch(kind):
        if match[1] not in _PROCESSORS:
            known = ", ".join(_PROCESSORS)
            raise ArgumentError(f"{name} uses the {kind}; only the image processors of {known} can be read")
        usual = _PROCESSORS[match[1]]
    return read_config(name, usual | given, _Processor, PREPROCESSOR)


def _side(name: str, size: _Size) -> int:
    if not isinstance(size, dict):
        return one_side(name, size)
    sides = {key: x for key, x in size.items() if x is not None}
    if sides.keys() not in ({"shortest_edge"}, {"height", "width"}):
        raise ArgumentError(f"{PREPROCESSOR} of {name} has the size {shown(size)}, which cannot be read")
    return one_side(name, list(sides.values()))


def _image(name: str, given: _Processor, channels: int) -> dict[str, Any]:
    """Where a processor squashes a photo to a square, we cut that square from its middle."""
    size = resize = _side(name, given.size)
    if given.do_center_crop:
        size = _side(name, given.crop_size)
    elif size < _UNCROPPED_FROM:
        resize = int(size / given.crop_pct)
    white = round(255 * given.rescale_factor, 9) if given.do_rescale else 255
    mean, std = (given.image_mean, given.image_std) if given.do_normalize else (0.0, 1.0)
    return {
        "size": size,
        "resize": resize if given.do_resize else size,
        "mean": [each / white for each in by_channel(mean, channels)],
        "std": [each / white for each in by_channel(std, channels)],
        "interpolation": "bilinear" if given.resample == 2 else "bicubic",
    }


def read_transformers_weights(
    files: hub.ModelFiles,
    description: Description,
    skipped: tuple[str, ...],
    stored_as: Callable[[str], Sequence[str]],
) -> Weights:
    """The weights under our keys. They are checked under the file's own, so that an error names those.

    Args:
        skipped: the beginnings of the stored keys that are not wanted.
        stored_as: for the name of one of our layers or other parameters, the stored ones that it joins.
    """
    prefix = f"{files.json(hub.CONFIG)['model_type']}."  # of the encoder, in a model with a classifier
    stored = {key.removeprefix(prefix): x for key, x in files.weights().items()}
    sources, shapes = {}, []
    for key, shape in description.shapes():
        name = _USUAL_END.sub("", key)
        sources[key] = parts = [each + key.removeprefix(name) for each in stored_as(name)]
        shapes += [(part, shape and (shape[0] // len(parts), *shape[1:])) for part in parts]
    stored = check_weights(files.name, shapes, {k: x for k, x in stored.items() if not k.startswith(skipped)})
    return {
        key: np.concatenate([stored[each] for each in parts]) if len(parts) > 1 else stored[parts[0]]
        for key, parts in sources.items()
    }
