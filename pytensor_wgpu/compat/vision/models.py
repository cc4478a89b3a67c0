"""`torchvision.models`: a few classifiers by name, without trained weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...nn import Module
from ..missing import UnsupportedError, message, unsupported
from .classifiers import VGG, AlexNet, BasicBlock, Bottleneck, ResNet, conv1x1, conv3x3, make_layers

_VGG_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def _vgg(depth: int, batch_norm: bool, **options: Any) -> VGG:
    stages = zip((64, 128, 256, 512, 512), _VGG_DEPTHS[depth], strict=True)
    return VGG(make_layers([x for width, n in stages for x in [*[width] * n, "M"]], batch_norm), **options)


_MODELS: dict[str, Callable[..., Module]] = {
    "ResNet18": partial(ResNet, BasicBlock, (2, 2, 2, 2)),
    "ResNet34": partial(ResNet, BasicBlock, (3, 4, 6, 3)),
    "ResNet50": partial(ResNet, Bottleneck, (3, 4, 6, 3)),
    "ResNet101": partial(ResNet, Bottleneck, (3, 4, 23, 3)),
    "ResNet152": partial(ResNet, Bottleneck, (3, 8, 36, 3)),
    "ResNeXt50_32X4D": partial(ResNet, Bottleneck, (3, 4, 6, 3), groups=32, width_per_group=4),
    "Wide_ResNet50_2": partial(ResNet, Bottleneck, (3, 4, 6, 3), width_per_group=128),
    "AlexNet": AlexNet,
    **{f"VGG{depth}{end}": partial(_vgg, depth, bool(end)) for depth in _VGG_DEPTHS for end in ("", "_BN")},
}
_ABSENT = (
    "inception_v3", "mobilenet_v2", "DenseNet", "MobileNetV2", "create_feature_extractor",
    "get_graph_node_names",
)  # fmt: skip


def _builder(name: str, make: Callable[..., Module]) -> Callable[..., Module]:
    def build(
        weights: Any = None, progress: bool = True, *, pretrained: bool = False, **options: Any
    ) -> Module:
        if weights or pretrained:
            raise UnsupportedError(message(f"torchvision.models.{name}_Weights"))
        return make(**options)

    build.__name__ = build.__qualname__ = name.lower()
    return build


_NAMES: dict[str, Any] = {name.lower(): _builder(name, make) for name, make in _MODELS.items()}
_NAMES |= {name: unsupported(f"torchvision.models.{name}") for name in _ABSENT}
for _name in (*_MODELS, "Inception_V3", "MobileNet_V2"):
    _weights = _NAMES[f"{_name}_Weights"] = unsupported(f"torchvision.models.{_name}_Weights")
    # So that `resnet18(weights=ResNet18_Weights.DEFAULT)` gets as far as the advice.
    _weights.DEFAULT = _weights.IMAGENET1K_V1 = _weights.IMAGENET1K_V2 = _weights

globals().update(_NAMES)
__all__ = ["VGG", "AlexNet", "BasicBlock", "Bottleneck", "ResNet", "conv1x1", "conv3x3", "make_layers"]
__all__ += list(_NAMES)
