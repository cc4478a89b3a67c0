"""ResNet, VGG and AlexNet, untrained, with the `state_dict` keys and initial scales of torchvision's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import nn
from ...core import Tensor
from ...errors import ArgumentError

Norm = Callable[[int], nn.Module] | None


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


def _initialise_convolutions(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class _Residual(nn.Module):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm = None,
    ) -> None:
        super().__init__()
        self._build(inplanes, planes, stride, groups, base_width, dilation, norm_layer or nn.BatchNorm2d)
        self.downsample, self.stride = downsample, stride

    _build: Any

    def _joined(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Residual):
    expansion = 1

    def _build(
        self, inputs: int, planes: int, stride: int, groups: int, base: int, dilation: int, norm: Any
    ) -> None:
        if (groups, base, dilation) != (1, 64, 1):
            raise ArgumentError("BasicBlock: groups, base_width and dilation are for Bottleneck")
        self.conv1, self.bn1, self.relu = conv3x3(inputs, planes, stride), norm(planes), nn.ReLU()
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)

    def forward(self, x: Tensor) -> Tensor:
        return self._joined(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Residual):
    expansion = 4

    def _build(
        self, inputs: int, planes: int, stride: int, groups: int, base: int, dilation: int, norm: Any
    ) -> None:
        width, outputs = planes * base // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inputs, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, stride, groups, dilation), norm(width)
        self.conv3, self.bn3, self.relu = conv1x1(width, outputs), norm(outputs), nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(self.bn3(self.conv3(narrow)), x)


class ResNet(nn.Module):
    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm = None,
    ) -> None:
        super().__init__()
        dilates = [False, *(replace_stride_with_dilation or [False] * 3)]
        if len(dilates) != 4 or len(layers) != 4:
            raise ArgumentError("ResNet: expected 4 counts of layers, and 3 flags for dilation")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 * 2**n, layers[n], 2 if n else 1, dilates[n]) for n in range(4)
        )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(512 * block.expansion, num_classes)
        _initialise_convolutions(self)
        for each in self.modules():
            if zero_init_residual and isinstance(each, _Residual):
                nn.init.zeros_((each.bn3 if isinstance(each, Bottleneck) else each.bn2).weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        step, shortcut = 1 if dilate else stride, None
        if step != 1 or inputs != outputs:
            shortcut = nn.Sequential(conv1x1(inputs, outputs, step), norm(outputs))
        first = block(inputs, planes, step, shortcut, self.groups, self.base_width, self.dilation, norm)
        self.inplanes, self.dilation = outputs, self.dilation * stride // step
        options = {"groups": self.groups, "base_width": self.base_width, "dilation": self.dilation}
        others = [block(outputs, planes, **options, norm_layer=norm) for _ in range(blocks - 1)]
        return nn.Sequential(first, *others)

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


class _FeaturesThenClassifier(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class VGG(_FeaturesThenClassifier):
    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        hidden = [x for n in (512 * 49, 4096) for x in (nn.Linear(n, 4096), nn.ReLU(), nn.Dropout(dropout))]
        self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))
        if init_weights:
            _initialise_convolutions(self)
            for layer in list(self.classifier)[::3]:
                nn.init.normal_(layer.weight, 0, 0.01)
                nn.init.zeros_(layer.bias)


def make_layers(cfg: Sequence[Any], batch_norm: bool = False) -> nn.Sequential:
    """A convolution for each width in `cfg`, and a pooling for each "M"."""
    layers: list[nn.Module] = []
    inputs = 3
    for width in cfg:
        if width == "M":
            layers.append(nn.MaxPool2d(2, 2))
        else:
            norms = [nn.BatchNorm2d(width)] if batch_norm else []
            layers += [nn.Conv2d(inputs, width, 3, padding=1), *norms, nn.ReLU()]
            inputs = width
    return nn.Sequential(*layers)


class AlexNet(_FeaturesThenClassifier):
    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 64, 11, 4, 2), nn.ReLU(), nn.MaxPool2d(3, 2),
            nn.Conv2d(64, 192, 5, 1, 2), nn.ReLU(), nn.MaxPool2d(3, 2),
            nn.Conv2d(192, 384, 3, 1, 1), nn.ReLU(),
            nn.Conv2d(384, 256, 3, 1, 1), nn.ReLU(),
            nn.Conv2d(256, 256, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(3, 2),
        )  # fmt: skip
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        hidden = [x for n in (256 * 36, 4096) for x in (nn.Dropout(dropout), nn.Linear(n, 4096), nn.ReLU())]
        self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))
