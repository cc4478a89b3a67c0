"""`transforms.v2`: the same transforms, for an example that may hold several images and other things."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import Tensor
from ...core.nested import map_leaves
from ...core.ops.creation import tensor
from ...errors import DTypeError, ShapeError
from ...ir.dtypes import DType, float32
from ...nn import Module
from . import geometry, images, policies, random_colors, random_geometry, transforms
from .transforms import Transform

__all__ = [
    "ToImage",
    "ToDtype",
    "ToPureTensor",
    "ToTensor",
    "PILToTensor",
    "ToPILImage",
    "Identity",
    "Lambda",
]

_DRAW_PLACES = (
    random_geometry.RandomCrop, random_geometry.RandomResizedCrop, random_geometry.RandomAffine,
    random_geometry.RandomPerspective, random_colors.RandomErasing,
)  # fmt: skip

horizontal_flip, vertical_flip = geometry.hflip, geometry.vflip


def get_size(inpt: Any) -> list[int]:
    """The height and width."""
    return images.get_dimensions(inpt)[1:]


def to_image(inpt: Any) -> Tensor:
    """A PIL image, an array (H, W, C) or a tensor, as a tensor (C, H, W) that counts as an image."""
    if not (isinstance(inpt, Tensor | np.ndarray) or images.is_pil(inpt)):
        raise DTypeError(f"to_image: expected a PIL image, an array or a tensor, got {type(inpt).__name__}")
    made = inpt if isinstance(inpt, Tensor) else tensor(images.channels_first(inpt))
    images.get_dimensions(made)
    return _marked(made[None] if made.ndim == 2 else made[...])


def to_dtype(inpt: Tensor, dtype: DType = float32, scale: bool = False) -> Tensor:
    """With `scale`, white stays white."""
    return images.convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def _marked(made: Any) -> Any:
    """The mark stands for torchvision's subclass `Image`. Like that, it is lost in any op."""
    if isinstance(made, Tensor):
        vars(made)["_is_image"] = True
    return made


def _is_marked(thing: Any) -> bool:
    return isinstance(thing, Tensor) and "_is_image" in vars(thing)


def _is_picture(thing: Any) -> bool:
    return images.is_pil(thing) or isinstance(thing, images.ArrayImage)


class _OnExamples(Transform):
    """Applies one draw to each image. If there is none, the first plain tensor counts as one."""

    def _takes(self, thing: Any) -> bool:
        return isinstance(thing, Tensor) or _is_picture(thing)

    def forward(self, *inputs: Any) -> Any:
        example, leaves = inputs[0] if len(inputs) == 1 else inputs, list[Any]()
        map_leaves(leaves.append, example)
        found = [each for each in leaves if _is_marked(each) or _is_picture(each)]
        found = found or [each for each in leaves if isinstance(each, Tensor)][:1]
        found += [each for each in leaves if type(each) is np.ndarray]
        if not (found := [each for each in found if self._takes(each)]):
            return example
        drawn, chosen = self._draw(found[0]), set(map(id, found))
        if isinstance(self, _DRAW_PLACES) and len({tuple(get_size(each)) for each in found}) > 1:
            raise ShapeError(f"{type(self).__name__}: the images of one example differ in size")

        def transformed(leaf: Any) -> Any:
            if id(leaf) not in chosen:
                return leaf
            made = self._transform(leaf, drawn)
            return _marked(made) if _is_marked(leaf) else made

        return map_leaves(transformed, example)


class _Conversion(_OnExamples):
    _convert: Callable[[Any], Any]

    def _takes(self, thing: Any) -> bool:
        return isinstance(thing, np.ndarray) or images.is_pil(thing)

    def _transform(self, img: Any, drawn: None) -> Any:
        return self._convert(img)


class ToImage(_Conversion):
    """Makes tensors (C, H, W) of the images, with the same values."""

    _convert = staticmethod(to_image)

    def _takes(self, thing: Any) -> bool:
        return isinstance(thing, Tensor) or super()._takes(thing)


class ToTensor(_Conversion):
    """Makes tensors (C, H, W) of PIL images and arrays. Bytes become floats from 0 to 1."""

    _convert = staticmethod(images.to_tensor)


class PILToTensor(_Conversion):
    """Makes tensors (C, H, W) of PIL images, with the same values."""

    _convert, _takes = staticmethod(images.pil_to_tensor), staticmethod(_is_picture)


class ToPILImage(_OnExamples):
    """Makes PIL images of tensors and arrays."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def _takes(self, thing: Any) -> bool:
        return isinstance(thing, Tensor) or type(thing) is np.ndarray

    def _transform(self, img: Any, drawn: None) -> Any:
        return images.to_pil_image(img, self.mode)


class ToDtype(_OnExamples):
    """Gives the images a `dtype`. With `scale`, white stays white."""

    def __init__(self, dtype: DType, scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, DType):
            raise DTypeError(f"ToDtype: expected one dtype, got {type(dtype).__name__}")
        self.dtype, self.scale = dtype, scale

    def _takes(self, thing: Any) -> bool:
        return isinstance(thing, Tensor)

    def _transform(self, img: Any, drawn: None) -> Any:
        return to_dtype(img, self.dtype, self.scale)


class Lambda(Transform):
    """Applies `lambd` to everything in the example that is of one of the `types`, by default of any."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd, self.types = lambd, types or (object,)

    def forward(self, *inputs: Any) -> Any:
        example = inputs[0] if len(inputs) == 1 else inputs
        return map_leaves(lambda leaf: self.lambd(leaf) if isinstance(leaf, self.types) else leaf, example)


class Identity(Lambda):
    """Changes nothing."""

    def __init__(self) -> None:
        super().__init__(lambda leaf: leaf)


class ToPureTensor(Lambda):
    """Makes plain tensors of the images."""

    def __init__(self) -> None:
        super().__init__(lambda leaf: leaf[...] if _is_marked(leaf) else leaf)


class _Steps(Module):
    _chosen: Callable[[], Any]

    def forward(self, *inputs: Any) -> Any:
        example = inputs[0] if len(inputs) == 1 else inputs
        for step in self._chosen():
            example = step(example) if len(inputs) == 1 else step(*example)
        return example


def _lift(first: Any) -> type:
    """The class of the first version, with the `forward` of this one."""
    if not hasattr(first, "_chosen"):
        return type(first.__name__, (_OnExamples, first), {"__doc__": first.__doc__})
    members = {"__doc__": first.__doc__, "__call__": Module.__call__, "forward": _Steps.forward}
    return type(first.__name__, (first,) if issubclass(first, Module) else (first, _Steps), members)


for _module in (transforms, random_geometry, random_colors, policies):
    for _name in _module.__all__:
        if _name not in __all__:
            globals()[_name] = _lift(getattr(_module, _name))
            __all__.append(_name)
