"""MobileNetV2 (Sandler et al., 2018) and V3 (Howard et al., 2019), with timm's names for the weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from ... import functional as F
from ... import nn
from ...core import Tensor
from ...errors import ArgumentError
from ...files import hub
from ...typecheck import Range
from .checks import Weights, check_arguments, read_config
from .encoder import Encoder
from .image_parts import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Activation,
    Channels,
    Classes,
    Epsilon,
    Side,
    expect_images,
    make_activation,
    one_side,
    read_activation,
    unwanted_head,
)
from .registry import Description, Family, ImageInput, register
from .timm_layout import TimmModel, architecture, read_timm_weights
from .transformers_layout import describe_transformers, read_transformers_weights

_Multiplier = Annotated[float, Range(0.01, 4)]
_Expansion = Annotated[float, Range(0.1, 16)]
_Multiple = Annotated[int, Range(1, 256)]

# The stages, each with its stride, channels and kernel, whether it has squeeze-and-excitation and hard swish,
# and by how much each of its blocks widens. The blocks of the first stage do not widen.
_STAGES: dict[str, list[tuple[int, int, int, bool, bool, list[float]]]] = {
    "v2": [
        (1, 16, 3, False, False, [1]),
        (2, 24, 3, False, False, [6, 6]),
        (2, 32, 3, False, False, [6, 6, 6]),
        (2, 64, 3, False, False, [6, 6, 6, 6]),
        (1, 96, 3, False, False, [6, 6, 6]),
        (2, 160, 3, False, False, [6, 6, 6]),
        (1, 320, 3, False, False, [6]),
    ],
    "v3-small": [
        (2, 16, 3, True, False, [1]),
        (2, 24, 3, False, False, [4.5, 3.67]),
        (2, 40, 5, True, True, [4, 6, 6]),
        (1, 48, 5, True, True, [3, 3]),
        (2, 96, 5, True, True, [6, 6, 6]),
    ],
    "v3-large": [
        (1, 16, 3, False, False, [1]),
        (2, 24, 3, False, False, [4, 3]),
        (2, 40, 5, True, False, [3, 3, 3]),
        (2, 80, 3, False, True, [6, 2.5, 2.3, 2.3]),
        (1, 112, 3, True, True, [6, 6]),
        (2, 160, 5, True, True, [6, 6, 6]),
    ],
}


def _rounded(channels: float, multiple: int = 8, least: int = 8) -> int:
    """The nearest multiple, unless that loses more than a tenth."""
    nearest = max(least, int(channels + multiple / 2) // multiple * multiple)
    return nearest + multiple * (nearest < 0.9 * channels)


class Conv2dSame(nn.Conv2d):
    """Pads as TensorFlow does: just enough for the stride, and the odd pixel at the end."""

    def forward(self, input: Tensor) -> Tensor:
        kernel, stride, padding = self.kernel_size[0], self.stride[0], []
        for side in (input.shape[-1], input.shape[-2]):
            total = max(kernel - (side % stride or stride), 0)
            padding += [total // 2, total - total // 2]
        return super().forward(F.pad(input, padding))


def _spatial(inputs: int, outputs: int, kernel: int, stride: int, groups: int, same: bool) -> nn.Conv2d:
    if same and stride > 1:
        return Conv2dSame(inputs, outputs, kernel, stride, groups=groups, bias=False)
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that sees the whole image: `y = x * gate(mean(x))`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = _rounded(channels / 4)
        self.conv_reduce, self.act1 = nn.Conv2d(channels, squeezed, 1), nn.ReLU()
        self.conv_expand, self.gate = nn.Conv2d(squeezed, channels, 1), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(self.conv_expand(self.act1(self.conv_reduce(x.mean((2, 3), keepdim=True)))))


class DepthwiseSeparable(nn.Module):
    """A filter for each channel, and then a mix of the channels."""

    def __init__(
        self, depthwise: nn.Conv2d, outputs: int, has_skip: bool, has_se: bool, activation: str, eps: float
    ) -> None:
        super().__init__()
        self.has_skip, inputs = has_skip, depthwise.in_channels
        self.conv_dw, self.bn1, self.act = depthwise, nn.BatchNorm2d(inputs, eps), make_activation(activation)
        self.se = SqueezeExcite(inputs) if has_se else nn.Identity()
        self.conv_pw, self.bn2 = nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs, eps)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv_pw(self.se(self.act(self.bn1(self.conv_dw(x))))))
        return x + y if self.has_skip else y


class InvertedResidual(nn.Module):
    """Widens, filters each channel, and narrows again."""

    def __init__(
        self, inputs: int, depthwise: nn.Conv2d, outputs: int, has_se: bool, activation: str, eps: float
    ) -> None:
        super().__init__()
        self.has_skip, wide = depthwise.stride[0] == 1 and inputs == outputs, depthwise.in_channels
        self.conv_pw, self.bn1 = nn.Conv2d(inputs, wide, 1, bias=False), nn.BatchNorm2d(wide, eps)
        self.act1 = make_activation(activation)
        self.conv_dw, self.bn2, self.act2 = depthwise, nn.BatchNorm2d(wide, eps), make_activation(activation)
        self.se = SqueezeExcite(wide) if has_se else nn.Identity()
        self.conv_pwl, self.bn3 = nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs, eps)

    def forward(self, x: Tensor) -> Tensor:
        y = self.act2(self.bn2(self.conv_dw(self.act1(self.bn1(self.conv_pw(x))))))
        y = self.bn3(self.conv_pwl(self.se(y)))
        return x + y if self.has_skip else y


class ConvNormAct(nn.Module):
    """Widens the last feature map of V3."""

    def __init__(self, inputs: int, outputs: int, activation: str, eps: float) -> None:
        super().__init__()
        self.conv, self.bn1 = nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs, eps)
        self.act = make_activation(activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn1(self.conv(x)))


class MobileNet(Encoder):
    """A small image encoder made of depthwise convolutions.

    Maps images `(N, in_channels, H, W)` to features `(N, width)`, or with `num_classes` to logits.

        y = head(mean(blocks(stem(x)))), where a block adds narrow(depthwise(widen(h))) to h

    Args:
        multiplier: scales the channels, which are then rounded to a `multiple`, and at least `min_channels`.
        depth_multiplier: scales the number of blocks in V2's inner stages. Its stem then keeps 32 channels.
        width: of the features. By default 1,024 for "v3-small", and else 1,280.
        minimal: V3 with 3 × 3 kernels and ReLU only, and without squeeze-and-excitation.
        expansion, activation: those of V2's blocks.
        same_padding: pads as TensorFlow does.
        variant: the V2 of transformers rounds its channels twice, and has no skip around its first block.
    """

    def __init__(
        self,
        version: Literal["v2", "v3-small", "v3-large"] = "v3-small",
        num_classes: Classes = 0,
        multiplier: _Multiplier = 1.0,
        depth_multiplier: _Multiplier = 1.0,
        width: Channels | None = None,
        in_channels: Channels = 3,
        minimal: bool = False,
        expansion: _Expansion = 6.0,
        activation: Activation = "relu6",
        same_padding: bool = False,
        norm_eps: Epsilon = 1e-5,
        multiple: _Multiple = 8,
        min_channels: _Multiple = 8,
        variant: Literal["timm", "transformers"] = "timm",
    ) -> None:
        check_arguments(MobileNet, locals())
        _check_version(version, minimal, (depth_multiplier, expansion, activation, variant))
        super().__init__()
        self.is_v2, self.width = version == "v2", width or (1024 if version == "v3-small" else 1280)

        def rounded(channels: float) -> int:
            return _rounded(channels if variant == "timm" else round(channels), multiple, min_channels)

        if self.is_v2:
            usual = strong = activation
            channels = rounded(32 * multiplier) if depth_multiplier == 1 else 32
        else:
            usual, strong = "relu", "relu" if minimal else "hardswish"
            channels = rounded(16 * multiplier) if multiplier >= 0.75 else 16
        self.conv_stem = _spatial(in_channels, channels, 3, 2, 1, same_padding)
        self.bn1, self.act1 = nn.BatchNorm2d(channels, norm_eps), make_activation(strong)
        self.blocks = nn.Sequential()
        for number, (stride, base, kernel, has_se, is_strong, ratios) in enumerate(_STAGES[version]):
            if self.is_v2 and number:
                ratios = [expansion] * math.ceil(len(ratios) * (depth_multiplier if number < 6 else 1))
            stage, outputs = nn.Sequential(), rounded(base * multiplier)
            options = (has_se and not minimal, strong if is_strong else usual, norm_eps)
            for ratio in ratios:
                wide = rounded(channels * ratio) if number else channels
                depthwise = _spatial(wide, wide, 3 if minimal else kernel, stride, wide, same_padding)
                if number:
                    stage.append(InvertedResidual(channels, depthwise, outputs, *options))
                else:
                    has_skip = stride == 1 and channels == outputs and variant == "timm"
                    stage.append(DepthwiseSeparable(depthwise, outputs, has_skip, *options))
                channels, stride = outputs, 1
            self.blocks.append(stage)
        if self.is_v2:
            self.conv_head = nn.Conv2d(channels, self.width, 1, bias=False)
            self.bn2 = nn.BatchNorm2d(self.width, norm_eps)
        else:
            wide = rounded((576 if version == "v3-small" else 960) * multiplier)
            self.blocks.append(nn.Sequential(ConvNormAct(channels, wide, strong, norm_eps)))
            self.conv_head = nn.Conv2d(wide, self.width, 1)
        self.act2 = make_activation(strong)
        self.classifier = nn.Linear(self.width, num_classes) if num_classes else nn.Identity()

    def embed(self, inputs: Tensor) -> Tensor:
        expect_images(self, inputs, self.conv_stem.in_channels)
        return self.act1(self.bn1(self.conv_stem(inputs)))

    def block_list(self) -> list[nn.Module]:
        stages = list(self.blocks)
        return [block for stage in (stages if self.is_v2 else stages[:-1]) for block in stage.children()]

    def finish(self, hidden: Tensor) -> Tensor:
        return self.act2(self.bn2(self.conv_head(hidden))) if self.is_v2 else self.blocks[-1](hidden)

    def pool(self, feature_map: Tensor, inputs: Tensor) -> Tensor:
        mean = feature_map.mean((2, 3), keepdim=True)
        return (mean if self.is_v2 else self.act2(self.conv_head(mean))).flatten(1)

    def classify(self, features: Tensor) -> Tensor:
        return self.classifier(features)


def _check_version(version: str, minimal: bool, of_v2: tuple[Any, ...]) -> None:
    if version == "v2" and minimal:
        raise ArgumentError("MobileNet: only V3 can be minimal")
    if version != "v2" and of_v2 != (1, 6, "relu6", "timm"):
        raise ArgumentError("MobileNet: depth_multiplier, expansion, activation and variant are for V2 only")


def _timm_v3(size: str, percent: int, **more: object) -> dict[str, Any]:
    return {"version": f"v3-{size}", "multiplier": percent / 100, **more}


_TENSORFLOW = {"same_padding": True, "norm_eps": 1e-3}
_V3_WIDTHS = [("small", 75), ("small", 100), ("large", 75), ("large", 100)]
_TIMM: dict[str, dict[str, Any]] = {
    **{f"mobilenetv2_{n:03}": {"version": "v2", "multiplier": n / 100} for n in (35, 50, 75, 100)},
    "mobilenetv2_140": {"version": "v2", "multiplier": 1.4, "width": 1792},
    "mobilenetv2_110d": {"version": "v2", "multiplier": 1.1, "depth_multiplier": 1.2},
    "mobilenetv2_120d": {"version": "v2", "multiplier": 1.2, "depth_multiplier": 1.4},
    **{f"mobilenetv3_{size}_{n:03}": _timm_v3(size, n) for size, n in [("small", 50), *_V3_WIDTHS]},
    **{f"tf_mobilenetv3_{size}_{n:03}": _timm_v3(size, n, **_TENSORFLOW) for size, n in _V3_WIDTHS},
    "tf_mobilenetv3_small_minimal_100": _timm_v3("small", 100, minimal=True, **_TENSORFLOW),
    "tf_mobilenetv3_large_minimal_100": _timm_v3("large", 100, minimal=True, **_TENSORFLOW),
}


@dataclass(frozen=True)
class _TimmOptions:
    bn_eps: Epsilon | None = None
    pad_type: Literal["", "same"] | None = None


@dataclass(frozen=True)
class _TransformersConfig:
    image_size: Side | tuple[Side, Side] = 224
    depth_multiplier: _Multiplier = 1.0  # scales the channels, in spite of its name
    depth_divisible_by: _Multiple = 8
    min_depth: _Multiple = 8
    expand_ratio: _Expansion = 6.0
    finegrained_output: bool = True
    hidden_act: str = "relu6"
    tf_padding: bool = True
    layer_norm_eps: Epsilon = 1e-3
    output_stride: Literal[32] = 32
    first_layer_is_expansion: Literal[True] = True


def _describe(files: hub.ModelFiles) -> Description:
    config = files.json(hub.CONFIG)
    if architecture(config):
        model = TimmModel(files, _TIMM)
        options = model.options(_TimmOptions, global_pool="avg", output_stride=32)
        arguments = dict(_TIMM[model.architecture])
        if options.bn_eps is not None:
            arguments["norm_eps"] = options.bn_eps
        if options.pad_type is not None:
            arguments["same_padding"] = options.pad_type == "same"
        return model.describe(MobileNet, arguments)
    given = read_config(files.name, config, _TransformersConfig)
    scale, size = given.depth_multiplier, one_side(files.name, given.image_size)
    scaled_width = _rounded(round(1280 * scale), given.depth_divisible_by, given.min_depth)
    arguments = {
        "version": "v2",
        "multiplier": scale,
        "width": 1280 if given.finegrained_output and scale < 1 else scaled_width,
        "expansion": given.expand_ratio,
        "activation": read_activation(files.name, given.hidden_act),
        "same_padding": given.tf_padding,
        "norm_eps": given.layer_norm_eps,
        "multiple": given.depth_divisible_by,
        "min_channels": given.min_depth,
        "variant": "transformers",
    }
    return describe_transformers(files, MobileNet, arguments, {"size": size, "crop_pct": 0.875})


def _transformers_names() -> Callable[[str], list[str]]:
    """It counts the blocks through, and keeps each convolution with its norm."""
    pairs = [
        ("conv_stem", "bn1", "conv_stem.first_conv"),
        ("blocks.0.0.conv_dw", "blocks.0.0.bn1", "conv_stem.conv_3x3"),
        ("blocks.0.0.conv_pw", "blocks.0.0.bn2", "conv_stem.reduce_1x1"),
        ("conv_head", "bn2", "conv_1x1"),
    ]
    blocks = [f"blocks.{n}.{m}" for n, stage in enumerate(_STAGES["v2"]) for m in range(len(stage[-1]))]
    parts = [
        ("conv_pw", "bn1", "expand_1x1"),
        ("conv_dw", "bn2", "conv_3x3"),
        ("conv_pwl", "bn3", "reduce_1x1"),
    ]
    for number, block in enumerate(blocks[1:]):
        pairs += [(f"{block}.{conv}", f"{block}.{norm}", f"layer.{number}.{to}") for conv, norm, to in parts]
    names = {conv: f"{to}.convolution" for conv, _, to in pairs}
    names |= {norm: f"{to}.normalization" for _, norm, to in pairs}
    return lambda ours: [names.get(ours, ours)]


def _weights(files: hub.ModelFiles, description: Description) -> Weights:
    skipped = unwanted_head(files, description, "classifier.")
    if architecture(files.json(hub.CONFIG)):
        return read_timm_weights(files, skipped)
    return read_transformers_weights(files, description, skipped, _transformers_names())


def _recognises(config: dict[str, Any]) -> bool:
    is_timm = architecture(config).startswith(("mobilenet", "tf_mobilenet"))
    return is_timm or config.get("model_type") == "mobilenet_v2"


register(Family("MobileNetV2 and V3", MobileNet, "images", _recognises, _describe, _weights))

# Known without its files, so that photos can be read before anything is downloaded.
DEFAULT_IMAGE_ENCODER = Description(
    "hf:timm/mobilenetv3_small_100.lamb_in1k",
    "MobileNet",
    {"version": "v3-small"},
    ImageInput(224, 256, IMAGENET_MEAN, IMAGENET_STD),
)
