"""Transforms that convert an image, that always do the same, or that combine others."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ...core import Tensor
from ...core.host_examples import host_random
from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import DType
from ...nn import Module
from . import colors, geometry, images
from .geometry import BILINEAR, as_mode, as_size

__all__ = [
    "Compose", "RandomApply", "RandomChoice", "RandomOrder", "Lambda", "ToTensor", "PILToTensor",
    "ToPILImage", "ConvertImageDtype", "Normalize", "Resize", "CenterCrop", "FiveCrop", "TenCrop", "Pad",
    "Grayscale",
]  # fmt: skip

Step = Callable[..., Any]


class _Described:
    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if hasattr(self, name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class Transform(_Described, Module):
    """It draws and applies in two steps, so that `v2` can treat several images alike."""

    def _draw(self, img: Any) -> Any:
        return None

    def _transform(self, img: Any, drawn: Any) -> Any:
        raise NotImplementedError

    def forward(self, img: Any) -> Any:
        return self._transform(img, self._draw(img))


def as_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ArgumentError(f"p must be a probability from 0 to 1, got {p}")
    return p


def _as_steps(transforms: Any) -> Any:
    if not hasattr(transforms, "__iter__"):
        raise DTypeError(f"expected a list of transforms, got {type(transforms).__name__}")
    return transforms


class Compose(_Described):
    """Applies the `transforms` in turn."""

    def __init__(self, transforms: Sequence[Step]) -> None:
        super().__init__()
        self.transforms = _as_steps(transforms)

    def _chosen(self) -> Sequence[Step]:
        return self.transforms

    def __call__(self, img: Any) -> Any:
        for step in self._chosen():
            img = step(img)
        return img


class RandomApply(Transform):
    """Applies all the `transforms` with probability `p`, and else none."""

    def __init__(self, transforms: Sequence[Step], p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = _as_steps(transforms), as_probability(p)

    def _chosen(self) -> Sequence[Step]:
        return self.transforms if host_random().random() < self.p else ()

    def forward(self, img: Any) -> Any:
        return Compose(self._chosen())(img)


class RandomChoice(Compose):
    """Applies one of the `transforms`, which `p` may weight."""

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if p is not None and len(p) != len(transforms):
            raise ArgumentError(f"RandomChoice: expected {len(transforms)} weights in p, got {len(p)}")
        self.p = p

    def _chosen(self) -> Sequence[Step]:
        return host_random().choices(self.transforms, self.p)


class RandomOrder(Compose):
    """Applies the `transforms` in a random order."""

    def _chosen(self) -> Sequence[Step]:
        return host_random().sample(list(self.transforms), len(self.transforms))


class Lambda(_Described):
    """Applies the function `lambd`."""

    def __init__(self, lambd: Step) -> None:
        if not callable(lambd):
            raise DTypeError(f"Lambda: expected a function, got {type(lambd).__name__}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(_Described):
    """A PIL image or an array (H, W, C) as a tensor (C, H, W). Bytes become floats from 0 to 1."""

    def __call__(self, pic: Any) -> Tensor:
        return images.to_tensor(pic)


class PILToTensor(_Described):
    """A PIL image as a tensor (C, H, W) of the same values."""

    def __call__(self, pic: Any) -> Tensor:
        return images.pil_to_tensor(pic)


class ToPILImage(_Described):
    """A tensor (C, H, W) or an array (H, W, C) as a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def __call__(self, pic: Any) -> Any:
        return images.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """See `functional.convert_image_dtype`."""

    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.dtype = dtype

    def _transform(self, img: Any, drawn: None) -> Any:
        return images.convert_image_dtype(img, self.dtype)


class Normalize(Transform):
    """`(img - mean) / std`, with a number for each channel or one for all."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def _transform(self, img: Any, drawn: None) -> Any:
        return images.normalize(img, self.mean, self.std, self.inplace)


class Resize(Transform):
    """See `functional.resize`."""

    def __init__(
        self,
        size: Any,
        interpolation: Any = BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        as_size(size)
        self.size, self.interpolation = size, as_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def _transform(self, img: Any, drawn: None) -> Any:
        return geometry.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image, which is first padded with 0 if it is too small."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = as_size(size)

    def _transform(self, img: Any, drawn: None) -> Any:
        return geometry.center_crop(img, self.size)


class FiveCrop(Transform):
    """A tuple of the four corners and the middle."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = as_size(size)

    def _transform(self, img: Any, drawn: None) -> Any:
        return geometry.five_crop(img, self.size)


class TenCrop(Transform):
    """`FiveCrop` of the image, and of its mirror image."""

    def __init__(self, size: Any, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size, self.vertical_flip = as_size(size), vertical_flip

    def _transform(self, img: Any, drawn: None) -> Any:
        return geometry.ten_crop(img, self.size, self.vertical_flip)


class Pad(Transform):
    """See `functional.pad`."""

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _transform(self, img: Any, drawn: None) -> Any:
        return geometry.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """The image in gray, with one channel or three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def _transform(self, img: Any, drawn: None) -> Any:
        return colors.rgb_to_grayscale(img, self.num_output_channels)
