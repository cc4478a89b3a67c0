"""`torchvision.models`: a few classifiers by name. The ResNets' trained weights come from the hub."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any, NoReturn, cast

from ...core import Tensor
from ...core.ops.creation import tensor
from ...errors import ArgumentError
from ...files import hub
from ...ir.dtypes import float32
from ...models.pretrained.checks import check_weights
from ...models.pretrained.image_parts import IMAGENET_MEAN, IMAGENET_STD
from ...nn import Module
from ...nn.init import skip_init
from ..missing import UnsupportedError, message, unsupported
from .classifiers import VGG, AlexNet, BasicBlock, Bottleneck, ResNet, conv1x1, conv3x3, make_layers
from .transforms import CenterCrop, Compose, ConvertImageDtype, Lambda, Normalize, PILToTensor, Resize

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


class _Weights(Enum):
    """torchvision's weights for a ResNet. Each value names the copy that timm keeps on the hub."""

    def get_state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return {key: tensor(x) for key, x in hub.ModelFiles(self.value).weights().items()}

    def transforms(self) -> Compose:
        """The preprocessing that they were evaluated with, for a Pillow image or a tensor."""
        as_tensor = Lambda(lambda image: image if isinstance(image, Tensor) else PILToTensor()(image))
        crop = [Resize(256 if self.name == "IMAGENET1K_V1" else 232), CenterCrop(224)]
        return Compose([*crop, as_tensor, ConvertImageDtype(float32), Normalize(IMAGENET_MEAN, IMAGENET_STD)])

    @property
    def meta(self) -> NoReturn:
        raise UnsupportedError(message("torchvision.models.WeightsEnum.meta"))


def _weights_of(name: str) -> Any:
    if "ResNe" not in name:
        absent = unsupported(f"torchvision.models.{name}_Weights")
        # So that `vgg16(weights=VGG16_Weights.DEFAULT)` gets as far as the advice.
        absent.DEFAULT = absent.IMAGENET1K_V1 = absent.IMAGENET1K_V2 = absent
        return absent
    tags = ["tv"] if name in ("ResNet18", "ResNet34") else ["tv", "tv2"]
    copies = [(f"IMAGENET1K_V{n}", f"hf:timm/{name.lower()}.{tag}_in1k") for n, tag in enumerate(tags, 1)]
    return cast(Any, _Weights)(f"{name}_Weights", [*copies, ("DEFAULT", copies[-1][1])], module=__name__)


def _trained(name: str, weights: Any, make: Callable[[], Module]) -> Module:
    known = _NAMES[f"{name}_Weights"]
    if not issubclass(known, _Weights):
        raise UnsupportedError(message(f"torchvision.models.{name}_Weights"))
    if isinstance(weights, str):
        weights = known.__members__.get(weights.removeprefix(f"{known.__name__}."), weights)
    if not isinstance(weights, known):
        choices = ", ".join(known.__members__)
        raise ArgumentError(
            f"{name.lower()}: weights must be one of {known.__name__} ({choices}), not {weights!r}"
        )
    files = hub.ModelFiles(weights.value)
    stored = files.weights()
    with skip_init():
        model = make()
    shapes = [(key, tuple(each.shape)) for key, each in model.state_dict().items()]
    model.load_state_dict(check_weights(files.name, shapes, stored))
    return model


def _builder(name: str, make: Callable[..., Module]) -> Callable[..., Module]:
    def build(
        weights: Any = None, progress: bool = True, *, pretrained: bool = False, **options: Any
    ) -> Module:
        if not (weights or pretrained):
            return make(**options)
        if options.get("num_classes", 1000) != 1000:
            raise ArgumentError(f"{name.lower()}: trained weights have 1000 classes; replace `fc` afterwards")
        chosen = "IMAGENET1K_V1" if weights is True or not weights else weights
        return _trained(name, chosen, partial(make, **options))

    build.__name__ = build.__qualname__ = name.lower()
    return build


_NAMES: dict[str, Any] = {name.lower(): _builder(name, make) for name, make in _MODELS.items()}
_NAMES |= {name: unsupported(f"torchvision.models.{name}") for name in _ABSENT}
_NAMES |= {f"{name}_Weights": _weights_of(name) for name in (*_MODELS, "Inception_V3", "MobileNet_V2")}

globals().update(_NAMES)
__all__ = ["VGG", "AlexNet", "BasicBlock", "Bottleneck", "ResNet", "conv1x1", "conv3x3", "make_layers"]
__all__ += list(_NAMES)
