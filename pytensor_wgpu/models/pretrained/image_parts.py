"""What the image encoders share, whichever library saved them."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from ... import nn
from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...errors import ArgumentError, ShapeError
from ...files import hub
from ...schema import SchemaError, structure
from ...typecheck import Range, shown
from .registry import MAX_IMAGE_SIZE, Description, ImageInput, describe

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

Side = Annotated[int, Range(1, MAX_IMAGE_SIZE)]
Channels = Annotated[int, Range(1, 2**14)]
Classes = Annotated[int, Range(0, 2**17)]
Epsilon = Annotated[float, Range(0, 1)]
Activation = Literal["relu", "relu6", "hardswish", "silu", "gelu", "gelu_tanh"]

_PUBLISHED_ACTIVATIONS = {
    **{name: name for name in ("relu", "relu6", "hardswish", "silu", "gelu", "gelu_tanh")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), "gelu_tanh"),
    "gelu_python": "gelu",
    "hard_swish": "hardswish",
    "swish": "silu",
}
_ALWAYS_NAMED = ("version", "block", "depths", "patch_size", "hidden_size", "depth", "heads")


def make_activation(name: str) -> nn.Module:
    if name in ("gelu", "gelu_tanh"):
        return nn.GELU("tanh" if name == "gelu_tanh" else "none")
    return {"relu": nn.ReLU, "relu6": nn.ReLU6, "hardswish": nn.Hardswish, "silu": nn.SiLU}[name]()


def expect_images(encoder: nn.Module, images: Tensor, channels: int, least: int = 1) -> None:
    name = type(encoder).__name__
    expect_tensors(name, images)
    if images.ndim != 4 or images.shape[1] != channels or min(images.shape[2:]) < least:
        sides = f", with H and W at least {least}" * (least > 1)
        raise ShapeError(f"{name}: expected images of shape (N, {channels}, H, W){sides}, got {images.shape}")


def read_activation(name: str, published: str) -> str:
    if published not in _PUBLISHED_ACTIVATIONS:
        known = ", ".join(_PUBLISHED_ACTIVATIONS)
        raise ArgumentError(f"{name} uses the activation {shown(published)}; only {known} can be read")
    return _PUBLISHED_ACTIVATIONS[published]


def one_side(name: str, size: int | Sequence[int]) -> int:
    sides = [size] if isinstance(size, int) else list(size)
    if len(set(sides)) != 1:
        raise ArgumentError(f"{name} has images or patches of size {shown(sides)}; only squares can be read")
    return sides[0]


def by_channel(values: float | list[float], channels: int) -> list[float]:
    """A model for grey images often keeps the three numbers of the one that it was made from."""
    values = [float(each) for each in values] if isinstance(values, list) else [float(values)]
    return [sum(values) / len(values)] * channels if 1 in (len(values), channels) else values


def image_description(
    name: str,
    layer: type,
    arguments: dict[str, Any],
    image: dict[str, Any],
    labels: list[str] | dict[str, str] | None,
    has_preprocessing: bool,
) -> Description:
    """As a spec does, it leaves out most of the arguments that have their default values."""
    defaults = inspect.signature(layer).parameters
    kept = {key: x for key, x in arguments.items() if key in _ALWAYS_NAMED or x != defaults[key].default}
    try:
        read = structure(image, ImageInput)
    except SchemaError as error:
        raise ArgumentError(f"the preprocessing of {name} cannot be used: {error}") from None
    assumed = (
        f"{name} does not say how its images were prepared, so they get the usual steps for a "
        f"{layer.__name__}: {read.size} pixels, mean {read.mean} and deviation {read.std}."
    )
    classes = _class_names(labels, arguments["num_classes"])
    return Description(name, layer.__name__, kept, read, classes, [] if has_preprocessing else [assumed])


def _class_names(labels: list[str] | dict[str, str] | None, count: int) -> list[str] | None:
    """None, unless each output has a name. transformers writes "LABEL_0" where there is none."""
    if not labels or len(labels) != count:
        return None
    names = labels if isinstance(labels, list) else [labels.get(str(n), "") for n in range(count)]
    return names if all(names) and names != [f"LABEL_{n}" for n in range(count)] else None


def unwanted_head(files: hub.ModelFiles, description: Description, *keys: str) -> tuple[str, ...]:
    """`keys`, if the model was published with a classifier that `description` leaves out."""
    is_unwanted = not description.arguments.get("num_classes") and describe(files).arguments.get(
        "num_classes"
    )
    return keys if is_unwanted else ()
