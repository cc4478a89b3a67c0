"""MobileNetV2 (Sandler et al., 2018) and V3 (Howard et al., 2019), with timm's names for the weights."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ... import functional as F
from ... import nn
from ...core import Tensor
from ...files import hub
from .checks import Weights
from .encoder import Encoder
from .registry import Description, Family, ImageInput, register


class _Row(NamedTuple):
    """One block, as in the papers' tables."""

    kernel: int
    stride: int
    expanded: int
    channels: int
    squeezed: int
    activation: type[nn.Module]


_R, _H = nn.ReLU, nn.Hardswish
# fmt: off
_V3_SMALL = [
    [_Row(3, 2, 16, 16, 8, _R)],
    [_Row(3, 2, 72, 24, 0, _R), _Row(3, 1, 88, 24, 0, _R)],
    [_Row(5, 2, 96, 40, 24, _H), _Row(5, 1, 240, 40, 64, _H), _Row(5, 1, 240, 40, 64, _H)],
    [_Row(5, 1, 120, 48, 32, _H), _Row(5, 1, 144, 48, 40, _H)],
    [_Row(5, 2, 288, 96, 72, _H), _Row(5, 1, 576, 96, 144, _H), _Row(5, 1, 576, 96, 144, _H)],
]
# fmt: on


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that sees the whole image."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = (
            nn.Conv2d(channels, squeezed, 1),
            nn.Conv2d(squeezed, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.conv_expand(F.relu(self.conv_reduce(x.mean((2, 3), keepdim=True)))))


def _depthwise(row: _Row) -> nn.Conv2d:
    width = row.expanded
    return nn.Conv2d(width, width, row.kernel, row.stride, row.kernel // 2, groups=width, bias=False)


class DepthwiseSeparable(nn.Module):
    """A filter for each channel, and then a mix of the channels."""

    def __init__(self, channels: int, row: _Row) -> None:
        super().__init__()
        self.has_skip = row.stride == 1 and channels == row.channels
        self.conv_dw, self.bn1, self.act = _depthwise(row), nn.BatchNorm2d(channels), row.activation()
        self.se = SqueezeExcite(channels, row.squeezed) if row.squeezed else nn.Identity()
        self.conv_pw, self.bn2 = (
            nn.Conv2d(channels, row.channels, 1, bias=False),
            nn.BatchNorm2d(row.channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv_pw(self.se(self.act(self.bn1(self.conv_dw(x))))))
        return x + y if self.has_skip else y


class InvertedResidual(nn.Module):
    """Widens, filters each channel, and narrows again."""

    def __init__(self, channels: int, row: _Row) -> None:
        super().__init__()
        self.has_skip = row.stride == 1 and channels == row.channels
        self.conv_pw, self.bn1 = (
            nn.Conv2d(channels, row.expanded, 1, bias=False),
            nn.BatchNorm2d(row.expanded),
        )
        self.act1 = row.activation()
        self.conv_dw, self.bn2, self.act2 = _depthwise(row), nn.BatchNorm2d(row.expanded), row.activation()
        self.se = SqueezeExcite(row.expanded, row.squeezed) if row.squeezed else nn.Identity()
        self.conv_pwl = nn.Conv2d(row.expanded, row.channels, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(row.channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.act2(self.bn2(self.conv_dw(self.act1(self.bn1(self.conv_pw(x))))))
        y = self.bn3(self.conv_pwl(self.se(y)))
        return x + y if self.has_skip else y


class ConvNormAct(nn.Module):
    def __init__(self, channels: int, widened: int) -> None:
        super().__init__()
        self.conv, self.bn1 = nn.Conv2d(channels, widened, 1, bias=False), nn.BatchNorm2d(widened)
        self.act = nn.Hardswish()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn1(self.conv(x)))


class MobileNet(Encoder):
    """A small image encoder made of depthwise convolutions."""

    def __init__(self, version: Literal["v3-small"] = "v3-small", num_classes: int = 0) -> None:
        super().__init__()
        self.width, channels = 1024, 16
        self.conv_stem, self.bn1 = nn.Conv2d(3, channels, 3, 2, 1, bias=False), nn.BatchNorm2d(channels)
        self.act1, self.blocks = nn.Hardswish(), nn.Sequential()
        for rows in _V3_SMALL:
            self.blocks.append(stage := nn.Sequential())
            for row in rows:
                stage.append(
                    (DepthwiseSeparable if len(self.blocks) == 1 else InvertedResidual)(channels, row)
                )
                channels = row.channels
        self.blocks.append(nn.Sequential(ConvNormAct(channels, 576)))
        self.conv_head, self.act2 = nn.Conv2d(576, self.width, 1), nn.Hardswish()
        self.classifier = nn.Linear(self.width, num_classes) if num_classes else nn.Identity()

    def embed(self, inputs: Tensor) -> Tensor:
        return self.act1(self.bn1(self.conv_stem(inputs)))

    def block_list(self) -> list[nn.Module]:
        return [block for stage in self.blocks[:-1] for block in stage.children()]

    def finish(self, hidden: Tensor) -> Tensor:
        return self.blocks[-1](hidden)

    def pool(self, feature_map: Tensor, inputs: Tensor) -> Tensor:
        return self.act2(self.conv_head(feature_map.mean((2, 3), keepdim=True))).flatten(1)

    def classify(self, features: Tensor) -> Tensor:
        return self.classifier(features)


def _describe(files: hub.ModelFiles) -> Description:
    config = files.json(hub.CONFIG)
    given = config["pretrained_cfg"]
    size = given["input_size"][1]
    image = ImageInput(
        size, int(size / given["crop_pct"]), given["mean"], given["std"], given["interpolation"]
    )
    arguments = {"version": "v3-small", "num_classes": config["num_classes"]}
    return Description(files.name, "MobileNet", arguments, image)


def _weights(files: hub.ModelFiles, description: Description) -> Weights:
    keeps_classifier = description.arguments.get("num_classes")
    return {key: x for key, x in files.weights().items() if keeps_classifier or "classifier" not in key}


register(
    Family(
        "MobileNetV2 and V3",
        MobileNet,
        "images",
        lambda config: config.get("architecture") == "mobilenetv3_small_100",
        _describe,
        _weights,
    )
)

# Known without its files, so that photos can be read before anything is downloaded.
DEFAULT_IMAGE_ENCODER = Description(
    "hf:timm/mobilenetv3_small_100.lamb_in1k",
    "MobileNet",
    {"version": "v3-small"},
    ImageInput(224, 256, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
)
