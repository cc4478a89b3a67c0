"""The names in `torchvision.models` that files import at their top. Using one is an error."""

from ..missing import unsupported

_WITH_WEIGHTS = (
    "ResNet18", "ResNet34", "ResNet50", "ResNet101", "VGG16", "VGG19", "AlexNet", "Inception_V3",
    "MobileNet_V2",
)  # fmt: skip
_PARTS = (
    "ResNet", "BasicBlock", "Bottleneck", "VGG", "make_layers", "DenseNet", "MobileNetV2",
    "create_feature_extractor", "get_graph_node_names",
)  # fmt: skip

__all__ = [*_PARTS, *(name.lower() for name in _WITH_WEIGHTS), *(f"{name}_Weights" for name in _WITH_WEIGHTS)]

globals().update({name: unsupported(f"torchvision.models.{name}") for name in __all__})
for _name in _WITH_WEIGHTS:  # so that `resnet18(weights=ResNet18_Weights.DEFAULT)` gets as far as the advice
    _weights = globals()[f"{_name}_Weights"]
    _weights.DEFAULT = _weights.IMAGENET1K_V1 = _weights.IMAGENET1K_V2 = _weights
