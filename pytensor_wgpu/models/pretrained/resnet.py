"""ResNet (He et al., 2015), also wide or with ResNeXt's groups, with timm's names for the weights."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from ... import nn
from ...core import Tensor
from ...errors import ArgumentError
from ...files import hub
from ...typecheck import Length, Range
from .checks import Weights, check_arguments, read_config
from .encoder import Encoder
from .image_parts import (
    Activation,
    Channels,
    Classes,
    expect_images,
    make_activation,
    read_activation,
    unwanted_head,
)
from .registry import Description, Family, register
from .timm_layout import TimmModel, architecture, read_timm_weights
from .transformers_layout import describe_transformers, imagenet_processor, read_transformers_weights

_Depths = Annotated[Sequence[Annotated[int, Range(1, 64)]], Length(1, 6), "1 to 6 counts from 1 to 64"]
_Widths = Annotated[Sequence[Channels], Length(1, 6), "1 to 6 widths from 1 to 16,384"]
_Small = Annotated[int, Range(1, 256)]


class ResidualUnit(nn.Module):
    """Adds two or three convolutions of its input to that input, which is projected if the shapes differ."""

    def __init__(self, convolutions: list[nn.Conv2d], stride: int, inner: str, last: str) -> None:
        super().__init__()
        self.count = len(convolutions)
        for number, conv in enumerate(convolutions, 1):
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", nn.BatchNorm2d(conv.out_channels))
            self.add_module(f"act{number}", make_activation(inner if number < self.count else last))
        inputs, outputs = convolutions[0].in_channels, convolutions[-1].out_channels
        self.downsample: nn.Module | None = None
        if stride > 1 or inputs != outputs:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        y = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        if self.count == 2:
            return self.act2(y + shortcut)
        return self.act3(self.bn3(self.conv3(self.act2(y))) + shortcut)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


class ResNet(Encoder):
    """An image encoder whose convolutions each add to their input. The defaults are ResNet-18's.

    Maps images `(N, in_channels, H, W)` to features `(N, width)`, or with `num_classes` to logits.

        y = mean(blocks(stem(x))), where a block gives relu(h + convolutions(h))

    Args:
        block: "basic" has two 3 × 3 convolutions. "bottleneck" narrows to a quarter around one.
        depths: the blocks in each stage. Each stage but the first halves the height and the width.
        channels: what each stage gives. By default they double from 64, or with "bottleneck" from 256.
        groups, group_width: a bottleneck's 3 × 3 convolution has this many groups, each `group_width / 64`
            times as wide as the usual whole.
        inner_activation: between a block's convolutions, if it is not `activation`.
        first_stride: the first stage halves the sides too.
        early_stride: a bottleneck takes its stride in its first convolution, as in the paper.
    """

    def __init__(
        self,
        block: Literal["basic", "bottleneck"] = "basic",
        depths: _Depths = (2, 2, 2, 2),
        num_classes: Classes = 0,
        channels: _Widths | None = None,
        stem_channels: Channels = 64,
        in_channels: Channels = 3,
        groups: _Small = 1,
        group_width: _Small = 64,
        activation: Activation = "relu",
        inner_activation: Activation | None = None,
        first_stride: bool = False,
        early_stride: bool = False,
    ) -> None:
        check_arguments(ResNet, locals())
        super().__init__()
        channels = channels or [(64 if block == "basic" else 256) * 2**n for n in range(len(depths))]
        _check_stages(block, depths, channels, groups, group_width)
        self.conv1, self.bn1 = _convolution(in_channels, stem_channels, 7, 2), nn.BatchNorm2d(stem_channels)
        self.act1, self.maxpool = make_activation(activation), nn.MaxPool2d(3, 2, 1)
        self.stage_count, self.width, inputs = len(depths), channels[-1], stem_channels
        for number, (depth, outputs) in enumerate(zip(depths, channels, strict=True), 1):
            stage, stride = nn.Sequential(), 2 if number > 1 or first_stride else 1
            narrow = outputs // 4 * group_width // 64 * groups
            for _ in range(depth):
                if block == "basic":
                    convolutions = [
                        _convolution(inputs, outputs, 3, stride),
                        _convolution(outputs, outputs, 3),
                    ]
                else:
                    convolutions = [
                        _convolution(inputs, narrow, 1, stride if early_stride else 1),
                        _convolution(narrow, narrow, 3, 1 if early_stride else stride, groups),
                        _convolution(narrow, outputs, 1),
                    ]
                stage.append(ResidualUnit(convolutions, stride, inner_activation or activation, activation))
                inputs, stride = outputs, 1
            self.add_module(f"layer{number}", stage)
        self.fc = nn.Linear(self.width, num_classes) if num_classes else nn.Identity()

    def embed(self, inputs: Tensor) -> Tensor:
        expect_images(self, inputs, self.conv1.in_channels)
        return self.maxpool(self.act1(self.bn1(self.conv1(inputs))))

    def block_list(self) -> list[nn.Module]:
        return [block for n in range(self.stage_count) for block in getattr(self, f"layer{n + 1}")]

    def pool(self, feature_map: Tensor, inputs: Tensor) -> Tensor:
        return feature_map.mean((2, 3))

    def classify(self, features: Tensor) -> Tensor:
        return self.fc(features)


def _check_stages(
    block: str, depths: Sequence[int], channels: Sequence[int], groups: int, group_width: int
) -> None:
    if len(depths) != len(channels):
        raise ArgumentError(f"ResNet: there are {len(depths)} depths, but {len(channels)} counts of channels")
    if block == "basic" and (groups, group_width) != (1, 64):
        raise ArgumentError('ResNet: groups and group_width are for the block "bottleneck"')
    if block == "bottleneck" and min(channels) // 4 * group_width < 64:
        raise ArgumentError(f"ResNet: a bottleneck of {min(channels)} channels would narrow to none")


_DEPTHS = {26: [2, 2, 2, 2], 50: [3, 4, 6, 3], 101: [3, 4, 23, 3], 152: [3, 8, 36, 3], 200: [3, 24, 36, 3]}
_RESNEXTS = [(50, 32, 4), (101, 32, 4), (101, 32, 8), (101, 32, 16), (101, 32, 32), (101, 64, 4)]
# The block, the depths, the groups and their width.
_TIMM = {
    "resnet18": ("basic", _DEPTHS[26], 1, 64),
    "resnet34": ("basic", _DEPTHS[50], 1, 64),
    **{f"resnet{n}": ("bottleneck", depths, 1, 64) for n, depths in _DEPTHS.items()},
    **{f"wide_resnet{n}_2": ("bottleneck", _DEPTHS[n], 1, 128) for n in (50, 101)},
    **{f"resnext{n}_{g}x{width}d": ("bottleneck", _DEPTHS[n], g, width) for n, g, width in _RESNEXTS},
}


@dataclass(frozen=True)
class _TimmOptions:
    layers: list[int] | None = None
    channels: list[int] | None = None  # a bottleneck gives four times as many
    cardinality: _Small | None = None
    base_width: _Small | None = None
    act_layer: str = "relu"
    stem_width: int = 64  # counts only in the deep stems, which are refused


@dataclass(frozen=True)
class _TransformersConfig:
    embedding_size: Channels = 64
    hidden_sizes: list[int] = field(default_factory=lambda: [256, 512, 1024, 2048])
    depths: list[int] = field(default_factory=_DEPTHS[50].copy)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: str = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False


def _describe(files: hub.ModelFiles) -> Description:
    config = files.json(hub.CONFIG)
    if architecture(config):
        model = TimmModel(files, _TIMM)
        options = model.options(
            _TimmOptions, global_pool="avg", output_stride=32, stem_type="", avg_down=False
        )
        block, depths, groups, group_width = _TIMM[model.architecture]
        arguments = {
            "block": block,
            "depths": list(options.layers or depths),
            "channels": options.channels and [n * (1 if block == "basic" else 4) for n in options.channels],
            "groups": options.cardinality or groups,
            "group_width": options.base_width or group_width,
            "activation": read_activation(files.name, options.act_layer),
        }
        return model.describe(ResNet, arguments)
    given = read_config(files.name, config, _TransformersConfig)
    activation = read_activation(files.name, given.hidden_act)
    arguments = {
        "block": given.layer_type,
        "depths": given.depths,
        "channels": given.hidden_sizes,
        "stem_channels": given.embedding_size,
        "activation": activation,
        "inner_activation": None if activation == "relu" else "relu",
        "first_stride": given.downsample_in_first_stage,
        "early_stride": given.downsample_in_bottleneck,
    }
    return describe_transformers(files, ResNet, arguments, imagenet_processor())


def _stored_as(ours: str) -> list[str]:
    """The name in transformers, which keeps each convolution with its norm."""
    if ours == "fc":
        return ["classifier.1"]
    kind = "convolution" if re.search(r"(conv\d|downsample\.0)$", ours) else "normalization"
    if "." not in ours:
        return [f"embedder.embedder.{kind}"]
    stage, block, part = ours.removeprefix("layer").split(".")[:3]
    inner = "shortcut" if part == "downsample" else f"layer.{int(part[-1]) - 1}"
    return [f"encoder.stages.{int(stage) - 1}.layers.{block}.{inner}.{kind}"]


def _weights(files: hub.ModelFiles, description: Description) -> Weights:
    skipped = unwanted_head(files, description, "fc.", "classifier.")
    if architecture(files.json(hub.CONFIG)):
        return read_timm_weights(files, skipped)
    return read_transformers_weights(files, description, skipped, _stored_as)


def _recognises(config: dict[str, Any]) -> bool:
    is_timm = architecture(config).startswith(("resnet", "resnext", "wide_resnet"))
    return is_timm or config.get("model_type") == "resnet"


register(Family("ResNet", ResNet, "images", _recognises, _describe, _weights))
