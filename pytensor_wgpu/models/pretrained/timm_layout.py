"""Reads an image model's folder as timm saves it. Our layers have timm's names for their weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from ...errors import ArgumentError
from ...files import hub
from ...typecheck import Length, Range, shown, suggestion
from .checks import Weights, read_config
from .image_parts import IMAGENET_MEAN, IMAGENET_STD, Classes, Side, by_channel, image_description, one_side
from .registry import Description

T = TypeVar("T")
# Of `model_args`: those that are read here, and those that change only how timm trains or runs a model.
_GENERAL = (
    "num_classes", "in_chans", "global_pool", "img_size", "drop_rate", "drop_path_rate", "drop_block_rate",
    "pos_drop_rate", "patch_drop_rate", "proj_drop_rate", "attn_drop_rate", "bn_momentum", "zero_init_last",
    "weight_init", "fix_init", "dynamic_img_size", "exportable", "scriptable",
)  # fmt: skip


@dataclass(frozen=True)
class _Config:
    """config.json, with its `pretrained_cfg` and `model_args` merged in."""

    num_classes: Classes = 1000
    global_pool: str | None = None
    in_chans: Literal[1, 3] | None = None
    img_size: Side | tuple[Side, Side] | None = None
    input_size: tuple[Literal[1, 3], Side, Side] | None = None
    crop_pct: Annotated[float, Range(0.1, 1)] = 0.875
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: Annotated[list[float], Length(1, 3)] = field(default_factory=IMAGENET_MEAN.copy)
    std: Annotated[list[float], Length(1, 3)] = field(default_factory=IMAGENET_STD.copy)
    label_names: list[str] | dict[str, str] | None = None


@dataclass(frozen=True)
class _Parts:
    pretrained_cfg: dict[str, Any] = field(default_factory=dict)  # older files have its entries at the top
    model_args: dict[str, Any] = field(default_factory=dict)


def architecture(config: Mapping[str, Any]) -> str:
    """Its name without the tag of the weights, or "" if timm did not write this config."""
    name = config.get("architecture")
    return name.partition(".")[0] if isinstance(name, str) else ""


class TimmModel:
    """What the configs of all architectures share. `known` has the names that the family can read."""

    def __init__(self, files: hub.ModelFiles, known: Iterable[str]) -> None:
        content = files.json(hub.CONFIG)
        self.name, self.architecture = files.name, architecture(content)
        if self.architecture not in known:
            raise ArgumentError(
                f"{self.name} is timm's {shown(self.architecture)}, which cannot be read. "
                + suggestion(self.architecture, known)
            )
        parts = read_config(self.name, content, _Parts)
        self._options = {key: x for key, x in parts.model_args.items() if x is not None}
        self.config = read_config(self.name, parts.pretrained_cfg | content | self._options, _Config)

    def options(self, kind: type[T], **only: object) -> T:
        """`model_args` as the dataclass `kind`. Any other option must have the value that `only` gives it."""
        known = {*_GENERAL, *(each.name for each in dataclasses.fields(kind))}  # type: ignore[arg-type]
        given = self._options | {"global_pool": self.config.global_pool}
        for key, value in given.items():
            if value is not None and (value != only[key] if key in only else key not in known):
                raise ArgumentError(
                    f"{self.name} has the option {key[:80]}={shown(value)}, which cannot be read"
                )
        return read_config(self.name, given, kind)

    @property
    def image_size(self) -> int:
        config = self.config
        return one_side(self.name, config.img_size or (config.input_size[1:] if config.input_size else 224))

    def describe(self, layer: type, arguments: dict[str, Any]) -> Description:
        config, size = self.config, self.image_size
        channels = config.in_chans or (config.input_size[0] if config.input_size else 3)
        image = {
            "size": size,
            "resize": int(size / config.crop_pct),
            "mean": by_channel(config.mean, channels),
            "std": by_channel(config.std, channels),
            "interpolation": config.interpolation,
        }
        arguments = arguments | {"in_channels": channels, "num_classes": config.num_classes}
        return image_description(
            self.name, layer, arguments, image, config.label_names, bool(config.input_size)
        )


def read_timm_weights(files: hub.ModelFiles, skipped: tuple[str, ...]) -> Weights:
    """Without those whose keys start with one of `skipped`."""
    stored = {key.removeprefix("timm_model."): x for key, x in files.weights().items()}  # in transformers
    return {key: x for key, x in stored.items() if not key.startswith(skipped)}
